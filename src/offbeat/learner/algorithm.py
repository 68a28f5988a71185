"""What an algorithm is: frozen hyperparameters with `init`, `update` and `policy`."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Real, Scalar

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, flag, setting
from offbeat.learner.metrics import TD_ERRORS, Metrics
from offbeat.learner.state import State
from offbeat.nn.critics import Critics, q_values
from offbeat.nn.mlp import MLP, NetworkFactory
from offbeat.policy.params import Actor
from offbeat.policy.reward import RewardNetwork
from offbeat.replay.buffer import Sampling
from offbeat.replay.transition import Transition
from offbeat.spaces.actions import ActionSpec, Heads
from offbeat.spaces.kinds import Box, Discrete


@dataclass(frozen=True)
class Spec:
    """What an algorithm is told about its problem and its run."""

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
    mlp: NetworkFactory = MLP.init
    limits: int = 0  # the number of safety limits

    @property
    def actions(self) -> ActionSpec:
        return ActionSpec(self.action_size - len(self.heads or ()), self.heads)

    def sizes(self) -> "Spec":
        """Only what the first weights depend on, so that runs of any length share one program."""
        sizes = self.observation_size, self.action_size, 1
        return Spec(
            *sizes, heads=self.heads, columns=self.columns, mlp=self.mlp, limits=self.limits
        )


@dataclass(frozen=True, kw_only=True)
class Algorithm(Settings, ABC):
    """An algorithm is pure: it knows no file, environment or logger."""

    name: ClassVar[str]
    # The actions that it learns, and whether it needs logs, a simulator, or either of them.
    continuous: ClassVar[bool] = True
    discrete: ClassVar[bool] = False
    mixed: ClassVar[bool] = False  # both kinds together
    learns_from: ClassVar[Literal["logs", "simulator", "either"]] = "logs"

    # Members with an underscore are for the trainer and the built-in algorithms, and may change.
    # The module of `training.regimes` that trains it. By default `learns_from` decides.
    _regime: ClassVar[str | None] = None
    _usual_steps: ClassVar[int] = 50_000
    # Other algorithms whose critics it can carry on from.
    _kin: ClassVar[tuple[str, ...]] = ()
    # The settings that decide the networks' shapes, which saved weights must share.
    _actor_architecture: ClassVar[tuple[str, ...]] = ("hidden",)
    _critic_architecture: ClassVar[tuple[str, ...]] = ()
    # Settings that only give a network its first value, each with that network's name.
    _first_values: ClassVar[Mapping[str, str]] = {}
    # Settings about how a run begins, which a run that fine-tunes it does not take over.
    _start_settings: ClassVar[tuple[str, ...]] = ()
    # Other names of its settings, as flags and config keys.
    _aliases: ClassVar[Mapping[str, str]] = {}
    # What to try when training diverges.
    _steadying_advice: ClassVar[str] = "a lower --actor-lr"

    hidden: tuple[int, ...] | None = setting(
        None,
        "The widths of the hidden layers. By default there are two: of 64 for up to 8 inputs "
        "(observations and actions), of 128 for up to 32, and else of 256.",
        at_least=1,
        at_most=65_536,
    )
    batch_size: int = setting(
        256,
        "The batch size: the number of transitions in each update.",
        at_least=1,
        at_most=1_048_576,
    )
    normalize_observations: bool = setting(
        True,
        "Standardise each observation column by its mean and standard deviation in the dataset, "
        "or else in the warm-up.",
    )
    observation_epsilon: float = setting(
        0.0, "This is added to each standard deviation before dividing by it.", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(self.normalize_observations, "--normalize-observations", "observation_epsilon")

    @abstractmethod
    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        """The state before the first update."""

    @abstractmethod
    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """One update. The caller advances `state.step`."""

    def policy(self, state: State) -> Actor:
        """The actor to deploy."""
        return state.networks[deciding_network(state.networks)].export()

    def _reward(self, state: State) -> RewardNetwork | None:
        """The reward that it has learned, if it learns one."""
        return None

    @property
    def _needs_rewards(self) -> bool:
        return False

    @property
    def _usual_episodes(self) -> int:
        """Of an evaluation."""
        return 10

    @property
    def _sampling(self) -> Sampling:
        """The batches that `update` is given."""
        return Sampling(self.batch_size)

    def explore(
        self,
        actor: Actor,
        inputs: Float[np.ndarray, "envs inputs"],
        step: int,
        rng: np.random.Generator,
    ) -> Real[np.ndarray, "envs action"]:
        """The actions to try after `step` steps in the environment."""
        return actor.sample(inputs, rng)

    def _explore(
        self,
        state: State,
        inputs: Float[Array, "envs inputs"],
        step: Int[Array, ""],
        key: PRNGKeyArray,
    ) -> Float[Array, "envs action"]:
        """`explore`, inside a compiled program."""
        return state.networks[deciding_network(state.networks)].draw(inputs, key)

    def _actions_for(self, space: Box | Discrete) -> Box | Discrete:
        """The actions to choose among, on a plant that takes `space`."""
        return space

    def _adopt(self, weights: dict[str, np.ndarray], action_size: int) -> dict[str, np.ndarray]:
        """Another algorithm's saved weights for continuous actions, in the form of this one's."""
        return weights

    def _resolved(self, spec: Spec) -> Self:
        """A copy in which the settings that follow the problem have their values."""
        return dataclasses.replace(self, hidden=self.widths(spec))

    @classmethod
    def _migrated(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """A run's config. Each setting that it predates gets the value that the run had."""
        return dict(stored)

    def _only_continuous(self, spec: Spec, *names: str) -> None:
        """Refuse settings that would do nothing because the actions are discrete."""
        if not spec.actions.continuous and (unused := self.changed(*names)):
            raise InputError(f"{flag(unused[0])} does nothing with discrete actions. Leave it out.")

    def _cautions(self, spec: Spec) -> list[str]:
        """Warnings about settings that do not suit this problem."""
        return []

    def widths(self, spec: Spec) -> tuple[int, ...]:
        inputs = spec.observation_size + spec.action_size
        return self.hidden or (64 if inputs <= 8 else 128 if inputs <= 32 else 256,) * 2

    def _choose_steps(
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
        "cosine",
        "The schedule of the actor's learning rate. cosine decays it to zero over the run.",
    )

    def step_actor(self, state: State, gradient: Any, clip: float | None = None) -> State:
        """Move the actor at its scheduled rate."""
        return state.descend("actor", gradient, self.scheduled(self.actor_lr, state), clip)

    def scheduled(self, rate: float, state: State) -> float | Scalar:
        return state.falling(rate) if self.actor_schedule == "cosine" else rate


