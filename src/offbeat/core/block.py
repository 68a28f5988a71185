"""The compiled block: sampling, updates and the reduction of metrics, all on the device."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from offbeat.core.algorithm import Algorithm, Spec, ValueAlgorithm
from offbeat.core.metrics import TD_ERRORS, Metrics, Totals
from offbeat.core.state import State
from offbeat.replay.sampling import Sampler, Source, SourcePriorities, first_priorities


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


def first_carry(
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


def compile_block(
    algorithm: Algorithm, carry: Carry, replay: Source, seed: int
) -> Callable[[Carry, Source, int], Carry]:
    """Compile `run(carry, replay, stop)`, which updates until step `stop` and consumes its carry.

    It stops early at the first loss that is not finite.
    """
    program = _block.lower(algorithm, carry, replay, np.uint32(seed), np.int32(0)).compile()
    return lambda carry, replay, stop: program(carry, replay, np.uint32(seed), np.int32(stop))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _init(algorithm: Algorithm, spec: Spec, seed: Int[Array, ""]) -> State:
    return algorithm.init(_keys(seed)[0], spec)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _block(
    algorithm: Algorithm, carry: Carry, replay: Source, seed: Int[Array, ""], stop: Int[Array, ""]
) -> Carry:
    def unfinished(carry: Carry) -> Array:
        finite = jnp.isfinite(jnp.stack(list(carry.totals.values.values()))).all()
        return finite & (carry.state.step < stop)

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
    sample_key, update_key = jax.random.split(jax.random.fold_in(_keys(seed)[1], state.step))
    learner = algorithm if isinstance(algorithm, ValueAlgorithm) else None
    sampler = Sampler(algorithm.batch_rows)
    if learner:
        sampler = Sampler(
            learner.batch_rows, learner.discount, learner.n_step, learner.priority_beta
        )
    batch, slots = sampler.draw(replay, priorities, sample_key)

    state, metrics = algorithm.update(state, batch, update_key)

    if learner and priorities:
        errors = cast(Array, metrics[TD_ERRORS]) + learner.priority_epsilon
        priorities = sampler.prioritize(replay, priorities, slots, errors**learner.priority_alpha)
    return state.advance(), priorities, {k: v for k, v in metrics.items() if k != TD_ERRORS}


def _keys(seed: Int[Array, ""]) -> PRNGKeyArray:
    """One key for the first weights and one for the updates."""
    return jax.random.split(jax.random.key(seed))
