"""Gymnax's environments: in JAX for training, and behind Gymnasium's interface for the rest."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Real

from offbeat.base.errors import InputError, suggest
from offbeat.base.extras import need
from offbeat.envs.gym_spaces import from_gym, parts_of, value_of, width_of
from offbeat.jax_envs.base import JaxEnv, Step


@dataclass(frozen=True)
class _Made:
    """Equal for two that were made alike, which can then share their compiled programs."""

    kind: type
    arguments: str
    env: Any = field(compare=False)
    params: Any = field(compare=False)
    observations: gym.Space = field(compare=False)
    actions: gym.Space = field(compare=False)


class JaxGymnaxEnv(JaxEnv):
    made: _Made = eqx.field(static=True)

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, "columns"]]:
        observation, state = self.made.env.reset_env(key, self.made.params)
        return state, _flat(self.made.observations, observation)

    def step(self, state: Any, action: Real[Array, "action"], key: PRNGKeyArray) -> Step:
        action = _structured(self.made.actions, action)
        observation, state, reward, terminated, _ = self.made.env.step_env(
            key, state, action, self.made.params
        )
        reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
        row = _flat(self.made.observations, observation)
        return Step(state, row, reward.reshape(()), terminated.reshape(()))


class GymnaxEnv(gym.Env):
    """Keywords that name the environment's parameters set those. Its constructor gets the rest."""

    in_jax = True

    def __init__(self, name: str, **keywords: Any) -> None:
        gymnax = need("gymnax", "gymnax", f"gymnax/{name}")
        if name not in gymnax.registered_envs:
            hint = suggest(name, gymnax.registered_envs)
            raise InputError(f"Gymnax has no environment {name}.{hint}")
        env, params = gymnax.make(name)
        known = {one.name for one in dataclasses.fields(params)}
        if others := {key: value for key, value in keywords.items() if key not in known}:
            env, params = gymnax.make(name, **others)
        params = params.replace(**{key: keywords[key] for key in known & keywords.keys()})
        to_gym = gymnax.environments.spaces.gymnax_space_to_gym_space
        self.observation_space = to_gym(env.observation_space(params))
        self.action_space = to_gym(env.action_space(params))
        self.time_limit = int(params.max_steps_in_episode)
        spaces = self.observation_space, self.action_space
        made = _Made(type(env), repr((name, keywords, params)), env, params, *spaces)
        self._env, self._actions = JaxGymnaxEnv(made), from_gym(self.action_space, bounds=False)
        size = jax.eval_shape(_reset, self._env, np.uint32(0))[2].size
        if size != width_of(self.observation_space):
            raise InputError(
                f"an observation of {name} has {size} values, and its space says "
                f"{self.observation_space}. Mend its observation_space."
            )

    def to_jax(self) -> JaxEnv:
        return self._env

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        drawn = self.np_random.integers(2**32, dtype=np.uint32)
        self._key, self._state, observation = _reset(self._env, drawn)
        return value_of(self.observation_space, np.asarray(observation)), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        row = self._actions.flatten(action, "the action").astype(np.float32)
        self._key, self._state, outcome = _step(self._env, self._key, self._state, row)
        outcome = np.asarray(outcome)
        observation = value_of(self.observation_space, outcome[2:])
        return observation, float(outcome[0]), bool(outcome[1]), False, {}


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: JaxEnv, seed: Array) -> tuple[Array, Any, Float[Array, "columns"]]:
    key, own = jax.random.split(jax.random.key(seed))
    return jax.random.key_data(key), *env.reset(own)


@functools.partial(jax.jit, static_argnums=0)
def _step(env: JaxEnv, key: Array, state: Any, action: Array) -> tuple[Array, Any, Array]:
    """The outcome is one array, since fetching each costs more than most steps do."""
    key, own = jax.random.split(jax.random.wrap_key_data(key))
    state, observation, *ending = env.step(state, action, own)
    return jax.random.key_data(key), state, jnp.hstack([*ending, observation])


def _flat(space: gym.Space, value: Any) -> Float[Array, "columns"]:
    if (parts := parts_of(space)) and isinstance(value, dict | tuple | list):
        return jnp.concatenate([_flat(part, value[key]) for key, part in parts])
    return jnp.concatenate([jnp.ravel(x).astype(jnp.float32) for x in jax.tree.leaves(value)])


def _structured(space: gym.Space, row: Real[Array, "action"]) -> Any:
    if parts := parts_of(space):
        pieces = jnp.split(row, np.cumsum([width_of(part) for _, part in parts])[:-1])
        values = {key: _structured(part, x) for (key, part), x in zip(parts, pieces, strict=True)}
        return values if isinstance(space, gym.spaces.Dict) else tuple(values.values())
    row = row.reshape(space.shape or ())
    return row if np.dtype(space.dtype).kind == "f" else jnp.round(row).astype(jnp.int32)
