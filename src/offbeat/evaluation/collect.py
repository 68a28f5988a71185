"""Recording a policy's episodes in a simulator as a dataset."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, Interrupted, count
from offbeat.base.files import as_path
from offbeat.base.progress import ProgressBar
from offbeat.base.settings import Settings, setting
from offbeat.base.signals import stop_requests
from offbeat.data.formats.minari_writer import MinariWriter
from offbeat.data.output import streaming_to
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import ENV_KWARGS_HELP, EnvSource, opened, with_kwargs
from offbeat.envs.simulator import (
    LONGEST_EPISODE,
    EnvironmentFailure,
    Episode,
    Simulator,
    episode_seed,
)
from offbeat.evaluation.rollout import (
    SKILL_HELP,
    check_can_act,
    for_episode,
    observe_episode,
    with_own_state,
    with_skill,
)
from offbeat.policy.load import load_policy
from offbeat.policy.policy import Policy, last_applied, params_of
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.kinds import Box, column_choices

logger = logging.getLogger(__name__)

RANDOM = "random"


@dataclass(frozen=True, kw_only=True)
class CollectSettings(Settings):
    steps: int = setting(
        1, "The number of steps to record. The last episode is truncated there.", at_least=1
    )
    noise: float = setting(
        0.0,
        "The exploration noise. For continuous actions, it is the standard deviation of Gaussian "
        "noise, in halves of their range. For discrete ones, it is the chance that each action "
        "dimension is set at random.",
        at_least=0,
    )
    skill: int | None = setting(None, SKILL_HELP, at_least=0)
    seed: int = setting(0, "The seed of the episodes and the noise.", at_least=0, below=2**32)
    max_episode_steps: int | None = setting(None, "The environment's time limit.", at_least=1)
    env_kwargs: dict[str, Any] | None = setting(None, ENV_KWARGS_HELP)


@dataclass(frozen=True)
class Collection:
    """What `collect` wrote."""

    path: Path
    episodes: int
    steps: int
    return_mean: float  # without a last episode that the number of steps cut short
    in_model: bool = False  # the simulator was a plant model

    def __fspath__(self) -> str:
        return str(self.path)


def collect(
    policy: Policy | str | os.PathLike[str],
    *,
    env: EnvSource,
    steps: int,
    out: str | os.PathLike[str],
    noise: float = CollectSettings.noise,
    seed: int = CollectSettings.seed,
    max_episode_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    skill: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Collection:
    """Record `steps` steps of a policy (a file, a run folder, or "random") in an environment.

    `out` becomes a Minari dataset, or one file if it ends in .hdf5, .h5, .npz or .parquet. The
    other arguments are the flags of `offbeat collect`. Whatever stops it, finished episodes stay.
    """
    settings = CollectSettings.pick(locals())
    path = as_path(out, "--out")
    actor = (
        None if policy == RANDOM else policy if isinstance(policy, Policy) else load_policy(policy)
    )
    if actor:
        actor = with_skill(actor, settings.skill)
    elif settings.skill is not None:
        raise InputError("--skill does nothing to random actions. Leave it out.")
    env = with_kwargs(env, settings.env_kwargs)
    with opened(env, settings.max_episode_steps) as made, stop_requests() as stop:
        simulator = Simulator(made)
        act = _behaviour(actor, simulator.info, settings)
        actor = actor and with_own_state(actor, settings.seed, simulator.info)
        name = actor.provenance.get("algorithm", "policy") if actor else RANDOM
        facts = {"algorithm_name": name, "noise": settings.noise, "env_id": simulator.info.id}
        with (
            streaming_to(path, overwrite) as (folder, kept_at),
            ProgressBar("collect", "steps", 0, settings.steps, progress) as reporter,
        ):
            model, returns = simulator.info.model, []
            writer = MinariWriter(folder, made, facts, model.logs if model else None)
            try:
                for episode in _episodes(simulator, actor, act, settings, stop):
                    writer.add(episode)
                    returns.append(float(episode.rewards.sum()))
                    reporter.update(writer.steps)
            except EnvironmentFailure as error:
                raise EnvironmentFailure(f"{error}. {_kept(writer, kept_at)}") from error.__cause__
            if writer.steps < settings.steps:
                raise Interrupted(_kept(writer, kept_at))
    whole = returns if simulator.ended else returns[:-1] or returns
    return Collection(
        path, writer.episodes, writer.steps, float(np.mean(whole)), simulator.info.is_model
    )


def _kept(writer: MinariWriter, path: Path) -> str:
    if not writer.episodes:
        return "No episode had finished, so nothing was written."
    return f"{path} holds what had finished: {count(writer.episodes, 'episode')}."


def _episodes(
    simulator: Simulator,
    policy: Policy | None,
    act: Callable[[Any, Any], np.ndarray],
    settings: CollectSettings,
    stop: threading.Event,
) -> Iterator[Episode]:
    def unless_stopped(observation: Any) -> np.ndarray:
        if stop.is_set():
            raise Interrupted
        return act(acting, observation)

    done = number = 0
    while done < settings.steps:
        most = min(LONGEST_EPISODE, settings.steps - done)
        acting = policy and for_episode(policy, number)
        try:
            episode = simulator.play(unless_stopped, episode_seed(settings.seed, number), most)
            if policy:
                observe_episode(policy, episode)
        except Interrupted:
            return
        except InputError as error:
            raise EnvironmentFailure(
                f"the environment failed at step {done + simulator.steps:,}: {error}"
            ) from error.__cause__
        yield episode
        done, number = done + simulator.steps, number + 1


def _behaviour(
    policy: Policy | None, env: EnvInfo, settings: CollectSettings
) -> Callable[[Any, Any], np.ndarray]:
    """A function from the episode's policy and an observation to the action to take."""
    noise, rng = settings.noise, np.random.default_rng(settings.seed)
    space = policy.action_space if policy else env.action_space
    if policy:
        check_can_act(policy, env)
        for warning in env.bounds_warning(space):
            logger.warning(warning)
    elif noise:
        raise InputError("--noise does nothing to actions that are random already. Leave it out.")
    elif isinstance(space, Box) and not space.bounded:
        raise InputError(
            f"the actions of {env.name} are unbounded, so none can be drawn uniformly: {space}. "
            "Give its action space finite bounds."
        )
    if any(column_choices(space)) and noise > 1:
        raise InputError(f"for discrete actions --noise is a chance. Give 0 to 1, not {noise:g}.")
    transform = action_transform(space)
    spec = transform.spec

    def noisy(unit: np.ndarray) -> np.ndarray:
        unit, size = unit.astype(float), spec.continuous
        unit[:size] += noise * rng.standard_normal(size)
        if spec.heads:
            drawn = spec.uniform(rng, 1)[0, size:]
            unit[size:] = np.where(rng.random(len(drawn)) < noise, drawn, unit[size:])
        return unit

    def act(policy: Policy | None, observation: Any) -> np.ndarray:
        if policy and not noise:
            return policy(observation)
        if policy is None:
            return transform.to_env(spec.uniform(rng, 1)[0])
        params, last = params_of(policy), last_applied(policy)
        action = transform.to_env(
            noisy(transform.to_network(space.flatten(policy(observation), "the action")))
        )
        if params.rate_limit:
            action = params.rate_limit(action, last)
        policy.applied(action.reshape(space.shape))
        return action

    return act
