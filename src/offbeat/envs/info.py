"""What an environment says about itself: the spaces and the time limit."""

from collections.abc import Collection
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError, about, listing
from offbeat.envs.make import EnvSource, opened
from offbeat.spaces import kinds
from offbeat.spaces.kinds import Box, Discrete, Group, Space


@dataclass(frozen=True)
class EnvInfo:
    id: str | None
    observation_space: Space
    action_space: Box | Discrete
    time_limit: int | None
    # A limit that the user set in its place. Logs with longer episodes cannot have had it.
    limit_override: int | None = None

    @property
    def name(self) -> str:
        return self.id or "the environment"

    @classmethod
    def of(cls, env: gym.Env) -> "EnvInfo":
        env_id = env.spec.id if env.spec else None
        with about(env_id or "the environment"):
            observation_space = _convert(env.observation_space, bounds=False)
            action_space = _convert(env.action_space, bounds=True)
            if isinstance(action_space, Group):
                raise InputError("its actions are a dict or tuple. Wrap it to take one array.")
        return cls(env_id, observation_space, action_space, _time_limit(env))

    @classmethod
    def probe(cls, source: EnvSource) -> "EnvInfo":
        with opened(source) as env:
            return cls.of(env)

    def check_fit(self, observations: Space, actions: Space, owner: str) -> None:
        """Refuse the spaces of `owner` ("the data", say) unless their shapes are these."""
        if not kinds.same_layout(observations, self.observation_space):
            raise self._mismatch(owner, "observations", observations, self.observation_space)
        if not kinds.same_layout(actions, self.action_space):
            raise self._mismatch(owner, "actions", actions, self.action_space)

    def refuse_labels(self, labelled: Collection[str], owner: str) -> None:
        if labelled:
            raise InputError(
                f"{owner} has labels in {listing(map(repr, labelled))}, and nothing says which "
                f"numbers of {self.name} they stand for. Log those numbers, or leave --env out."
            )

    def check_policy(self, observations: Space, actions: Box | Discrete, owner: str) -> None:
        """Refuse a policy that could not act here."""
        self.check_fit(observations, actions, owner)
        ours = self.action_space
        if isinstance(ours, Discrete):
            fits = isinstance(actions, Discrete) and kinds.covers(ours, actions)
        else:
            fits = isinstance(actions, Box) or kinds.covers(ours, actions)
        if not fits:
            raise self._mismatch(owner, "actions", actions, ours)

    def bounds_warning(self, actions: Box | Discrete) -> list[str]:
        """A warning if a policy with these bounds can go beyond the environment's."""
        if isinstance(actions, Discrete) or kinds.within(actions, self.action_space):
            return []
        return [
            f"The policy's actions are {actions}, beyond those of {self.name}, "
            f"{self.action_space}. They are sent as they are."
        ]

    def _mismatch(self, owner: str, what: str, theirs: Space, ours: Space) -> InputError:
        return InputError(
            f"{owner} does not fit {self.name}: its {what} are {theirs}, and the environment's "
            f"are {ours}. Check --env."
        )


def _time_limit(env: gym.Env) -> int | None:
    # A factory's environment has no spec, but may still be wrapped in a TimeLimit.
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def _convert(space: gym.Space, bounds: bool) -> Space:
    match space:
        case gym.spaces.Box():
            return kinds.box(space.shape, space.low, space.high) if bounds else Box(space.shape)
        case gym.spaces.Discrete():
            return kinds.discrete(space.n, space.start)
        case gym.spaces.MultiDiscrete():
            return kinds.discrete(space.nvec, space.start)
        case gym.spaces.MultiBinary():
            return kinds.discrete(np.full(space.shape, 2))
        case gym.spaces.Dict():
            return kinds.group({key: _convert(part, bounds) for key, part in space.items()})
        case gym.spaces.Tuple():
            return kinds.group([_convert(part, bounds) for part in space])
    raise InputError(
        f"it has a {type(space).__name__} space. Wrap it so that it uses boxes, discrete values, "
        "or dicts and tuples of them."
    )
