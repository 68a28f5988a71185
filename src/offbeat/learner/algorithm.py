"""What an algorithm is: frozen hyperparameters with `init`, `update` and `policy`."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Real, Scalar

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, flag, setting
from offbeat.learner.metrics import TD_ERRORS, Metrics
from offbeat.learner.state import State
from offbeat.policy.actor import Actor
from offbeat.policy.chooser import DiscreteActor
from offbeat.policy.reward import RewardNetwork
from offbeat.replay.buffer import Batch
from offbeat.spaces.heads import Heads
from offbeat.spaces.kinds import Box, Discrete


@dataclass(frozen=True)
class Spec:
    """The size of a problem."""

    observation_size: int
    action_size: int
    steps: int  # updates planned
    warm: bool = False  # the actor starts from saved weights
    warm_critics: bool = False  # and so do the critics
    heads: Heads | None = None  # for discrete actions
    env_steps: int = 0  # steps planned in a simulator
    fine_tuning: bool = False  # those steps carry on from saved weights, on the same task
    offline_steps: int = 0  # the updates that come before those
    # The length of each observation column's one-hot vector; 0 for a continuous column.
    columns: tuple[int, ...] = ()
    time_limit: int | None = None  # the simulator's

    def sizes(self) -> "Spec":
        """Only what the first weights depend on, so that runs of any length share one program."""
        return Spec(
            self.observation_size, self.action_size, 1, heads=self.heads, columns=self.columns
        )


@dataclass(frozen=True, kw_only=True)
class Algorithm(Settings, ABC):
    """An algorithm is pure: it knows no file, environment or logger."""

    name: ClassVar[str]
    # The actions that it learns, and whether it needs logs, a simulator, or either of them.
    continuous: ClassVar[bool] = True
    discrete: ClassVar[bool] = False
    learns_from: ClassVar[Literal["logs", "simulator", "either"]] = "logs"
    # It sets demonstrations against its own steps: they are the first half of each batch.
    imitates: ClassVar[bool] = False
    # What its policy is given beside the observation: a skill to follow, or a code for the task.
    given: ClassVar[Literal["skill", "task"] | None] = None
    picks_skills: ClassVar[bool] = False
    # Its batches are rollouts in a plant model that is fitted to the logs.
    model_based: ClassVar[bool] = False
    usual_steps: ClassVar[int] = 50_000
    # Other algorithms whose critics it can carry on from.
    kin: ClassVar[tuple[str, ...]] = ()
    # The settings that decide the networks' shapes, which saved weights must share.
    actor_architecture: ClassVar[tuple[str, ...]] = ("hidden",)
    critic_architecture: ClassVar[tuple[str, ...]] = ()
    # Settings that only give a network its first value, each with that network's name.
    first_values: ClassVar[Mapping[str, str]] = {}
    # What to try when training diverges.
    steadying_advice: ClassVar[str] = "a lower --actor-lr"

    hidden: tuple[int, ...] | None = setting(
        None,
        "Widths of the hidden layers. By default they follow the number of inputs.",
        at_least=1,
        at_most=65_536,
    )
    batch_size: int = setting(256, "Transitions in each update.", at_least=1, at_most=1_048_576)
    normalize_observations: bool = setting(
        True,
        "Standardise each observation column by its mean and standard deviation in the logs, "
        "or else in the warm-up.",
    )
    observation_epsilon: float = setting(
        0.0, "Added to each standard deviation before dividing by it.", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(self.normalize_observations, "--normalize-observations", "observation_epsilon")

    @abstractmethod
    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        """The state before the first update."""

    @abstractmethod
    def update(self, state: State, batch: Batch, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """One update. The caller advances `state.step`."""

    def policy(self, state: State) -> Any:
        """The actor to deploy: an `Actor`, a `DiscreteActor` or an `IncrementalActor`."""
        return state.networks[deciding_network(state.networks)].export()

    def reward(self, state: State) -> RewardNetwork | None:
        """The reward that it has learned, if it learns one."""
        return None

    @property
    def needs_rewards(self) -> bool:
        return False

    @property
    def usual_episodes(self) -> int:
        """Of an evaluation."""
        return 10

    @property
    def batch_rows(self) -> int:
        """The rows that `update` is given."""
        return self.batch_size

    def explore(
        self,
        actor: Actor | DiscreteActor,
        inputs: Float[np.ndarray, "envs inputs"],
        step: int,
        rng: np.random.Generator,
    ) -> Real[np.ndarray, "envs action"]:
        """The actions to try after `step` steps in the environment."""
        return actor.sample(inputs, rng)

    def actions_for(self, space: Box | Discrete) -> Box | Discrete:
        """The actions to choose among, on a plant that takes `space`."""
        return space

    def adopt(self, weights: dict[str, np.ndarray], action_size: int) -> dict[str, np.ndarray]:
        """Another algorithm's saved weights for continuous actions, in the form of this one's."""
        return weights

    def resolved(self, spec: Spec) -> Self:
        """A copy in which the settings that follow the problem have their values."""
        return dataclasses.replace(self, hidden=self.widths(spec))

    def only_continuous(self, spec: Spec, *names: str) -> None:
        """Refuse settings that would do nothing because the actions are discrete."""
        if spec.heads and (idle := self.changed(*names)):
            raise InputError(f"{flag(idle[0])} does nothing with discrete actions. Leave it out.")

    def cautions(self, spec: Spec) -> list[str]:
        """Warnings about settings that do not suit this problem."""
        return []

    def widths(self, spec: Spec) -> tuple[int, ...]:
        inputs = spec.observation_size + spec.action_size
        return self.hidden or (64 if inputs <= 8 else 128 if inputs <= 32 else 256,) * 2

    def choose_steps(
        self,
        lengths: Int[np.ndarray, "episodes"],
        returns: Float[np.ndarray, "episodes"] | None,
        seed: int,
    ) -> Bool[np.ndarray, "steps"] | None:
        """The logged steps to learn from, or None for all."""
        return None


def deciding_network(names: Collection[str]) -> str:
    """The network that the policy is made of: the actor, or else the critics themselves."""
    return "actor" if "actor" in names else "critics"


@dataclass(frozen=True, kw_only=True)
class ActorAlgorithm(Algorithm):
    """An algorithm that trains a network of its own to act."""

    actor_lr: float = setting(1e-3, "The actor's learning rate.", above=0)
    actor_schedule: Literal["cosine", "constant"] = setting(
        "cosine", "Whether the actor's rate falls to zero over the run."
    )

    def step_actor(self, state: State, gradient: Any, clip: float | None = None) -> State:
        """Move the actor at its scheduled rate."""
        return state.descend("actor", gradient, self.scheduled(self.actor_lr, state), clip)

    def scheduled(self, rate: float, state: State) -> float | Scalar:
        if self.actor_schedule == "cosine":
            return state.falling(rate)
        return rate


@dataclass(frozen=True, kw_only=True)
class ValueAlgorithm(Algorithm):
    """An algorithm that learns action values from rewards."""

    critic_architecture: ClassVar[tuple[str, ...]] = ("layer_norm",)

    discount: float = setting(0.99, "How much the next step counts.", at_least=0, at_most=1)
    tau: float = setting(0.005, "How fast target networks follow.", above=0, at_most=1)
    critic_lr: float = setting(1e-3, "The critics' learning rate.", above=0)
    layer_norm: bool = setting(False, "Layer norm in the critics and any value network.")
    reward_normalization: Literal["std", "return-range", "none"] = setting(
        "std",
        "std divides rewards by their spread. return-range multiplies them by the episode "
        "length over (best return - worst return).",
    )
    reward_scale: float = setting(1.0, "Multiplies rewards after that.", above=0)
    reward_offset: float = setting(0.0, "Added to rewards last.")
    n_step: int = setting(1, "Steps of real reward in each target.", at_least=1, at_most=100)
    prioritized_replay: bool = setting(False, "Draw transitions with large TD errors more often.")
    priority_alpha: float = setting(
        0.6, "The exponent that turns a TD error into a priority.", at_least=0, at_most=1
    )
    priority_beta: float = setting(
        0.4, "How fully importance weights undo the priorities' bias.", at_least=0, at_most=1
    )
    priority_epsilon: float = setting(1e-6, "Added to each TD error.", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(
            self.prioritized_replay,
            "--prioritized-replay",
            *("priority_alpha", "priority_beta", "priority_epsilon"),
        )

    @property
    def needs_rewards(self) -> bool:
        return not self.imitates

    @property
    def needs_returns(self) -> bool:
        """Whether batches must carry the logged returns."""
        return False

    def value_advice(self, too_high: bool) -> str:
        """What to try when Q-values leave the range that the rewards allow."""
        return self.steadying_advice


def squared_td_errors(
    q: Float[Array, "critics batch"], targets: Float[Array, "batch"], batch: Batch
) -> Float[Array, "critics"]:
    """Each critic's mean squared error, with the batch's importance weights."""
    return (batch.weights[None] * jnp.square(q - targets[None])).mean(axis=1)


def q_metrics(
    q: Float[Array, "critics batch"], targets: Float[Array, "*critics batch"]
) -> dict[str, Array]:
    errors = jnp.abs(q - jnp.atleast_2d(targets)).mean(axis=0)
    return {
        "mean_q": q.mean(),
        "min_q": q.min(),
        "max_q": q.max(),
        "mean_td_error": errors.mean(),
        TD_ERRORS: errors,
    }
