"""The compiled block: sampling, updates and the reduction of metrics, all on the device."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from offbeat.learner.algorithm import Algorithm, Spec, ValueAlgorithm
from offbeat.learner.metrics import TD_ERRORS, Metrics, Totals
from offbeat.learner.state import State
from offbeat.replay.buffer import OfflineBuffer
from offbeat.replay.sampling import Sampler, Source, SourcePriorities, first_priorities

# Long enough to hide the cost of a call, and short enough to answer Ctrl-C promptly.
BLOCK_SECONDS = 0.25
_UNOPTIMISED = {"xla_backend_optimization_level": 0}


class BlockLength:
    """Finds how many updates fit in a block."""

    length = 1

    @contextmanager
    def block(self, most: int) -> Iterator[int]:
        started, updates = time.perf_counter(), min(most, self.length)
        yield updates
        self.note(updates, time.perf_counter() - started)

    def note(self, updates: int, seconds: float) -> None:
        self.length = max(1, min(int(updates / seconds * BLOCK_SECONDS), 8 * self.length))


class Carry(eqx.Module):
    """All that one block hands to the next, and so all that a checkpoint needs."""

    state: State
    priorities: SourcePriorities
    totals: Totals

    def take_metrics(self) -> tuple["Carry", dict[str, float]]:
        """The carry with its totals reset, and the metrics since they were last taken."""
        return dataclasses.replace(self, totals=Totals.empty(self.totals.values)), self.totals.row()

    def is_finite(self) -> bool:
        # The last update can spoil the weights before any loss shows it. Checking them on the
        # host costs a millisecond, and spares the compiler a kernel for each array.
        arrays = jax.device_get(jax.tree.leaves((self.state, self.totals)))
        return all(np.isfinite(array).all() for array in arrays)


Block = Callable[[Carry, Source, int], Carry]


class Learner:
    """How a run's updates are computed. This one serves a single run; see `core.troop`."""

    def compile(self, algorithm: Algorithm, carry: Carry, replay: Source, seed: int) -> Block:
        return compile_block(algorithm, carry, replay, seed)

    def ready(self) -> None:
        """Finish compiling."""

    def pace(self) -> BlockLength:
        return BlockLength()

    def shared(self, replay: OfflineBuffer) -> OfflineBuffer:
        """The logs to use for these: another run's, if they are equal."""
        return replay


def init_carry(
    algorithm: Algorithm, spec: Spec, replay: Source, seed: int, others: Sequence[Source] = ()
) -> Carry:
    """`others` are the sources of any further blocks, whose updates have metrics of their own."""
    state = _init(algorithm, spec.sizes(), np.uint32(seed))
    first_online = jax.device_put(np.int32(spec.offline_steps)) if spec.env_steps else None
    steps = jax.device_put(np.int32(spec.steps))
    state = dataclasses.replace(state, steps=steps, first_online=first_online)
    prioritized = isinstance(algorithm, ValueAlgorithm) and algorithm.prioritized_replay
    priorities = first_priorities(replay) if prioritized else None
    update = functools.partial(_sample_and_update, algorithm)
    metrics: dict[str, object] = {}
    for source in replay, *others:
        metrics |= jax.eval_shape(update, state, priorities, source, np.uint32(seed))[2]
    return Carry(state, priorities, Totals.empty(metrics))


def compile_block(algorithm: Algorithm, carry: Carry, replay: Source, seed: int) -> Block:
    """Compile `run(carry, replay, stop)`, which updates until step `stop` and consumes its carry.

    It stops early at the first loss that is not finite.
    """
    program = _block.lower(algorithm, carry, replay, np.uint32(seed), np.int32(0)).compile()
    return lambda carry, replay, stop: program(carry, replay, np.uint32(seed), np.int32(stop))


# It runs once, so it is not worth optimising.
@functools.partial(jax.jit, static_argnums=(0, 1), compiler_options=_UNOPTIMISED)
def _init(algorithm: Algorithm, spec: Spec, seed: Int[Array, ""]) -> State:
    return algorithm.init(_keys(seed)[0], spec)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _block(
    algorithm: Algorithm, carry: Carry, replay: Source, seed: Int[Array, ""], stop: Int[Array, ""]
) -> Carry:
    def unfinished(carry: Carry) -> Array:
        return carry.totals.are_finite() & (carry.state.step < stop)

    def step(carry: Carry) -> Carry:
        state, priorities, metrics = _sample_and_update(
            algorithm, carry.state, carry.priorities, replay, seed
        )
        return Carry(state, priorities, carry.totals.add(metrics))

    # A while loop, not a scan: its length is an argument, so one program serves every block.
    return jax.lax.while_loop(unfinished, step, carry)


# Jitted so that finding the metrics' names and compiling the block share one trace.
@functools.partial(jax.jit, static_argnums=0)
def _sample_and_update(
    algorithm: Algorithm,
    state: State,
    priorities: SourcePriorities,
    replay: Source,
    seed: Int[Array, ""],
) -> tuple[State, SourcePriorities, Metrics]:
    batch, slots = draw(algorithm, state.step, priorities, replay, seed)
    return learn(algorithm, state, priorities, replay, seed, batch, slots)


def draw(
    algorithm: Algorithm,
    step: Int[Array, ""],
    priorities: SourcePriorities,
    replay: Source,
    seed: Int[Array, ""],
) -> tuple[Any, Int[Array, "batch"]]:
    """The batch of this step, and its slots."""
    return _sampler(algorithm).draw(replay, priorities, _step_keys(seed, step)[0])


def learn(
    algorithm: Algorithm,
    state: State,
    priorities: SourcePriorities,
    replay: Source,
    seed: Int[Array, ""],
    batch: Any,
    slots: Int[Array, "batch"],
) -> tuple[State, SourcePriorities, Metrics]:
    """One update. Of `replay`, it uses only what kind it is."""
    state, metrics = algorithm.update(state, batch, _step_keys(seed, state.step)[1])
    if isinstance(algorithm, ValueAlgorithm) and priorities:
        errors = cast(Array, metrics[TD_ERRORS]) + algorithm.priority_epsilon
        values = errors**algorithm.priority_alpha
        priorities = _sampler(algorithm).prioritize(replay, priorities, slots, values)
    return state.advance(), priorities, {k: v for k, v in metrics.items() if k != TD_ERRORS}


def _sampler(algorithm: Algorithm) -> Sampler:
    if not isinstance(algorithm, ValueAlgorithm):
        return Sampler(algorithm.batch_rows)
    return Sampler(
        algorithm.batch_rows, algorithm.discount, algorithm.n_step, algorithm.priority_beta
    )


def _step_keys(seed: Int[Array, ""], step: Int[Array, ""]) -> PRNGKeyArray:
    """One key for the step's batch and one for its update. The compiler merges equal calls."""
    return jax.random.split(jax.random.fold_in(_keys(seed)[1], step))


def _keys(seed: Int[Array, ""]) -> PRNGKeyArray:
    """One key for the first weights and one for the updates."""
    return jax.random.split(jax.random.key(seed))
