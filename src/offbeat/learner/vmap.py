"""Several seeds of one config as one program, under `vmap`.

Each seed's ordinary loop runs in a thread of its own, and only one thread runs at a time. A loop
that asks for updates waits until all the others have asked too, and one call then serves them all.
So simulators, checkpoints and failures stay each seed's own, with no code in any loop.
"""

import functools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from offbeat.learner.algorithm import Algorithm
from offbeat.learner.cache import healing_cache
from offbeat.learner.compiled import Block, BlockLength, Carry, Learner, learn, sample
from offbeat.replay.buffer import Buffer
from offbeat.replay.offline import OfflineBuffer

T = TypeVar("T")


@dataclass(eq=False)
class _Request:
    algorithm: Algorithm
    carry: Carry
    buffer: Buffer
    seed: int
    left: int  # updates
    error: Exception | None = None

    @property
    def program(self) -> Any:
        """Equal for requests that one call can serve."""
        leaves, structure = jax.tree.flatten((self.carry, self.buffer))
        return self.algorithm, structure, tuple(leaf.shape for leaf in leaves)


class VmapLearner(Learner):
    def __init__(self) -> None:
        self._turn = threading.Condition()  # held by the one thread that runs
        self._members = 0
        self._waiting: list[_Request] = []
        self._to_compile: dict[int, list[_Request]] = defaultdict(list)
        self._length = BlockLength()
        self._shared: OfflineBuffer | None = None

    def run(self, works: Sequence[Callable[[], T]]) -> list[T]:
        """The result of each function. They all use this learner."""

        def member(work: Callable[[], T]) -> T:
            with self._turn:
                try:
                    return work()
                finally:
                    self._members -= 1
                    self._turn.notify_all()

        self._members = len(works)
        with ThreadPoolExecutor(len(works)) as pool:
            return list(pool.map(member, works))

    def compile(self, algorithm: Algorithm, carry: Carry, buffer: Buffer, seed: int) -> Block:
        def block(carry: Carry, buffer: Buffer, stop: int) -> Carry:
            left = stop - int(carry.state.step)
            return self._serve(_Request(algorithm, carry, buffer, seed, left)) if left else carry

        self._to_compile[threading.get_ident()].append(_Request(algorithm, carry, buffer, seed, 0))
        return block

    def ready(self) -> None:
        for request in self._to_compile.pop(threading.get_ident(), ()):
            self._serve(request)

    def block_length(self) -> BlockLength:
        return _Following(self._length)

    def shared(self, buffer: OfflineBuffer) -> OfflineBuffer:
        first = self._shared = self._shared or buffer
        pairs = zip(jax.tree.leaves(first), jax.tree.leaves(buffer), strict=True)
        return first if first is buffer or all(jnp.array_equal(*p) for p in pairs) else buffer

    def _serve(self, request: _Request) -> Carry:
        self._waiting.append(request)
        while request in self._waiting:
            if len(self._waiting) < self._members:
                self._turn.wait()
                continue
            groups: dict[Any, list[_Request]] = defaultdict(list)
            for one in sorted(self._waiting, key=lambda one: one.seed):
                groups[one.program].append(one)
            for group in groups.values():
                self._advance(group)
            self._turn.notify_all()
        if request.error:
            raise request.error
        return request.carry

    def _advance(self, group: list[_Request]) -> None:
        """Update until one of them is done, and let that one go."""
        buffers, started = [one.buffer for one in group], time.perf_counter()
        buffers = buffers[:1] if all(buffer is buffers[0] for buffer in buffers) else buffers
        seeds = np.array([one.seed for one in group], np.uint32)
        wanted = np.int32(min(one.left for one in group))
        try:
            with healing_cache():
                carries, done, finite = _block(
                    group[0].algorithm, [one.carry for one in group], buffers, seeds, wanted
                )
            done, finite = jax.device_get((done, finite))
        except Exception as error:  # out of memory, say: it is every member's failure
            for one in group:
                one.error = error
                self._waiting.remove(one)
            return
        self._length.note(int(done), time.perf_counter() - started)
        for one, carry, sound in zip(group, carries, finite, strict=True):
            one.carry, one.left = carry, one.left - int(done)
            if not (one.left and sound):
                self._waiting.remove(one)


class _Following(BlockLength):
    """All members ask for blocks of one length, or each call would serve only a part of each."""

    def __init__(self, leader: BlockLength) -> None:
        self._leader = leader

    @contextmanager
    def block(self, most: int) -> Iterator[int]:
        yield min(most, self._leader.length)


@functools.partial(jax.jit, static_argnums=0)
def _block(
    algorithm: Algorithm,
    carries: list[Carry],
    buffers: list[Buffer],
    seeds: Int[Array, "seeds"],
    updates: Int[Array, ""],
) -> tuple[list[Carry], Int[Array, ""], Bool[Array, "seeds"]]:
    """With one buffer for all, or one for each. It stops at the first loss that is not finite."""

    def stack(trees: list[T]) -> T:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)

    def unstack(tree: T) -> list[T]:
        return [jax.tree.map(lambda leaf, at=at: leaf[at], tree) for at in range(len(seeds))]

    def draw(carry: Carry, seed: Array, buffer: Buffer = buffers[0]) -> Any:
        return sample(algorithm, carry.state.step, carry.priorities, buffer, seed)

    def update(carry: Carry, seed: Array, drawn: Any) -> Carry:
        state, priorities, metrics = learn(
            algorithm, carry.state, carry.priorities, buffers[0], seed, drawn
        )
        return Carry(state, priorities, carry.totals.add(metrics))

    def step(loop: tuple[Carry, Array]) -> tuple[Carry, Array]:
        carry, done = loop
        if len(buffers) == 1:
            drawn = jax.vmap(draw)(carry, seeds)
        else:  # stacking the buffers themselves would copy them in every call
            drawn = stack(list(map(jax.jit(draw), unstack(carry), seeds, buffers)))
        return jax.vmap(update)(carry, seeds, drawn), done + 1

    finite = jax.vmap(lambda carry: carry.totals.are_finite())
    carry, done = jax.lax.while_loop(
        lambda loop: finite(loop[0]).all() & (loop[1] < updates),
        step,
        (stack(carries), jnp.zeros((), jnp.int32)),
    )
    return unstack(carry), done, finite(carry)
