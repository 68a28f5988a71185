"""A run's dataset on its way to the device: whole if it fits, and else in shards."""

from collections.abc import Callable

import jax

from offbeat.base.errors import InputError
from offbeat.learner.compiled import Block
from offbeat.learner.device import choose, room_for_dataset
from offbeat.replay.buffer import Buffer, TransitionBuffer
from offbeat.replay.offline import OfflineBuffer
from offbeat.replay.streaming import ShardStream, size_of
from offbeat.runs.config import Config
from offbeat.training.run_state import RunState


def is_streamed(config: Config, buffer: OfflineBuffer | None) -> bool:
    return buffer is not None and size_of(buffer) > _room(config)


def streaming_warning(config: Config, buffer: OfflineBuffer | None) -> list[str]:
    if buffer is None or not is_streamed(config, buffer):
        return []
    facts = (
        f"logs take {size_of(buffer) / 1e6:,.3g} MB, and have {_room(config) / 1e6:,.3g} MB of the "
        "device"
    )
    if config.algorithm._sampling.prioritized:
        raise InputError(
            f"the {facts}, but --prioritized-replay needs them all there at once. Leave it out, "
            "raise --device-memory, or give --device cpu."
        )
    return [f"The {facts}, so they are sent to it in shuffled parts."]


class DeviceLoader:
    def __init__(self, state: RunState, buffer: OfflineBuffer | None) -> None:
        job, device = state.job, choose(state.job.config.run.device)
        self._state, self._update, self._whole, self._stream = state, 0, None, None
        if buffer is not None and size_of(buffer) > (room := _room(job.config)):
            run = job.algorithm._sampling, job.schedule.updates, state.seed
            self._stream = ShardStream(buffer, device, room, *run)
        elif buffer is not None:
            there = buffer if buffer.rows.device == device else jax.device_put(buffer, device)
            self._whole = state.context.learner.shared(there)

    @property
    def buffer(self) -> TransitionBuffer | None:
        return self._stream.shard(self._update) if self._stream else self._whole

    def run(self, block: Block, buffer: Callable[[], Buffer], stop: int) -> None:
        """Update until `stop` or a divergence. `buffer` builds on this one's, which may change."""
        state = self._state
        if not self._stream:
            state.carry = block(state.carry, buffer(), stop)
            return
        self._update = reached = state.updates
        while self._update == reached < stop:
            reached = min(stop, self._stream.end_of_turn(self._update))
            state.carry = block(state.carry, buffer(), reached)
            self._update = state.updates


def _room(config: Config) -> float:
    megabytes = config.run.device_memory
    return megabytes * 1e6 if megabytes else room_for_dataset(choose(config.run.device))
