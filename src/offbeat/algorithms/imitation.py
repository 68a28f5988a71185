"""Choosing how much of the demonstrations to learn from. BC and AIRL choose alike."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from offbeat.base.errors import InputError, count
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Algorithm


@dataclass(frozen=True, kw_only=True)
class Imitation(Algorithm):
    num_demos: int | None = setting(None, "Use only the first N episodes.", at_least=1)
    subsample: int = setting(
        1,
        "Keep every Nth transition, from a random offset in each episode.",
        at_least=1,
        below=2**31,
    )

    def _choose_steps(
        self,
        lengths: Int[np.ndarray, "episodes"],
        returns: Float[np.ndarray, "episodes"] | None,
        seed: int,
    ) -> Bool[np.ndarray, "steps"] | None:
        if (self.num_demos or 0) > len(lengths):
            raise InputError(
                f"--num-demos is {self.num_demos:,}, but the data has "
                f"{count(len(lengths), 'episode')}. Give fewer."
            )
        if self.num_demos is None and self.subsample == 1:
            return None
        episodes = np.repeat(np.arange(len(lengths)), lengths)
        steps = np.arange(len(episodes)) - (np.cumsum(lengths) - lengths)[episodes]
        # Each step has the same chance, so terminations keep their share.
        offsets = np.random.default_rng(seed).integers(self.subsample, size=len(lengths))
        early = episodes < (self.num_demos or len(lengths))
        return early & (steps % self.subsample == offsets[episodes])