@dataclass(frozen=True, kw_only=True)
class ValueAlgorithm(Algorithm):
    """An algorithm that learns action values from rewards."""

    _critic_architecture: ClassVar[tuple[str, ...]] = ("layer_norm",)

    discount: float = setting(0.99, "The discount factor γ.", at_least=0, at_most=1)
    tau: float = setting(
        0.005, "The target networks' smoothing coefficient (Polyak averaging).", above=0, at_most=1
    )
    critic_lr: float = setting(1e-3, "The critics' learning rate.", above=0)
    layer_norm: bool = setting(
        False, "Use layer normalisation in the critics and in any value network."
    )
    reward_normalization: Literal["std", "return-range", "none"] = setting(
        "std",
        "How rewards are normalised. std divides them by their standard deviation. return-range "
        "multiplies them by the episode length over (best return - worst return).",
    )
    reward_scale: float = setting(
        1.0, "Rewards are multiplied by this after they are normalised.", above=0
    )
    reward_offset: float = setting(0.0, "This is added to rewards after they are scaled.")
    n_step: int = setting(
        1,
        "The n of n-step returns: how many real rewards go into each TD target.",
        at_least=1,
        at_most=100,
    )
    prioritized_replay: bool = setting(
        False,
        "Use prioritised experience replay, which samples transitions with large TD errors more "
        "often.",
    )
    priority_alpha: float = setting(
        0.6, "The exponent α that turns a TD error into a priority.", at_least=0, at_most=1
    )
    priority_beta: float = setting(
        0.4,
        "The exponent β of the importance weights. 1 fully corrects the priorities' bias.",
        at_least=0,
        at_most=1,
    )
    priority_epsilon: float = setting(
        1e-6, "This is added to each TD error, so that no priority is zero.", above=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(
            self.prioritized_replay,
            "--prioritized-replay",
            *("priority_alpha", "priority_beta", "priority_epsilon"),
        )

    @property
    def _needs_rewards(self) -> bool:
        return True

    @property
    def _sampling(self) -> Sampling:
        return Sampling(
            self.batch_size,
            self.discount,
            self.n_step or 1,
            prioritized=self.prioritized_replay,
            priority_alpha=self.priority_alpha,
            priority_beta=self.priority_beta,
            priority_epsilon=self.priority_epsilon,
        )

    def _usual_updates_per_step(self, env_steps: int) -> float:
        return 1.0

    def _step_critics(
        self, state: State, batch: Transition, targets: Float[Array, "batch"], clip: float | None
    ) -> tuple[State, dict[str, Array]]:
        """Move each critic toward the TD targets."""

        def loss(critics: Critics) -> tuple[Scalar, dict[str, Array]]:
            q = q_values(critics, batch.observations, batch.actions)
            losses = squared_td_errors(q, targets, batch)
            return losses.sum(), {"critic_loss": losses.mean()} | q_metrics(q, targets)

        gradient, metrics = jax.grad(loss, has_aux=True)(state.networks["critics"])
        return state.descend("critics", gradient, self.critic_lr, clip), metrics

    def _value_advice(self, too_high: bool) -> str:
        """What to try when Q-values leave the range that the rewards allow."""
        return self._steadying_advice


def squared_td_errors(
    q: Float[Array, "critics batch"], targets: Float[Array, "batch"], batch: Transition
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
