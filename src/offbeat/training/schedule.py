"""How long a run learns offline and online, and when its updates fall."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

from offbeat.runs.config import Config


@dataclass(frozen=True)
class Schedule:
    """A run's steps are its updates on the dataset alone, and then its steps in an environment."""

    offline_steps: int
    env_steps: int = 0
    online: bool = False
    fine_tunes: bool = False  # any saved weights were learned on the same task
    warmup: int = 0
    update_every: int = 1
    updates_per_step: float = 1.0
    capacity: int = 1  # of the replay buffer
    offline_rows: int = 0  # of each online batch
    settings: Mapping[str, Any] = field(default_factory=dict)  # for those that the config left open

    @property
    def steps(self) -> int:
        return self.offline_steps + self.env_steps

    @property
    def updates(self) -> int:
        return self.updates_by(self.env_steps)

    def updates_by(self, env_step: int) -> int:
        """All the updates that are due after this many steps in the environment."""
        return self.offline_steps + int(max(0, env_step - self.warmup) * self._exact_ratio)

    def updates_after(self, env_step: int) -> int:
        """All the updates of the rounds that have ended by this step."""
        unfinished = (
            0 if self.ends_round(env_step) else (env_step - self.warmup) % self.update_every
        )
        return self.updates_by(env_step - unfinished)

    def ends_round(self, env_step: int) -> bool:
        """Whether the steps so far now go into the replay buffer, and their updates follow."""
        since = env_step - self.warmup
        return env_step == self.env_steps or (since >= 0 and since % self.update_every == 0)

    @cached_property
    def _exact_ratio(self) -> Fraction:
        return Fraction(str(self.updates_per_step))  # as floats, 0.29 × 100 is under 29


def learns_online(config: Config, has_data: bool) -> bool:
    kind = config.algorithm.learns_from
    by_nature = kind == "simulator" or (kind == "either" and not has_data)
    return by_nature or config.online.online_steps is not None


def steps_of(config: Config) -> int:
    return config.algorithm._usual_steps if config.run.steps is None else config.run.steps
