"""What an environment says about itself: the spaces and the time limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from offbeat.base.errors import InputError, about, listing
from offbeat.base.names import name_key
from offbeat.envs.gym_spaces import from_gym
from offbeat.envs.make import MODEL_ID, EnvSource, opened
from offbeat.spaces import kinds
from offbeat.spaces.kinds import Box, Discrete, Space

if TYPE_CHECKING:
    from offbeat.data.episodes import Episodes

Names = Sequence[str] | None
_GYMNASIUMS_OWN = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
)


@dataclass(frozen=True)
class ModelInfo:
    """What a plant model's environment knows beyond Gymnasium's spaces."""

    logs: "Episodes"  # that it was fitted to
    reading: Mapping[str, Any]  # the `files` and `options` that those were read from and with
    history: int  # the earlier steps that its next one depends on
    response_time: int  # the steps in which an action has most of its effect
    time_limit: int
    warnings: list[str]


@dataclass(frozen=True)
class EnvInfo:
    id: str | None
    observation_space: Space
    action_space: Box | Discrete
    time_limit: int | None
    # A limit that the user set in its place. Logs with longer episodes cannot have had it.
    limit_override: int | None = None
    model: ModelInfo | None = None  # for a plant model, unless a wrapper has changed its spaces
    in_jax: bool = False  # it has a form in JAX, and no wrapper that this would leave out

    @property
    def is_model(self) -> bool:
        return self.id == MODEL_ID

    @property
    def formulas(self) -> set[str]:
        """The computed observations that it gives."""
        return set(self.model.logs.origin.formulas if self.model else ())

    @property
    def name(self) -> str:
        return "the plant model" if self.is_model else self.id or "the environment"

    @classmethod
    def of(cls, env: gym.Env) -> "EnvInfo":
        env_id = env.spec.id if env.spec else None
        with about(env_id or "the environment"):
            observations = from_gym(env.observation_space, bounds=False)
            actions = kinds.as_actions(from_gym(env.action_space, bounds=True))
        inner, limits = env.unwrapped, _time_limits(env)
        if model := getattr(inner, "model_info", None) if env_id == MODEL_ID else None:
            limits.append(model.time_limit)
            # Gymnasium's spaces cannot hold choices such as 0, 50 and 100.
            actions = model.logs.action_space if env.action_space is inner.action_space else actions
            if (
                env.observation_space is inner.observation_space
                and actions is model.logs.action_space
            ):
                observations = model.logs.observation_space
            else:
                model = None
        limit, in_jax = min(limits, default=None), _is_in_jax(env)
        return cls(env_id, observations, actions, limit, model=model, in_jax=in_jax)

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

    def check_columns(
        self, observations: Names, actions: Names, labels: Mapping[str, Any], owner: str
    ) -> None:
        """Refuse named columns that would be taken for others, and labels that are unknown."""
        logs, structure = self.model and self.model.logs, self.action_space.structure
        keys = [str(key) for key, _ in structure.parts] if structure else None
        for what, theirs, ours in (
            ("observations", observations, logs and logs.observation_names),
            ("actions", actions, logs.action_names if logs else keys),
        ):
            found, wanted = ([*map(name_key, names or ())] for names in (theirs, ours))
            if found and wanted and found != wanted and (logs or set(found) == set(wanted)):
                raise InputError(
                    f"the {what} of {owner} are {listing(map(repr, theirs or ()), 30)}, and those "
                    f"of {self.name} are {listing(map(repr, ours or ()), 30)}. Give --{what} the "
                    "same, in that order."
                )
        known = logs.labels if logs else {}
        if labelled := [name for name in labels if tuple(labels[name]) != known.get(name)]:
            raise InputError(
                f"{owner} has labels in {listing(map(repr, labelled))}, and nothing says which "
                f"numbers of {self.name} they stand for. Log those numbers, or leave --env out."
            )

    def check_policy(self, observations: Space, actions: Box | Discrete, owner: str) -> None:
        """Refuse a policy that could not act here."""
        self.check_fit(observations, actions, owner)
        ours = self.action_space
        fits = (
            kinds.covers(ours, actions)
            if isinstance(actions, Discrete)
            else kinds.knows_values(ours, actions)
        )
        if actions.structure:  # then it gives dicts or tuples
            fits &= kinds.same_layout(actions.structure, ours.structure or ours)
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


def _is_in_jax(env: gym.Env) -> bool:
    while type(env) in _GYMNASIUMS_OWN:
        env = env.env  # type: ignore[attr-defined]
    return type(env).__module__.startswith("offbeat.") and getattr(env, "in_jax", False)


def _time_limits(env: gym.Env) -> list[int]:
    # A factory's environment has no spec, but may still be wrapped in a TimeLimit.
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return limits
