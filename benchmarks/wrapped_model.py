"""A plant model behind a wrapper that does nothing, so that it is stepped through Gymnasium."""

import gymnasium as gym

from offbeat.envs.make import make_env

gym.register(
    "WrappedModel-v0", lambda model: gym.Wrapper(make_env(model)), disable_env_checker=True
)
