"""The plant model's environment in JAX. It takes the same steps as `ModelEnv`."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from offbeat.dynamics.ensemble import MEMBERS, on_circles, reward_errors, reward_inputs
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.structure import Structure
from offbeat.dynamics.trajectories import shifted, window_rows
from offbeat.jax_envs.base import JaxEnv, Step
from offbeat.nn.ops import JAX
from offbeat.policy.residual import ResidualMLP


class Log(NamedTuple):
    """As in `Trajectories`."""

    table: Float[Array, "rows columns"]
    # Rounded only after it is standardised, so that small changes of a large value survive.
    standard: Float[Array, "rows columns"]
    first: Int[Array, "rows"]
    last: Int[Array, "rows"]
    known: Bool[Array, "rows"]


class ModelState(NamedTuple):
    member: Int[Array, ""]
    start: Int[Array, ""]
    time: Int[Array, ""]
    rows: Float[Array, "2 columns"]  # the one before and this one, in the plant's units
    standard: Float[Array, "columns"]  # this one
    window: Float[Array, "window"]  # at the step before
    disagreement: Scalar
    lowest: Scalar  # reward


class JaxModelEnv(JaxEnv):
    log: Log
    starts: Int[Array, "starts"]
    dynamics: ResidualMLP  # one half's members
    reward: ResidualMLP | None
    termination: ResidualMLP | None
    mean: Float[Array, "columns"]
    scale: Float[Array, "columns"]
    bounds: Float[Array, "2 action"]
    known: Float[Array, "2 readings"]
    farthest: Float[Array, "2 readings"]
    too_far_apart: Float[Array, "readings"]  # the members' gap at which the model is left
    reward_range: Float[Array, "2"]
    worst: Scalar
    steps_to_pay: Float[Array, "steps"]  # for leaving the model after each step
    smoothing: int = eqx.field(static=True)
    structure: Structure = eqx.field(static=True)
    formula: RewardFormula | None = eqx.field(static=True)

    def reset(self, key: PRNGKeyArray) -> tuple[ModelState, Float[Array, "columns"]]:
        member, index = jax.random.randint(key, (2,), 0, np.array([MEMBERS, len(self.starts)]))
        return self.begin(member, self.starts[index])

    def begin(self, member: Any, start: Any) -> tuple[ModelState, Float[Array, "columns"]]:
        log, before = self.log, jnp.maximum(start - 1, self.log.first[start])
        rows, window = log.table[jnp.stack([before, start])], self._window(before)
        own = rows, log.standard[start], window, jnp.float32(0), self.worst
        return ModelState(member, start, jnp.int32(0), *own), rows[1, : self._size]

    def step(self, state: ModelState, action: Float[Array, "action"], key: PRNGKeyArray) -> Step:
        log, size, readings = self.log, self._size, np.array(self.structure.readings)
        other_key, ending_key = jax.random.split(key)
        action = jnp.clip(action, *self.bounds)
        now = jnp.concatenate([state.rows[1, :size], action])
        standard = (action - self.mean[size:]) / self.scale[size:]
        standard = jnp.concatenate([state.standard[:size], standard])
        window = shifted(state.window, standard, jnp)

        # Past the end of the trajectory its last row is held, and the noise is any other row's.
        row, last = state.start + state.time, log.last[state.start]
        other = self.starts[jax.random.randint(other_key, (), 0, len(self.starts))]
        noisy = jnp.where((row < last) & log.known[jnp.minimum(row, last)], row, other)
        windows = jnp.stack([window, self._window(noisy)])
        changes = self.dynamics(jnp.broadcast_to(windows, (MEMBERS, *windows.shape)), JAX)
        change, predicted = changes[state.member]
        residual = (log.standard[noisy + 1] - log.standard[noisy])[readings] - predicted
        following = jnp.clip(standard[readings] + change + residual, *self.farthest)

        later = jnp.minimum(row + 1, last)
        ahead = log.standard[later].at[readings].set(following).at[size:].set(standard[size:])
        raw = following * self.scale[readings] + self.mean[readings]
        after = log.table[later].at[readings].set(raw).at[size:].set(action)
        if self.structure.angles:
            after = on_circles(after, self.structure, jnp)
            ahead = ahead.at[readings].set(((after - self.mean) / self.scale)[readings])

        before = state.window[: len(now)]
        inputs = reward_inputs([before, standard, ahead], reward_errors(self.structure), jnp)
        reward, terminated = self._reward((state.rows[0], now, after), inputs), jnp.array(False)
        if self.termination:
            chance = jax.nn.sigmoid(self.termination(inputs, JAX)[0])
            terminated = jax.random.uniform(ending_key) < chance

        gap = jnp.abs((change - changes[(state.member + 1) % MEMBERS, 0]) / self.too_far_apart)
        disagreement = state.disagreement + (gap.max() - state.disagreement) / self.smoothing
        lowest, (low, high) = jnp.minimum(state.lowest, reward), self.known
        left = ((disagreement > 1) | ((following < low) | (following > high)).any()) & ~terminated
        reward += jnp.where(left, jnp.minimum(lowest, 0) * self.steps_to_pay[state.time], 0)
        own = jnp.stack([now, after]), ahead, window, disagreement, lowest
        state = ModelState(state.member, state.start, state.time + 1, *own)
        return Step(state, after[:size], reward, terminated | left)

    @property
    def _size(self) -> int:
        """Of an observation."""
        return self.structure.width - self.bounds.shape[1]

    def _window(self, row: Int[Array, ""]) -> Float[Array, "window"]:
        rows = window_rows(row, self.log.first, self.structure.lags, jnp)
        return self.log.standard[rows].reshape(-1)

    def _reward(self, rows: tuple[Array, ...], inputs: Float[Array, "inputs"]) -> Scalar:
        if self.formula:
            reward = self.formula([row[None] for row in rows], _propagating_nan)[0]
            return jnp.where(jnp.isfinite(reward), reward, self.reward_range[0])
        if self.reward is None:
            return jnp.float32(0)
        return jnp.clip(self.reward(inputs, JAX)[0], *self.reward_range)


def _propagating_nan(function: Any, *values: Any) -> Array:
    """As `data.tables.expression.propagating_nan` does on NumPy."""
    values = tuple(jnp.asarray(value, jnp.float32) for value in values)
    result = getattr(jnp, function.__name__)(*values).astype(jnp.float32)
    for value in values[:1] if function is np.where else values:
        result = jnp.where(jnp.isnan(value), jnp.nan, result)
    return result
