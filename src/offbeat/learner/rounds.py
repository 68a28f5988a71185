"""The compiled loop for a simulator in JAX: rounds of steps in it, each followed by its updates."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from offbeat.jax_envs.pool import JaxEnvPool, PoolState
from offbeat.learner.algorithm import Algorithm
from offbeat.learner.compiled import Carry, acting_key, sample_and_update
from offbeat.learner.programs import Program
from offbeat.replay.buffer import TransitionBuffer
from offbeat.replay.mixed import ONLINE, MixedBuffer
from offbeat.replay.online import ReplayBuffer

MOST_ROUNDS = 1024  # in one call


class Plan(NamedTuple):
    """The rounds of one call. Steps and updates are counted from the run's first."""

    step: Int[Array, ""]  # done so far
    update: Int[Array, ""]
    steps: Int[Array, "most_rounds"]  # done by the end of each round
    updates: Int[Array, "most_rounds"]
    rounds: Int[Array, ""]
    random_steps: Int[Array, ""]  # the actions before this step are uniform


class OnlineCarry(NamedTuple):
    carry: Carry
    replay: ReplayBuffer
    envs: PoolState


class OnlineInputs(eqx.Module):
    """What no round changes."""

    pool: JaxEnvPool
    seed: Int[Array, ""]
    offline: TransitionBuffer | None
    offline_rows: int = eqx.field(static=True)


Rounds = Callable[[OnlineCarry, OnlineInputs, Plan], OnlineCarry]


def compile_rounds(
    algorithm: Algorithm, online: OnlineCarry, inputs: OnlineInputs, plan: Plan
) -> Rounds:
    """The program consumes its carry."""
    return _ROUNDS.lower(algorithm, online, inputs, plan).compile()


def _rounds(
    algorithm: Algorithm, online: OnlineCarry, inputs: OnlineInputs, plan: Plan
) -> OnlineCarry:
    return run_rounds(algorithm, online, inputs, plan, lambda function: function)


_ROUNDS = Program(_rounds, statics=1, donates=1)


def run_rounds(
    algorithm: Algorithm, online: OnlineCarry, inputs: OnlineInputs, plan: Plan, each: Any
) -> OnlineCarry:
    """It stops at the first loss that is not finite, and at the first step that fails.

    `each` maps a function over any seeds. The loops stay outside it, since a loop under `vmap`
    would copy the replay buffers in every iteration.
    """

    def is_sound(online: OnlineCarry) -> Bool[Array, ""]:
        return each(lambda one: one.carry.totals.are_finite() & ~one.envs.failed)(online).all()

    def take_steps(online: OnlineCarry, step: Array, stop: Array) -> tuple[OnlineCarry, Array]:
        def turn(loop: tuple[ReplayBuffer, Any, PoolState, Array]) -> tuple[Any, ...]:
            *own, step = loop
            # The warm-up ends with a round, so no turn straddles it.
            count = jnp.minimum(stop - step, size - step % size)
            act = functools.partial(_act, algorithm, step, count, step < plan.random_steps)
            return *each(act)(state, inputs, *own), step + count

        state, size = online.carry.state, inputs.pool.size
        replay, priorities, envs, step = jax.lax.while_loop(
            lambda loop: (loop[3] < stop) & ~loop[2].failed.any(),
            turn,
            (online.replay, online.carry.priorities, online.envs, step),
        )
        carry = dataclasses.replace(online.carry, priorities=priorities)
        return OnlineCarry(carry, replay, envs), step

    def make_updates(online: OnlineCarry, update: Array, stop: Array) -> tuple[OnlineCarry, Array]:
        learn = each(functools.partial(_learn, algorithm))
        carry, update = jax.lax.while_loop(
            lambda loop: (loop[1] < stop) & is_sound(online._replace(carry=loop[0])),
            lambda loop: (learn(loop[0], online.replay, inputs), loop[1] + 1),
            (online.carry, update),
        )
        return online._replace(carry=carry), update

    def one_round(loop: tuple[OnlineCarry, Array, Array, Array]) -> tuple[Any, ...]:
        online, step, update, index = loop
        online, step = take_steps(online, step, plan.steps[index])
        online, update = make_updates(online, update, plan.updates[index])
        return online, step, update, index + 1

    return jax.lax.while_loop(
        lambda loop: (loop[3] < plan.rounds) & is_sound(loop[0]),
        one_round,
        (online, plan.step, plan.update, jnp.int32(0)),
    )[0]


def _act(
    algorithm: Algorithm,
    step: Int[Array, ""],
    count: Int[Array, ""],
    at_random: Bool[Array, ""],
    state: Any,
    inputs: OnlineInputs,
    replay: ReplayBuffer,
    priorities: Any,
    envs: PoolState,
) -> tuple[ReplayBuffer, Any, PoolState]:
    """The draws depend on the turn alone, so it changes nothing where a call ends."""
    pool = inputs.pool
    own, theirs = jax.random.split(jax.random.fold_in(acting_key(inputs.seed), step // pool.size))
    actions = jax.lax.cond(
        at_random,
        lambda: pool.uniform(own),
        lambda: algorithm._explore(state, pool.inputs(envs), step - step % pool.size, own),
    )
    envs, steps = pool.step(envs, actions, step % pool.size, count, theirs)
    replay, slots = replay.add(steps, jnp.where(envs.failed, 0, count))
    if priorities:
        priorities = priorities | {ONLINE: priorities[ONLINE].admit(slots)}
    return replay, priorities, envs


def _learn(algorithm: Algorithm, carry: Carry, replay: ReplayBuffer, inputs: OnlineInputs) -> Carry:
    buffer = MixedBuffer(replay, inputs.offline, inputs.offline_rows)
    state, priorities, metrics = sample_and_update(
        algorithm, carry.state, carry.priorities, buffer, inputs.seed
    )
    return Carry(state, priorities, carry.totals.add(metrics))
