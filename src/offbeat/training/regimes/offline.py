"""Offline RL: updates on a dataset alone."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from jaxtyping import Float

from offbeat.base.errors import InputError
from offbeat.base.settings import flag
from offbeat.replay.buffer import Buffer
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import Config
from offbeat.training.device_loader import DeviceLoader
from offbeat.training.regimes.base import Loop, Regime
from offbeat.training.run_state import RunState
from offbeat.training.samples import logged_observations, seen_inputs
from offbeat.training.schedule import Schedule


class OfflineRegime(Regime):
    unit = "updates"

    def schedule(self, config: Config, has_data: bool) -> Schedule:
        if unused := [*config.online.chosen().changes()]:
            raise InputError(
                f"{flag(unused[0])} does nothing while {config.algorithm.name} learns from logs "
                "alone. Add --online-steps N, or leave it out."
            )
        return super().schedule(config, has_data)

    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        return OfflineLoop(state, DeviceLoader(state, state.dataset))


class OfflineLoop(Loop):
    """Blocks of updates, each as long as a user will wait."""

    def __init__(
        self, state: RunState, loader: DeviceLoader, buffer: Callable[[], Buffer] | None = None
    ) -> None:
        """It samples from `buffer()`, or else from the loader's."""
        self._state, self._loader = state, loader
        self._buffer = buffer or self._loaded
        self._length = state.context.learner.block_length()

    def buffers(self) -> list[Buffer]:
        return [self._buffer()]

    def compile(self) -> None:
        if self._state.progress.step < self._state.job.schedule.offline_steps:
            self._block = self._state.compile_block(self._buffer())

    def advance(self, stop: int) -> None:
        state, first = self._state, self._state.progress.step
        with self._length.block(min(stop, state.job.schedule.offline_steps) - first) as updates:
            self._loader.run(self._block, self._buffer, first + updates)
            state.progress.step = state.updates

    def seen(self) -> list[Float[np.ndarray, "sample inputs"]]:
        return [] if self._state.dataset is None else [self._sample]

    def _loaded(self) -> Buffer:
        assert self._loader.buffer is not None
        return self._loader.buffer

    @cached_property
    def _sample(self) -> Float[np.ndarray, "sample inputs"]:
        assert self._state.dataset is not None
        widths = self._state.scalers.own_observation.widths
        return seen_inputs(logged_observations(self._state.dataset), widths)
