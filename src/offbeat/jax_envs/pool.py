"""Parallel environments in JAX, with a run's scalers, history, rate limit and time limit."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from offbeat.envs.simulator import LARGEST, EnvironmentFailure, as_failure
from offbeat.jax_envs.base import JaxEnv
from offbeat.nn.ops import JAX
from offbeat.replay.transition import Transition
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.history import History
from offbeat.spaces.kinds import Box, Discrete, column_choices
from offbeat.spaces.rate_limit import RateLimit
from offbeat.spaces.transforms import Scalers, one_hot_columns


class OpenEpisodes(NamedTuple):
    """Each array has a first axis of environments."""

    state: Any
    row: Float[Array, "envs stacked"]  # the observation, with any history
    length: Int[Array, "envs"]
    reward: Float[Array, "envs"]


class PoolState(NamedTuple):
    episodes: OpenEpisodes
    ended: Float[Array, "envs 3"]  # the episodes, and the sums of their rewards and lengths
    extremes: Float[Array, "2 stacked"]  # of the observations
    failed: Bool[Array, ""]
    fault: Float[Array, "reward_and_columns"]  # what the step that failed gave


class JaxEnvPool(eqx.Module):
    """As in `EnvPool`, step t belongs to environment t % size."""

    env: JaxEnv
    mean: Float[Array, "stacked"]
    scale: Float[Array, "stacked"]
    reward: Float[Array, "4"]  # `RewardTransform.terms`
    raw: Bool[Array, ""]  # steps keep the plant's units, for scalers that are yet to be fitted
    choices: tuple[tuple[Any, ...], ...] = eqx.field(static=True)  # of each column
    actions: Box | Discrete = eqx.field(static=True)
    history: History | None = eqx.field(static=True)
    rate_limit: RateLimit | None = eqx.field(static=True)
    time_limit: int = eqx.field(static=True)
    size: int = eqx.field(static=True)

    @classmethod
    def of(
        cls, env: JaxEnv, size: int, time_limit: int, scalers: Scalers, discount: float, raw: bool
    ) -> "JaxEnvPool":
        seen = scalers.observation
        numbers = (
            np.array(x, "f") for x in (seen.mean, seen.scale, scalers.reward.terms(discount))
        )
        spaces = tuple(column_choices(seen.space)), scalers.action.space
        rest = scalers.history, scalers.rate_limit, time_limit, size
        return cls(env, *jax.device_put((*numbers, np.bool_(raw))), *spaces, *rest)  # type: ignore[call-arg]

    def reset(self, key: PRNGKeyArray) -> PoolState:
        episodes = jax.vmap(self._begin)(jax.random.split(key, self.size))
        extremes = jnp.stack([episodes.row.min(axis=0), episodes.row.max(axis=0)])
        fault = jnp.zeros(1 + self._columns)
        return PoolState(episodes, jnp.zeros((self.size, 3)), extremes, jnp.array(False), fault)

    def inputs(self, pool: PoolState) -> Float[Array, "envs inputs"]:
        packed = jax.vmap(self._standardize)(pool.episodes.row)
        return one_hot_columns(packed, tuple(map(len, self.choices)), JAX)

    def uniform(self, key: PRNGKeyArray) -> Float[Array, "envs action"]:
        spec = action_transform(self.actions).spec
        draws = jax.random.uniform(key, (self.size, spec.size))
        sizes = np.array(spec.heads.sizes if spec.heads else (), np.float32)[None]
        indices = jnp.minimum(jnp.floor(draws[:, spec.continuous :] * sizes), sizes - 1)
        return jnp.concatenate([2 * draws[:, : spec.continuous] - 1, indices], axis=1)

    def step(
        self,
        pool: PoolState,
        actions: Float[Array, "envs action"],
        first: Int[Array, ""],
        count: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> tuple[PoolState, Transition]:
        """Step `count` environments from `first` on. Their steps are the first rows returned.

        If one fails, none has stepped, and the one that failed begins a new episode.
        """
        now, index = pool.episodes, jnp.arange(self.size)
        keys = jax.random.split(key, (2, self.size))
        after, steps, outcomes = jax.vmap(self._step)(now, actions, keys[0])
        stepping = (index >= first) & (index < first + count)
        faulty = stepping & ~jax.vmap(self._is_usable)(outcomes)
        stepping &= ~faulty.any()
        ended = stepping & ((steps.discounts == 0) | (after.length >= self.time_limit))
        totals = jnp.stack([jnp.ones(self.size), after.reward, after.length], axis=1)
        after = _where(stepping, after, now)
        after = jax.lax.cond(
            (ended | faulty).any(),
            lambda: _where(ended | faulty, jax.vmap(self._begin)(keys[1]), after),
            lambda: after,
        )
        low = jnp.fmin(pool.extremes[0], after.row.min(axis=0))
        high = jnp.fmax(pool.extremes[1], after.row.max(axis=0))
        totals = pool.ended + jnp.where(ended[:, None], totals, 0)
        failure = faulty.any(), outcomes[jnp.argmax(faulty)]
        if self.size > 1:
            steps = jax.tree.map(lambda x: x[(index + first) % self.size], steps)
        return PoolState(after, totals, jnp.stack([low, high]), *failure), steps

    @property
    def _columns(self) -> int:
        """Of the environment's own observation."""
        steps = self.history.steps if self.history else 0
        return (len(self.choices) - steps * self.actions.size) // (steps + 1)

    def _begin(self, key: PRNGKeyArray) -> OpenEpisodes:
        try:
            state, row = self.env.reset(key)
            kinds = jax.eval_shape(self.env.step, state, jnp.zeros(self.actions.size), key).state
        except (Exception, SystemExit) as error:
            what = str(as_failure(error)).partition("\n")[0]
            raise EnvironmentFailure(f"the environment cannot be compiled: {what}") from error
        if self.history:
            row = jnp.concatenate([row, self.history.at_rest(row, JAX)])
        # A simulator may start a field as a Python number, whose type a loop cannot carry.
        state = jax.tree.map(
            lambda x, y: jnp.broadcast_to(x, y.shape).astype(y.dtype), state, kinds
        )
        return OpenEpisodes(state, row, jnp.int32(0), jnp.float32(0))

    def _step(
        self, now: OpenEpisodes, action: Float[Array, "action"], key: PRNGKeyArray
    ) -> tuple[OpenEpisodes, Transition, Float[Array, "reward_and_columns"]]:
        transform, size = action_transform(self.actions), self._columns
        free = np.arange(len(action)) < transform.spec.continuous
        action = jnp.where(free, jnp.clip(action, -1, 1), action)
        given = transform.to_env(action, JAX).astype(jnp.float32)
        if self.rate_limit:  # a part of the plant: a learner is judged by what it asked for
            given = self.rate_limit(given, now.row[2 * size :][: len(given)], JAX)
        state, observation, reward, terminated = self.env.step(now.state, given, key)
        row = observation
        if self.history:
            past = self.history.push(now.row[size:], now.row[:size], given, JAX)
            row = jnp.concatenate([observation, past])
        state = jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), state, now.state)
        before, after = (jnp.where(self.raw, x, self._standardize(x)) for x in (now.row, row))
        paid = jnp.where(self.raw, reward, self._scaled(reward, terminated))
        rest = 1 - terminated.astype(jnp.float32), jnp.float32(1), {"follows": now.length > 0}
        earlier = jnp.hstack([0.0, now.row[:size]])  # which nothing has checked after a reset
        return (
            OpenEpisodes(state, row, now.length + 1, now.reward + reward),
            Transition(before, action, paid, after, *rest),
            jnp.where(self._is_usable(earlier), jnp.hstack([reward, observation]), earlier),
        )

    def _is_usable(self, outcome: Float[Array, "reward_and_columns"]) -> Bool[Array, ""]:
        choices = (), *self.choices[: self._columns]
        usable = jnp.abs(outcome) < LARGEST
        if any(choices):
            low, high = np.array([(own[0], own[-1]) if own else (0, 0) for own in choices], "f").T
            chosen = outcome == jnp.clip(jnp.round(outcome), low, high)
            usable &= chosen | np.array([not own for own in choices])
        return usable.all()

    def _standardize(self, row: Float[Array, "stacked"]) -> Float[Array, "stacked"]:
        """As `ObservationTransform.standardize`."""
        scaled, most = (row - self.mean) / self.scale, max(map(len, self.choices))
        if not most:
            return scaled
        edges = np.full((len(row), most), np.inf, np.float32)
        for column, own in enumerate(map(np.array, self.choices)):
            edges[column, : len(own[1:])] = (own[1:] + own[:-1]) / 2
        discrete = np.array(list(map(bool, self.choices)))
        return jnp.where(discrete, (row[:, None] > edges).sum(axis=1), scaled)

    def _scaled(self, reward: Scalar, terminated: Bool[Array, ""]) -> Scalar:
        center, scale, offset, at_end = self.reward
        return (reward - center) * scale + offset + terminated * at_end


def _where(chosen: Bool[Array, "envs"], new: OpenEpisodes, old: OpenEpisodes) -> OpenEpisodes:
    return jax.tree.map(
        lambda x, y: jnp.where(chosen.reshape(-1, *[1] * (x.ndim - 1)), x, y), new, old
    )
