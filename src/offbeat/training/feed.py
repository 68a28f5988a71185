"""A run's logs on their way to its device: whole if they fit, and else in parts."""

from collections.abc import Callable

import jax

from offbeat.base.errors import InputError
from offbeat.learner.compiled import Block, Carry, Learner
from offbeat.learner.device import choose, room_for_logs
from offbeat.replay.buffer import OfflineBuffer
from offbeat.replay.sampling import Source
from offbeat.replay.streaming import Part, Stream, size_of
from offbeat.runs.config import Config


def room(config: Config) -> float:
    megabytes = config.run.device_memory
    return megabytes * 1e6 if megabytes else room_for_logs(choose(config.run.device))


def streaming_warning(config: Config, replay: OfflineBuffer | None) -> list[str]:
    if replay is None or size_of(replay) <= room(config):
        return []
    facts = (
        f"logs take {size_of(replay) / 1e6:,.3g} MB, and have {room(config) / 1e6:,.3g} MB of the "
        "device"
    )
    if getattr(config.algorithm, "prioritized_replay", False):
        raise InputError(
            f"the {facts}, but --prioritized-replay needs them all there at once. Leave it out, "
            "raise --device-memory, or give --device cpu."
        )
    return [f"The {facts}, so they are sent to it in shuffled parts."]


class Feed:
    def __init__(
        self, config: Config, replay: OfflineBuffer | None, planned: int, engine: Learner
    ) -> None:
        algorithm, device = config.algorithm, choose(config.run.device)
        self._whole, self._stream = None, None
        if replay is not None and size_of(replay) > room(config):
            discount, n_step = getattr(algorithm, "discount", 0.0), getattr(algorithm, "n_step", 1)
            sizes = algorithm.batch_rows, planned, config.run.seed
            self._stream = Stream(replay, device, room(config), discount, n_step, *sizes)
        elif replay is not None:
            there = replay.rows.device == device
            self._whole = engine.shared(replay if there else jax.device_put(replay, device))
        self._update = 0

    @property
    def logs(self) -> OfflineBuffer | Part | None:
        return self._stream.part(self._update) if self._stream else self._whole

    def run(self, block: Block, carry: Carry, source: Callable[[], Source], stop: int) -> Carry:
        """Update until `stop` or a divergence. `source` builds on `logs`, which may change."""
        if not self._stream:
            return block(carry, source(), stop)
        self._update = reached = int(carry.state.step)
        while self._update == reached < stop:
            reached = min(stop, self._stream.end_of_turn(self._update))
            carry = block(carry, source(), reached)
            self._update = int(carry.state.step)
        return carry
