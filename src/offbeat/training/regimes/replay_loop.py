"""What the loops that fill one replay buffer share."""

from collections.abc import Callable
from typing import cast

import numpy as np
from jaxtyping import Float

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.envs.simulator import EnvironmentFailure
from offbeat.learner.algorithm import ValueAlgorithm
from offbeat.replay.buffer import Buffer
from offbeat.replay.mixed import MixedBuffer
from offbeat.replay.transition import Transition
from offbeat.runs.checkpoints import Checkpoint, OnlineState
from offbeat.training import diagnostics
from offbeat.training.device_loader import DeviceLoader
from offbeat.training.regimes.base import Loop
from offbeat.training.regimes.experience import Experience
from offbeat.training.regimes.offline import OfflineLoop
from offbeat.training.run_state import RunState
from offbeat.training.samples import seen_inputs
from offbeat.training.scalers import fit_to_warmup

FitScalers = Callable[[RunState, Transition], None]


def fit_to_steps(state: RunState, steps: Transition, ignore_offsets: bool = False) -> None:
    """Fit the scalers that were waiting for the warm-up."""
    rewards, terminates = np.asarray(steps.rewards), not steps.discounts.all()
    statistics = np.asarray(steps.observations), rewards, terminates
    state.scalers = fit_to_warmup(
        state.job.algorithm, state.scalers, state.unfitted, *statistics, ignore_offsets
    )


class ReplayLoop(Loop):
    """Step t belongs to environment t % num_envs. Any updates on the dataset alone come first."""

    stored_as: str  # the name of its environments' state in a checkpoint

    def __init__(
        self, state: RunState, checkpoint: Checkpoint | None, fit_scalers: FitScalers
    ) -> None:
        self._state, self._fit_scalers = state, fit_scalers
        self._algorithm = cast(ValueAlgorithm, state.job.algorithm)
        self._schedule = state.job.schedule
        self._experience, self._restored = Experience(state.job), checkpoint and checkpoint.online
        if self._restored:
            if self.stored_as not in self._restored.info:
                raise InputError("env has other wrappers than the run began with. Give the same.")
            self._experience.restore(store.under("experience", self._restored.arrays))
        self._load_dataset()

    def buffers(self) -> list[Buffer]:
        return [self._mixed()]

    def seen(self) -> list[Float[np.ndarray, "sample inputs"]]:
        buffer, widths = self._experience.buffer, self._state.scalers.own_observation.widths
        filled = 0 if self._state.unfitted else int(buffer.added)
        played = np.asarray(buffer.steps.observations)[:filled]
        return [*self._offline.seen(), *([seen_inputs(played, widths)] if len(played) else [])]

    @property
    def _random_steps(self) -> int:
        trained = self._state.job.spec.warm or self._schedule.offline_steps
        return 0 if trained else self._schedule.warmup

    def _load_dataset(self) -> None:
        self._loader = DeviceLoader(self._state, self._state.dataset)
        self._offline = OfflineLoop(
            self._state, self._loader, lambda: self._mixed(self._algorithm.batch_size)
        )

    def _mixed(self, offline_rows: int | None = None) -> MixedBuffer:
        rows = self._schedule.offline_rows if offline_rows is None else offline_rows
        return MixedBuffer(self._experience.buffer, self._loader.buffer, rows)

    def _fit(self, steps: Transition) -> None:
        self._fit_scalers(self._state, steps)
        self._state.unfitted = ()
        self._load_dataset()

    def _warn_of_drift(self, rows: Float[np.ndarray, "rows columns"]) -> None:
        if self._algorithm.normalize_observations:
            self._state.warn(diagnostics.drift_warning(self._state.scalers.observation, rows))

    def _failure(self, what: object) -> EnvironmentFailure:
        return EnvironmentFailure(
            f"the environment failed at step {self._state.env_steps + 1:,}: {what}"
        )

    def _stored(self, info: object, arrays: dict[str, np.ndarray]) -> OnlineState:
        """With these for its environments."""
        experience = store.nest("experience", self._experience.to_arrays())
        return OnlineState({self.stored_as: info}, store.nest(self.stored_as, arrays) | experience)
