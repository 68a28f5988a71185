"""The compiled block: sampling, updates and the reduction of metrics, all on the device."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from offbeat.learner.algorithm import Algorithm, Spec
from offbeat.learner.device import check_precision
from offbeat.learner.metrics import TD_ERRORS, Metrics, Totals
from offbeat.learner.programs import Program, traced_once
from offbeat.learner.state import State
from offbeat.replay.buffer import Buffer

# Long enough to hide the cost of a call, and short enough to answer Ctrl-C promptly.
BLOCK_SECONDS = 0.25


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
    priorities: Any  # of the buffer, if any
    totals: Totals

    def take_metrics(self) -> tuple["Carry", dict[str, float]]:
        """The carry with its totals reset, and the metrics since they were last taken."""
        return dataclasses.replace(self, totals=Totals.empty(self.totals.values)), self.totals.row()

    def is_finite(self) -> bool:
        # The last update can spoil the weights before any loss shows it. Checking them on the
        # host costs a millisecond, and spares the compiler a kernel for each array.
        arrays = jax.device_get(jax.tree.leaves((self.state, self.totals)))
        return all(np.isfinite(array).all() for array in arrays)


Block = Callable[[Carry, Buffer, int], Carry]


def init_carry(
    algorithm: Algorithm, spec: Spec, buffer: Buffer, seed: int, others: Sequence[Buffer] = ()
) -> Carry:
    """`others` are the buffers of any further blocks, whose updates have metrics of their own."""
    check_precision()  # for FQE, which sets up no run
    init = _INIT.lower(algorithm, spec.sizes(), np.uint32(seed))
    first_online = jax.device_put(np.int32(spec.offline_steps)) if spec.env_steps else None
    counts = {"steps": jax.device_put(np.int32(spec.steps)), "first_online": first_online}
    priorities = buffer.init_priorities() if algorithm._sampling.prioritized else None
    with ThreadPoolExecutor(1) as pool:  # the compiler works while the update is traced
        compiled = pool.submit(init.compile)
        zeros = jax.tree.map(
            lambda x: np.broadcast_to(np.zeros((), x.dtype), x.shape), init.outputs
        )
        state, names = dataclasses.replace(zeros, **counts), dict[str, object]()
        for one in buffer, *others:
            names |= _metric_names(algorithm, state, priorities, one, np.uint32(seed))
        state = dataclasses.replace(compiled.result()(np.uint32(seed)), **counts)
    return Carry(state, priorities, Totals.empty(names))


def compile_block(algorithm: Algorithm, carry: Carry, buffer: Buffer, seed: int) -> Block:
    """Compile `run(carry, buffer, stop)`, which updates until step `stop` and consumes its carry.

    It stops early at the first loss that is not finite.
    """
    program = _BLOCK.lower(algorithm, carry, buffer, np.uint32(seed), np.int32(0)).compile()
    return lambda carry, buffer, stop: program(carry, buffer, np.uint32(seed), np.int32(stop))


def _metric_names(algorithm: Algorithm, *given: Any) -> dict[str, None]:
    update = functools.partial(sample_and_update, algorithm)
    return traced_once(
        "metrics", algorithm, given, lambda: dict.fromkeys(jax.eval_shape(update, *given)[2])
    )


def _init(algorithm: Algorithm, spec: Spec, seed: Int[Array, ""]) -> State:
    return algorithm.init(_keys(seed)[0], spec)


def _block(
    algorithm: Algorithm, carry: Carry, buffer: Buffer, seed: Int[Array, ""], stop: Int[Array, ""]
) -> Carry:
    def unfinished(carry: Carry) -> Array:
        return carry.totals.are_finite() & (carry.state.step < stop)

    def step(carry: Carry) -> Carry:
        state, priorities, metrics = sample_and_update(
            algorithm, carry.state, carry.priorities, buffer, seed
        )
        return Carry(state, priorities, carry.totals.add(metrics))

    # A while loop, not a scan: its length is an argument, so one program serves every block.
    return jax.lax.while_loop(unfinished, step, carry)


# It runs once, so it is not worth optimising.
_INIT = Program(_init, statics=2, xla_backend_optimization_level=0)
_BLOCK = Program(_block, statics=1, donates=1)


# Jitted so that finding the metrics' names and compiling the block share one trace.
@functools.partial(jax.jit, static_argnums=0)
def sample_and_update(
    algorithm: Algorithm,
    state: State,
    priorities: Any,
    buffer: Buffer,
    seed: Int[Array, ""],
) -> tuple[State, Any, Metrics]:
    batch = sample(algorithm, state.step, priorities, buffer, seed)
    return learn(algorithm, state, priorities, buffer, seed, batch)


def sample(
    algorithm: Algorithm,
    step: Int[Array, ""],
    priorities: Any,
    buffer: Buffer,
    seed: Int[Array, ""],
) -> Any:
    """The batch of this step."""
    return buffer.sample(_step_keys(seed, step)[0], algorithm._sampling, priorities)


def learn(
    algorithm: Algorithm,
    state: State,
    priorities: Any,
    buffer: Buffer,
    seed: Int[Array, ""],
    batch: Any,
) -> tuple[State, Any, Metrics]:
    """One update. Of `buffer`, it uses only what kind it is."""
    state, metrics = algorithm.update(state, batch, _step_keys(seed, state.step)[1])
    if priorities:
        sampling = algorithm._sampling
        errors = cast(Array, metrics[TD_ERRORS]) + sampling.priority_epsilon
        values = errors**sampling.priority_alpha
        priorities = buffer.update_priorities(priorities, batch.extras["slots"], values)
    return state.advance(), priorities, {k: v for k, v in metrics.items() if k != TD_ERRORS}


def acting_key(seed: Int[Array, ""]) -> PRNGKeyArray:
    """For the actions and the episodes of a simulator in JAX."""
    return jax.random.split(jax.random.key(seed), 3)[2]


def _step_keys(seed: Int[Array, ""], step: Int[Array, ""]) -> PRNGKeyArray:
    """One key for the step's batch and one for its update. The compiler merges equal calls."""
    return jax.random.split(jax.random.fold_in(_keys(seed)[1], step))


def _keys(seed: Int[Array, ""]) -> PRNGKeyArray:
    """One key for the first weights and one for the updates."""
    return jax.random.split(jax.random.key(seed))
