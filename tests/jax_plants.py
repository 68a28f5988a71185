"""Simulators of a user's own, registered with Gymnax."""

from collections import OrderedDict

import gymnax
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class CounterState(environment.EnvState):
    start: jax.Array


@struct.dataclass
class CounterParams(environment.EnvParams):
    max_steps_in_episode: int = 7
    fails_at: int = -1
    ends_at: int = 99


class Counter(environment.Environment):
    """It shows its episode's mark, its time and its last action, and pays that action plus 100."""

    @property
    def default_params(self):
        return CounterParams()

    def reset_env(self, key, params):
        start = jax.random.uniform(key, minval=50, maxval=60)
        return jnp.array([start, 0, 0]), CounterState(0, start)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        seen = jnp.array([state.start, jnp.where(time == params.fails_at, jnp.nan, time), *action])
        return seen, state.replace(time=time), 100 + action[0], time == params.ends_at, {}

    def observation_space(self, params):
        return spaces.Box(-jnp.inf, jnp.inf, (3,))

    def action_space(self, params):
        return spaces.Box(10.0, 30.0, (1,))


class Matching(Counter):
    """It shows one of three signs, and pays for the valve and the fan that match it."""

    def reset_env(self, key, params):
        sign = jax.random.randint(key, (), 0, 3)
        return sign, CounterState(0, sign)

    def step_env(self, key, state, action, params):
        reward = -jnp.abs(action["valve"][0] - state.start) - (action["fan"] != state.start)
        return *self.reset_env(key, params), reward, False, {}

    def observation_space(self, params):
        return spaces.Discrete(3)

    def action_space(self, params):
        return spaces.Dict({"valve": spaces.Box(0.0, 2.0, (1,)), "fan": spaces.Discrete(3)})


class Faulty(Counter):
    """Its sensors come in another order than their names', and `ends_at` chooses a fault."""

    def reset_env(self, key, params):
        level = jnp.array([jnp.nan if params.ends_at == 1 else 0.5])
        return OrderedDict(mode=2, level=level), CounterState(0, 0.0)

    def step_env(self, key, state, action, params):
        if params.ends_at == 3 and action[0] > 20:
            pass
        seen = OrderedDict(mode=3 if params.ends_at == 2 else 1, level=jnp.array([0.25]))
        return seen, state, 0.0, False, {}

    def observation_space(self, params):
        return spaces.Dict({"mode": spaces.Discrete(3), "level": spaces.Box(0.0, 1.0, (1,))})


gymnax.register("Faulty-v0", Faulty)
gymnax.register("Counter-v0", Counter)
gymnax.register("Matching-v0", Matching)
FAULTY = "jax_plants:gymnax/Faulty-v0"
COUNTER, MATCHING = "jax_plants:gymnax/Counter-v0", "jax_plants:gymnax/Matching-v0"
