"""Several seeds of one config as one program, under `vmap`.

Each seed's ordinary loop runs in a thread of its own, and only one thread runs at a time. A loop
that asks for updates waits until all the others have asked too, and one call then serves them all.
So simulators, checkpoints and failures stay each seed's own, with no code in any loop.
"""

import functools
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from offbeat.learner.algorithm import Algorithm
from offbeat.learner.base import Learner
from offbeat.learner.cache import compiling
from offbeat.learner.compiled import Block, BlockLength, Carry, learn, sample
from offbeat.learner.rounds import OnlineCarry, OnlineInputs, Plan, Rounds, run_rounds
from offbeat.replay.buffer import Buffer
from offbeat.replay.offline import OfflineBuffer

T = TypeVar("T")
R = TypeVar("R", bound="_Request")


class _Request(ABC):
    """What a seed waits for."""

    seed: int
    error: Exception | None = None
    done = False

    @property
    @abstractmethod
    def program(self) -> Any:
        """Equal for requests that one call can serve."""

    @classmethod
    @abstractmethod
    def advance(cls, group: list[Self]) -> int:
        """Go on until one of them is done. Returns the steps that each took."""


@dataclass(eq=False)
class _Updates(_Request):
    algorithm: Algorithm
    carry: Carry
    buffer: Buffer
    seed: int
    left: int

    @property
    def program(self) -> Any:
        return self.algorithm, _layout((self.carry, self.buffer))

    @classmethod
    def advance(cls, group: list[Self]) -> int:
        buffers = [one.buffer for one in group]
        buffers = buffers[:1] if all(buffer is buffers[0] for buffer in buffers) else buffers
        seeds = np.array([one.seed for one in group], np.uint32)
        wanted = np.int32(min(one.left for one in group))
        carries, done, finite = _block(
            group[0].algorithm, [one.carry for one in group], buffers, seeds, wanted
        )
        done, finite = jax.device_get((done, finite))
        for one, carry, sound in zip(group, carries, finite, strict=True):
            one.carry, one.left = carry, one.left - int(done)
            one.done = not (one.left and sound)
        return int(done)


@dataclass(eq=False)
class _Rounds(_Request):
    algorithm: Algorithm
    online: OnlineCarry
    inputs: OnlineInputs
    plan: Plan
    seed: int

    @property
    def program(self) -> Any:
        plan = tuple(np.asarray(part).tobytes() for part in self.plan)
        return self.algorithm, _layout((self.online, self.inputs)), plan

    @classmethod
    def advance(cls, group: list[Self]) -> int:
        algorithm, plan = group[0].algorithm, group[0].plan
        carries, inputs = [one.online for one in group], [one.inputs for one in group]
        carries = jax.block_until_ready(_rounds(algorithm, carries, inputs, plan))
        for one, online in zip(group, carries, strict=True):
            one.online, one.done = online, True
        # The warm-up's steps say nothing of how long later ones take.
        return 0 if plan.step < plan.random_steps else int(plan.steps.max() - plan.step)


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
            request = _Updates(algorithm, carry, buffer, seed, left)
            return self._serve(request).carry if left else carry

        self._to_compile[threading.get_ident()].append(_Updates(algorithm, carry, buffer, seed, 0))
        return block

    def compile_rounds(
        self, algorithm: Algorithm, online: OnlineCarry, inputs: OnlineInputs, plan: Plan
    ) -> Rounds:
        def rounds(online: OnlineCarry, inputs: OnlineInputs, plan: Plan) -> OnlineCarry:
            return self._serve(_Rounds(algorithm, online, inputs, plan, seed)).online

        seed, idle = int(inputs.seed), plan._replace(rounds=0 * plan.rounds)
        self._to_compile[threading.get_ident()].append(
            _Rounds(algorithm, online, inputs, idle, seed)
        )
        return rounds

    def ready(self) -> None:
        for request in self._to_compile.pop(threading.get_ident(), ()):
            self._serve(request)

    def block_length(self) -> BlockLength:
        return _Following(self._length)

    def shared(self, buffer: OfflineBuffer) -> OfflineBuffer:
        first = self._shared = self._shared or buffer
        pairs = zip(jax.tree.leaves(first), jax.tree.leaves(buffer), strict=True)
        return first if first is buffer or all(jnp.array_equal(*p) for p in pairs) else buffer

    def _serve(self, request: R) -> R:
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
        return request

    def _advance(self, group: list[_Request]) -> None:
        started = time.perf_counter()
        try:
            with compiling():
                steps = group[0].advance(group)
        except Exception as error:  # out of memory, say: it is every member's failure
            for one in group:
                one.error, one.done = error, True
        else:
            self._length.note(steps, time.perf_counter() - started)
        self._waiting = [one for one in self._waiting if not one.done]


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
            drawn = _stack(list(map(jax.jit(draw), _unstack(carry), seeds, buffers)))
        return jax.vmap(update)(carry, seeds, drawn), done + 1

    finite = jax.vmap(lambda carry: carry.totals.are_finite())
    carry, done = jax.lax.while_loop(
        lambda loop: finite(loop[0]).all() & (loop[1] < updates),
        step,
        (_stack(carries), jnp.zeros((), jnp.int32)),
    )
    return _unstack(carry), done, finite(carry)


@functools.partial(jax.jit, static_argnums=0)
def _rounds(
    algorithm: Algorithm, carries: list[OnlineCarry], inputs: list[OnlineInputs], plan: Plan
) -> list[OnlineCarry]:
    return _unstack(run_rounds(algorithm, _stack(carries), _stack(inputs), plan, jax.vmap))


def _stack(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _unstack(tree: T) -> list[T]:
    members = range(len(jax.tree.leaves(tree)[0]))
    return [jax.tree.map(itemgetter(member), tree) for member in members]


def _layout(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(leaf.shape for leaf in leaves)
