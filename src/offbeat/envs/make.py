"""Making Gymnasium environments, with one clear error when that fails."""

import importlib
import os
from collections.abc import Callable

import gymnasium as gym

from offbeat.base.errors import InputError

# A Gymnasium id, `module:Id`, or a function that returns an environment.
EnvSource = str | Callable[[], gym.Env]


def make_env(source: EnvSource, max_episode_steps: int | None = None) -> gym.Env:
    if isinstance(source, str):
        return _make_by_id(source, max_episode_steps)
    env = source() if callable(source) else None
    if not isinstance(env, gym.Env):
        raise InputError(
            "env must be a Gymnasium id or a function that returns an environment, "
            "such as env=lambda: MyEnv()."
        )
    return gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env


def _register_dm_control(env_id: str) -> None:
    # Nothing is drawn, and looking for a display fails on a machine that has none.
    os.environ.setdefault("MUJOCO_GL", "disable")
    try:
        for module in "dm_control", "shimmy":
            importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"--env {env_id} needs dm_control and Shimmy. Install offbeat's dm-control extra, "
            'or run: pip install "shimmy[dm-control]"'
        ) from None


def _make_by_id(env_id: str, max_episode_steps: int | None) -> gym.Env:
    if env_id.startswith("dm_control/"):
        _register_dm_control(env_id)
    try:
        return gym.make(env_id, max_episode_steps=max_episode_steps)
    except gym.error.UnregisteredEnv as error:
        mend = "For an environment of your own, write --env MODULE:ID."
        raise InputError(f"--env {env_id}: {error} {mend}") from None
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        if "mujoco" in str(error).lower() and not env_id.endswith(("-v2", "-v3")):
            raise InputError(
                f"--env {env_id} needs MuJoCo. Install offbeat's mujoco extra, "
                'or run: pip install "gymnasium[mujoco]"'
            ) from None
        raise InputError(f"--env {env_id} needs something that is not installed: {error}") from None
    except Exception as error:  # the environment's own constructor
        raise InputError(f"--env {env_id} could not be made: {error}") from error
