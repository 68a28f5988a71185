"""What PEARL and Kant share: the context encoder, the three losses, and the shape of an epoch.

The method is Rakelly, Zhou, Quillen, Finn and Levine's (2019; arXiv 1903.08254).
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Scalar

from offbeat.base.settings import fixed, setting
from offbeat.learner import optimizers
from offbeat.learner.algorithm import Spec, ValueAlgorithm, q_metrics
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.encoder import ContextEncoder, kl_from_prior
from offbeat.nn.mlp import MLP, check_export
from offbeat.policy.adaptive import META_TEST_EPISODES
from offbeat.policy.encoder import Encoder
from offbeat.policy.params import Actor
from offbeat.replay.multitask import TaskBatch

Networks = dict[str, Any]
Terms = dict[str, Array]
# Where the simulator has no time limit, the counts of steps assume episodes of this length.
USUAL_EPISODE = 200
_STAGES = "num_steps_prior", "num_steps_posterior", "num_extra_rl_steps_posterior"


class ControllerOutputs(NamedTuple):
    q: Float[Array, "critics batch"]  # of the batch's actions; reaches the critics and the encoder
    # The rest reaches the actor alone.
    expected_q: Float[Array, "batch"]  # the lower critic's, under the policy
    entropies: Float[Array, "batch"]
    penalty: Scalar


@dataclass(frozen=True, kw_only=True)
class MetaAlgorithm(ValueAlgorithm):
    """An algorithm that learns on a family of tasks, to adapt to new ones."""

    _regime = "meta"
    learns_from = "simulator"
    _usual_steps = 150_000
    _actor_architecture: ClassVar[tuple[str, ...]] = (
        *("hidden", "latent_dim", "encoder_hidden_sizes", "use_information_bottleneck"),
        *("use_next_obs_in_context", "is_encoder_recurrent", "reward_normalization"),
    )
    # The names in Kant's reference of settings that other algorithms have too.
    _aliases: ClassVar[Mapping[str, str]] = {
        "controller_lr": "actor_lr",
        "qf_lr": "critic_lr",
        "vf_lr": "value_lr",
        "soft_target_tau": "tau",
        "tasks_adapt_reward_scale": "reward_scale",
        "optimizer_class": "optimizer",
        "replay_buffer_size": "replay_size",
        "max_path_length": "max_episode_steps",
        "num_eval_trajs": "eval_episodes",
    }
    _steadying_advice = "--layer-norm, a lower --reward-scale or a lower --critic-lr"
    # A subclass may replace these with subclasses of MLP. The first reads each row of a context.
    encoder_class: ClassVar[type[MLP] | None] = None
    controller_class: ClassVar[type[MLP] | None] = None

    batch_size: int = setting(
        32, "The number of transitions of each task in an update.", at_least=1, at_most=65_536
    )
    discount: float | None = setting(  # type: ignore[assignment]
        None,
        "The discount factor γ. By default its horizon 1 / (1 - γ) is half an episode, from 10 to "
        "25 steps.",
        at_least=0,
        at_most=1,
    )
    tau: float = ValueAlgorithm.default("tau", 0.05)
    reward_scale: float = ValueAlgorithm.default("reward_scale", 5.0)
    alpha: float = setting(0.5, "The entropy temperature α at the start.", at_least=0)
    alpha_decay: float = setting(
        0.05,
        "α falls exponentially, to this share of its first value at the end of the run. The "
        "deployed policy acts without noise, so training should end with little.",
        above=0,
        at_most=1,
    )
    lr_schedule: Literal["cosine", "constant"] = setting(
        "cosine", "The schedule of every learning rate. cosine decays them to zero over the run."
    )
    actor_lr: float = setting(1e-3, "The controller's learning rate.", above=0)
    value_lr: float = setting(1e-3, "The value network's learning rate.", above=0)
    context_lr: float = setting(
        1e-3, "The learning rate of the context encoder and of the reward decoder.", above=0
    )
    optimizer: str = setting(
        "adam", "Any of Optax's optimisers with its settings, such as 'adamw weight_decay=0.01'."
    )
    policy_mean_reg_coeff: float = setting(
        1e-3,
        "The weight of the penalty on the squares of the controller's means or logits.",
        at_least=0,
    )

    latent_dim: int = setting(
        5, "The size of the latent task variable z.", at_least=1, at_most=4096
    )
    encoder_hidden_sizes: tuple[int, ...] | None = setting(
        None,
        "The widths of the context encoder's hidden layers. By default they are --hidden.",
        at_least=1,
        at_most=65_536,
    )
    use_information_bottleneck: bool = setting(
        True,
        "Infer a Gaussian posterior over z. Without it, z is the mean of the encoder's outputs.",
    )
    kl_lambda: float = setting(
        0.1, "The weight of the KL divergence of the posterior from the prior.", at_least=0
    )
    use_next_obs_in_context: bool = setting(
        False,
        "Show the encoder each step's next observation. Tasks that differ in their dynamics need "
        "this.",
    )
    is_encoder_recurrent: bool = setting(False, "Read the context in order, with a GRU.")
    reward_prediction_weight: float = setting(
        300.0,
        "The weight of the auxiliary loss for predicting rewards from z. 0 turns it off.",
        at_least=0,
    )
    embedding_batch_size: int = setting(
        32,
        "The number of context transitions for each task in an update.",
        at_least=1,
        at_most=65_536,
    )
    meta_batch_size: int = setting(
        16, "The number of tasks in each update.", at_least=1, at_most=4096
    )

    num_train_tasks: int = setting(
        100, "The number of meta-training tasks.", at_least=1, at_most=100_000
    )
    num_test_tasks: int = setting(
        20, "The number of held-out tasks in each evaluation.", at_least=1, at_most=100_000
    )
    num_initial_steps: int | None = setting(
        None,
        "The number of random steps on each task before the first update. By default it is one "
        "episode, or 200 steps if there is no time limit.",
        at_least=1,
    )
    num_tasks_sample: int = setting(
        10, "The number of tasks that each epoch collects on.", at_least=1, at_most=100_000
    )
    num_steps_prior: int | None = setting(
        None,
        "The number of steps on each of those tasks with z drawn from the prior. By default it is "
        "one episode.",
        at_least=1,
    )
    num_steps_posterior: int | None = setting(
        None,
        "The number of steps after those with z drawn from the posterior. By default it is one "
        "episode.",
        at_least=0,
    )
    num_extra_rl_steps_posterior: int | None = setting(
        None,
        "The number of further steps from the posterior, which the encoder does not see. By "
        "default it is one episode.",
        at_least=0,
    )
    update_post_train: int = setting(
        1,
        "While collecting, the posterior is inferred anew once in this many episodes.",
        at_least=1,
    )
    num_steps_per_epoch: int | None = setting(
        None,
        "The number of updates in each phase of an epoch. By default there is one for every four "
        "steps that it collects.",
        at_least=1,
        at_most=1_000_000,
    )

    # Each task's transitions are drawn uniformly, one decision at a time.
    n_step: int = fixed(1)
    prioritized_replay: bool = fixed(False)
    priority_alpha: float = fixed(0.0)
    priority_beta: float = fixed(0.0)
    priority_epsilon: float = fixed(0.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "optimizer", optimizers.as_text(self.optimizer))
        super().__post_init__()
        optimizers.check_optimizer(self.optimizer)
        self.require(self.use_information_bottleneck, "--use-information-bottleneck", "kl_lambda")

    def _resolved(self, spec: Spec) -> Self:
        counts: dict[str, Any] = {}
        for name in "num_initial_steps", *_STAGES:
            given = getattr(self, name)
            counts[name] = (spec.time_limit or USUAL_EPISODE) if given is None else given
        collected = self.num_tasks_sample * sum(counts[name] for name in _STAGES)
        counts["num_steps_per_epoch"] = self.num_steps_per_epoch or min(-(-collected // 4), 10**6)
        if self.discount is None:
            # A gait needs the longer horizon, and a short one is quicker to learn.
            counts["discount"] = 1 - 1 / min(max((spec.time_limit or USUAL_EPISODE) / 2, 10), 25)
        return dataclasses.replace(super()._resolved(spec), **counts)

    @classmethod
    def _migrated(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        if "alpha_decay" in stored:
            return super()._migrated(stored)
        former = {"alpha_decay": 1.0, "lr_schedule": "constant"}
        steps = {"steps": MetaAlgorithm._usual_steps} if stored.get("steps") is None else {}
        return super()._migrated({**former, **stored, **steps})

    @abstractmethod
    def init_controller(self, key: PRNGKeyArray, inputs: int, spec: Spec) -> Networks:
        """The actor and the critics, for `inputs` that end in the latent task variable."""

    @abstractmethod
    def controller_outputs(
        self,
        networks: Networks,
        inputs: Float[Array, "batch inputs"],
        actions: Float[Array, "batch action"],
        key: PRNGKeyArray,
    ) -> ControllerOutputs: ...

    @property
    def _usual_episodes(self) -> int:
        return META_TEST_EPISODES

    @property
    def skills(self) -> int:
        """How many skills the controller picks among; 0 if it gives the motor action itself."""
        return 0

    @property
    def steps_per_action(self) -> int:
        return 1

    def context_width(self, spec: Spec) -> int:
        observations = spec.observation_size * (1 + self.use_next_obs_in_context)
        return observations + spec.action_size + 1 + self.skills

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        controller_key, value_key, encoder_key, decoder_key = jax.random.split(key, 4)
        inputs, hidden = spec.observation_size + self.latent_dim, self.widths(spec)
        networks = self.init_controller(controller_key, inputs, spec)
        networks["value"] = spec.mlp(value_key, (inputs, *hidden, 1), self.layer_norm)
        networks["encoder"] = ContextEncoder.init(
            encoder_key,
            self.context_width(spec),
            self.encoder_hidden_sizes or hidden,
            self.latent_dim,
            self.use_information_bottleneck,
            self.is_encoder_recurrent,
            spec.mlp,
            self.encoder_class.init if self.encoder_class else None,
        )
        if self.reward_prediction_weight:
            step = inputs + (self.skills or spec.action_size) + spec.observation_size
            networks["decoder"] = spec.mlp(decoder_key, (step, *hidden, 1))
        own = {name: self._optimizer(name) for name in networks}
        return State.init(networks, spec.steps, targets=["value"], optimizers=own)

    def _controller_network(self, key: PRNGKeyArray, sizes: tuple[int, ...], spec: Spec) -> MLP:
        return (
            self.controller_class.init(key, sizes)
            if self.controller_class
            else spec.mlp(key, sizes)
        )

    def policy(self, state: State) -> Actor:
        if self.controller_class:
            check_export(state.networks["actor"].net)
        return super().policy(state)

    def encoder(self, state: State) -> Encoder:
        """The encoder to deploy."""
        if self.encoder_class:
            check_export(state.networks["encoder"].net)
        return state.networks["encoder"].export()

    def update(self, state: State, batch: Any, key: PRNGKeyArray) -> tuple[State, Metrics]:
        def total(networks: Networks) -> tuple[Scalar, Terms]:
            losses, metrics = self.losses(networks, state.targets["value"], batch, key)
            return jnp.stack(list(losses.values())).sum(), losses | metrics

        gradients, metrics = jax.grad(total, has_aux=True)(state.networks)
        return self.descend(state, gradients, batch.progress).follow("value", self.tau), metrics

    def losses(
        self, networks: Networks, target_value: MLP, batch: TaskBatch, key: PRNGKeyArray
    ) -> tuple[Terms, Terms]:
        """The losses, each reaching only the networks that it should train; and other metrics."""
        latent_key, action_key = jax.random.split(key)
        latents, losses, metrics = self.infer(
            networks["encoder"], batch.context, batch.present, latent_key
        )
        steps = batch.transitions
        inputs = with_latents(steps.observations, latents)
        next_values = target_value(with_latents(steps.next_observations, latents))[:, 0]
        targets = stop_gradient(steps.rewards + steps.discounts * next_values)
        outputs = self.controller_outputs(networks, inputs, steps.actions, action_key)
        alpha = self.alpha * self.alpha_decay**batch.progress
        soft_values = outputs.expected_q + alpha * outputs.entropies
        values = networks["value"](stop_gradient(inputs))[:, 0]
        losses |= {
            "critic_loss": jnp.square(outputs.q - targets[None]).mean(axis=1).sum(),
            "value_loss": jnp.square(values - stop_gradient(soft_values)).mean(),
            "actor_loss": outputs.penalty - soft_values.mean(),
        }
        if self.reward_prediction_weight:
            step = jnp.concatenate([inputs, steps.actions, steps.next_observations], axis=1)
            error = jnp.square(
                networks["decoder"](step)[:, 0] - steps.extras["standard_rewards"]
            ).mean()
            losses["reward_prediction_loss"] = self.reward_prediction_weight * error
        return losses, metrics | q_metrics(outputs.q, targets) | {
            "entropy": outputs.entropies.mean()
        }

    def infer(
        self,
        encoder: ContextEncoder,
        context: Float[Array, "tasks rows width"],
        present: Bool[Array, "tasks rows"],
        key: PRNGKeyArray,
    ) -> tuple[Float[Array, "tasks latent"], Terms, Terms]:
        """One latent variable for each task, any bottleneck loss, and metrics."""
        belief = encoder(context, present)
        if not self.use_information_bottleneck:
            return belief.mean, {}, {}
        latents = belief.draw(jax.random.normal(key, belief.mean.shape))
        losses = {"kl_loss": self.kl_lambda * kl_from_prior(belief).sum()}
        return latents, losses, {"code_variance": belief.variance.mean()}

    def descend(self, state: State, gradients: Networks, progress: Scalar | float = 0.0) -> State:
        for name, gradient in gradients.items():
            state = state.optimize(name, gradient, self._optimizer(name), self._lr_share(progress))
        return state

    def _lr_share(self, progress: Scalar | float) -> Scalar | float:
        """What is left of each learning rate."""
        return 0.5 * (1 + jnp.cos(jnp.pi * progress)) if self.lr_schedule == "cosine" else 1.0

    def _optimizer(self, network: str) -> optax.GradientTransformation:
        rates = {"actor": self.actor_lr, "critics": self.critic_lr, "value": self.value_lr}
        return optimizers.make_optimizer(self.optimizer, rates.get(network, self.context_lr))


def with_latents(
    observations: Float[Array, "batch inputs"], latents: Float[Array, "tasks latent"]
) -> Float[Array, "batch inputs_and_latent"]:
    """Rows that lie task after task, each followed by its task's latent variable."""
    repeated = jnp.repeat(latents, len(observations) // len(latents), axis=0)
    return jnp.concatenate([observations, repeated], axis=1)
