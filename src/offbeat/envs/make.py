"""Making Gymnasium environments, with one clear error when that fails."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from offbeat.base.errors import InputError

logger = logging.getLogger(__name__)

ENV_KWARGS_HELP = "Arguments for the environment's constructor, as KEY=VALUE words or as JSON."
MODEL_ID = "offbeat/PlantModel-v0"
_GYMNAX = "gymnax/"


@dataclass(frozen=True)
class EnvWithKwargs:
    id: str
    kwargs: Mapping[str, Any]


# A Gymnasium id, `module:Id` or a plant model's folder, one of those with arguments, or a function
# that returns an environment.
EnvSource = str | os.PathLike[str] | EnvWithKwargs | Callable[[], gym.Env]
Source = TypeVar("Source", bound=EnvSource | None)


def resolved(source: Source) -> Source | str:
    """With a plant model's path as whole text, so that a run finds it again from anywhere."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        return os.path.abspath(cast(str, source))  # noqa: PTH100 (links are to stay)
    return source


def _is_path(name: str) -> bool:
    """A folder that is named like a registered environment does not hide it."""
    return name not in gym.registry and (os.path.isabs(name) or os.path.exists(name))  # noqa: PTH110, PTH117


def with_kwargs(source: Source, kwargs: Mapping[str, Any] | None) -> Source | EnvSource:
    source = resolved(source)  # type: ignore[assignment]
    if not kwargs:
        return source
    if source is None:
        raise InputError("--env-kwargs does nothing without --env. Add that, or leave it out.")
    if "max_episode_steps" in kwargs:
        raise InputError("--env-kwargs has max_episode_steps. Give --max-episode-steps instead.")
    if isinstance(source, EnvWithKwargs):
        return EnvWithKwargs(source.id, {**source.kwargs, **kwargs})
    if isinstance(source, str):
        return EnvWithKwargs(source, kwargs)
    return partial(source, **kwargs) if callable(source) else source


@contextmanager
def opened(source: EnvSource, max_episode_steps: int | None = None) -> Iterator[gym.Env]:
    env = make_env(source, max_episode_steps)
    try:
        yield env
    finally:
        try:
            env.close()
        # It must hide neither a result nor the error that came first.
        except (Exception, SystemExit) as error:
            logger.warning(f"Closing the environment failed: {type(error).__name__}: {error}")


def make_env(source: EnvSource, max_episode_steps: int | None = None) -> gym.Env:
    if isinstance(source := resolved(source), str):
        return _make_by_id(source, {}, max_episode_steps)
    if isinstance(source, EnvWithKwargs):
        return _make_by_id(source.id, source.kwargs, max_episode_steps)
    env = source() if callable(source) else None
    if not isinstance(env, gym.Env):
        raise InputError(
            "env must be a Gymnasium id, a plant model or a function that returns an environment, "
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
            f"--env {env_id} needs dm_control and Shimmy. Under Python 3.11 or 3.12, install "
            "offbeat's dm-control extra, or run: pip install 'shimmy[dm-control]'"
        ) from None


def _make_gymnax(env_id: str, kwargs: Mapping[str, Any], limit: int | None) -> gym.Env:
    """Any module before the colon may register environments of its own with Gymnax."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    kwargs = {**kwargs, "max_steps_in_episode": limit} if limit else kwargs
    entry = "offbeat.jax_envs.gymnax:GymnaxEnv"
    spec = EnvSpec(name, entry, kwargs={"name": name.removeprefix(_GYMNAX), **kwargs})
    env = gym.make(spec, disable_env_checker=True)
    return gym.wrappers.TimeLimit(env, env.get_wrapper_attr("time_limit"))


def _make_by_id(env_id: str, kwargs: Mapping[str, Any], max_episode_steps: int | None) -> gym.Env:
    if env_id.startswith("dm_control/"):
        _register_dm_control(env_id)
    try:
        if _is_path(env_id):
            return gym.make(MODEL_ID, model=env_id, steps=max_episode_steps, **kwargs)
        if env_id.rpartition(":")[2].startswith(_GYMNAX):
            return _make_gymnax(env_id, kwargs, max_episode_steps)
        return gym.make(env_id, max_episode_steps=max_episode_steps, **kwargs)
    except InputError as error:
        raise InputError(f"--env: {error}") from None
    except gym.error.UnregisteredEnv as error:
        hint = (
            "For an environment of your own, write --env MODULE:ID, or give a plant model's folder."
        )
        raise InputError(f"--env {env_id}: {error} {hint}") from None
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        if "mujoco" in str(error).lower() and not env_id.endswith(("-v2", "-v3")):
            raise InputError(
                f"--env {env_id} needs MuJoCo. Install offbeat's mujoco extra, "
                'or run: pip install "gymnasium[mujoco]"'
            ) from None
        raise InputError(f"--env {env_id} needs something that is not installed: {error}") from None
    except SystemExit as error:
        raise InputError(
            f"--env {env_id} called sys.exit({error.code!r}) as it was made."
        ) from None
    except Exception as error:  # the environment's own constructor
        hint = ". Check --env-kwargs." if kwargs else ""
        raise InputError(f"--env {env_id} could not be made: {error}{hint}") from error
