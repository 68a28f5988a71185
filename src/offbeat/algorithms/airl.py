"""Adversarial inverse RL (Fu, Luo and Levine, 2017; arXiv 1710.11248), off-policy.

The off-policy form is Arnob's (2020; arXiv 2005.01138), absorbing states are those of Kostrikov et
al. (2018; arXiv 1809.02925), and empowerment is Qureshi, Boots and Yip's (2018; arXiv 1809.06404).
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms.discriminator import Discriminator, DiscriminatorInputs
from offbeat.algorithms.imitation import Imitation
from offbeat.algorithms.sac import SAC, RelabellingSAC
from offbeat.base.errors import InputError
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec
from offbeat.learner.metrics import Metrics, Occasional, occasionally
from offbeat.learner.state import State
from offbeat.nn.actors import SquashedActor
from offbeat.policy.reward import RewardInputs, RewardNetwork
from offbeat.replay.buffer import Sampling
from offbeat.replay.transition import Transition


@dataclass(frozen=True, kw_only=True)
class AIRL(Imitation, RelabellingSAC):
    """Off-policy AIRL: learn a reward from demonstrations, and SAC on that reward beside it."""

    name = "airl"
    _regime = "imitation"
    _kin = ()  # the others' critics have seen the true reward
    _critic_architecture = (
        *("layer_norm", "reward_inputs", "reward_hidden", "shaping", "shaping_hidden", "absorbing"),
    )
    _steadying_advice = "a higher --gradient-penalty, or a lower --discriminator-lr"

    reward_inputs: RewardInputs = setting(
        "state", "What the learned reward depends on. A reward of the state alone transfers best."
    )
    reward_hidden: tuple[int, ...] | None = setting(
        None,
        "The widths of the reward network's hidden layers. By default there are two, at most 128 "
        "wide.",
        at_least=1,
    )
    shaping: Literal["learned", "empowerment", "none"] = setting(
        "learned",
        "The potential-based shaping term. It takes up what depends on the dynamics, so that the "
        "reward need not.",
    )
    shaping_hidden: tuple[int, ...] | None = setting(
        None,
        "The widths of the shaping network's hidden layers. By default they are the reward "
        "network's.",
        at_least=1,
    )
    empowerment_weight: float = setting(
        0.001,
        "The weight with which the empowerment's error is subtracted from the generator's reward.",
        at_least=0,
    )
    generator_reward: Literal["g", "f", "logit", "softplus"] = setting(
        "g",
        "The reward that SAC learns from: the learned reward g, the shaped reward f, the "
        "discriminator's logit, or -log(1 - D).",
    )
    absorbing: bool = setting(
        True,
        "Learn the reward of an absorbing state, so that the reward's sign does not decide "
        "whether terminating pays.",
    )
    gradient_penalty: float = setting(
        10.0, "The weight of the discriminator's gradient penalty.", at_least=0
    )
    penalty_norm: float = setting(
        1.0, "The norm of the logit's gradient that the penalty aims at.", at_least=0
    )
    log_density_bound: float = setting(
        10.0, "In the discriminator's logit, log π is clipped to ± this.", at_least=0
    )
    discriminator_lr: float = setting(3e-4, "The discriminator's learning rate.", above=0)
    discriminator_delay: int = setting(
        2, "The discriminator is updated once in this many updates.", at_least=1, at_most=1000
    )
    batch_size: int = SAC.default("batch_size", 128)
    initial_alpha: float = SAC.default("initial_alpha", 0.2)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(self.gradient_penalty > 0, "a --gradient-penalty above 0", "penalty_norm")
        if self.absorbing and not 0 < self.discount < 1:
            raise InputError(
                "absorbing states need a --discount above 0 and below 1. Give one, or "
                "--no-absorbing."
            )

    @property
    def _sampling(self) -> Sampling:
        return Sampling(2 * self.batch_size, self.discount)

    def _resolved(self, spec: Spec) -> Self:
        # Checked only now, since saved weights may have decided the shaping.
        self.require(self.shaping != "none", "--shaping learned or empowerment", "shaping_hidden")
        self.require(self.shaping == "empowerment", "--shaping empowerment", "empowerment_weight")
        return dataclasses.replace(super()._resolved(spec), reward_hidden=self._hidden(spec)[0])

    def _hidden(self, spec: Spec) -> tuple[tuple[int, ...], tuple[int, ...]]:
        reward = self.reward_hidden or (min(self.widths(spec)[0], 128),) * 2
        return reward, self.shaping_hidden or reward

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        sac_key, reward_key, shaping_key, inverse_key = jax.random.split(key, 4)
        state, (reward, shaping) = spec.observation_size + self.absorbing, self._hidden(spec)
        rest = {"state": 0, "state-action": spec.action_size, "state-next-state": state}
        networks = super().init(sac_key, spec).networks
        networks["reward"] = spec.mlp(reward_key, (state + rest[self.reward_inputs], *reward, 1))
        if self.absorbing:
            # These weights stay zero until a termination is seen, which tells if one ever was.
            first = networks["reward"].layers[0].weight
            networks["reward"] = eqx.tree_at(
                lambda net: net.layers[0].weight, networks["reward"], first.at[state - 1].set(0)
            )
        if self.shaping != "none":
            networks["shaping"] = spec.mlp(shaping_key, (state, *shaping, 1))
        if self.shaping != "empowerment":
            return State.init(networks, spec.steps, targets=["critics"])
        networks["inverse"] = SquashedActor(
            spec.mlp(inverse_key, (2 * state, *shaping, 2 * spec.action_size))
        )
        return State.init(networks, spec.steps, targets=["critics", "shaping"])

    def _reward(self, state: State) -> RewardNetwork:
        layers = state.networks["reward"].to_numpy()
        return RewardNetwork(self.reward_inputs, self.absorbing, self.discount, layers)

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """The first half of the batch is the demonstrations', and the second the replay's."""
        discriminator_key, sac_key = jax.random.split(key)
        half = len(batch.rewards) // 2
        demonstrated, replayed = (
            jax.tree.map(lambda x, rows=rows: x[rows], batch)
            for rows in (slice(half), slice(half, None))
        )

        def discriminate(state: State) -> tuple[State, dict[str, Array]]:
            expert, replay = (self.transitions(state, part) for part in (demonstrated, replayed))
            return self.move_discriminator(state, expert, replay, discriminator_key)

        due = None if self.discriminator_delay == 1 else state.step % self.discriminator_delay == 0
        state, metrics = occasionally(due, discriminate, state)

        # The simulator's reward goes into this one metric, and nowhere else.
        replay = self.transitions(state, replayed)
        learned = self.discriminator(state.networks, state).g(replay)
        metrics |= {"learned_reward": learned.mean()}
        metrics |= {"reward_correlation": _correlation(learned, replayed.rewards)}
        relabelled = dataclasses.replace(replayed, rewards=self.relabel(state, replay))
        state, sac_metrics = super().update(state, relabelled, sac_key)
        return state, {**metrics, **sac_metrics}

    def discriminator(self, networks: dict[str, Any], state: State) -> Discriminator:
        """With the weights in `networks`, except for those that its loss must not train."""
        if self.shaping == "empowerment":
            shaping = state.networks["shaping"], state.targets["shaping"]
            return Discriminator(networks["reward"], *shaping, self.reward_inputs)
        return Discriminator(networks["reward"], networks.get("shaping"), None, self.reward_inputs)

    def transitions(self, state: State, batch: Transition) -> DiscriminatorInputs:
        log_densities = state.networks["actor"](batch.observations).log_density(batch.actions)
        parts = batch.observations, batch.actions, batch.next_observations, batch.discounts
        transitions = DiscriminatorInputs(*parts, self._bounded(log_densities))
        return transitions.absorbed(self.discount) if self.absorbing else transitions

    def move_discriminator(
        self,
        state: State,
        expert: DiscriminatorInputs,
        replay: DiscriminatorInputs,
        key: PRNGKeyArray,
    ) -> tuple[State, dict[str, Array]]:
        expert_key, replay_key, mixing_key = jax.random.split(key, 3)
        # Only real states are mixed. The absorbing one lies amid the expert's, so a limit on the
        # slope toward it would keep its reward high, and make dying pay.
        mixed = expert.mixed(replay, jax.random.uniform(mixing_key, expert.discounts.shape))
        if self.absorbing:
            expert, replay = expert.with_loops(expert_key), replay.with_loops(replay_key)

        def loss(networks: dict[str, Any]) -> tuple[Scalar, dict[str, Array]]:
            discriminator = self.discriminator(networks, state)
            metrics = discriminator.losses(expert, replay)
            total = metrics["discriminator_loss"] = metrics["expert_loss"] + metrics["replay_loss"]
            if self.gradient_penalty:
                real = mixed.states.shape[1] - self.absorbing
                penalty = self.gradient_penalty * discriminator.penalty(
                    mixed, self.penalty_norm, real
                )
                total, metrics["penalty_loss"] = total + penalty, penalty
            if self.shaping == "empowerment":
                errors, log_likelihoods = self.empowerment_errors(networks, replay)
                metrics |= {
                    "empowerment_loss": errors.mean(),
                    "inverse_loss": -log_likelihoods.mean(),
                }
                total += metrics["empowerment_loss"] + metrics["inverse_loss"]
            return total, metrics

        own = {
            n: state.networks[n] for n in ("reward", "shaping", "inverse") if n in state.networks
        }
        gradients, metrics = jax.grad(loss, has_aux=True)(own)
        for name, gradient in gradients.items():
            state = state.descend(name, gradient, self.discriminator_lr, self.grad_clip)
        return state.follow("shaping", self.tau) if "shaping" in state.targets else state, metrics

    def empowerment_errors(
        self, networks: dict[str, Any], x: DiscriminatorInputs
    ) -> tuple[Float[Array, "batch"], Float[Array, "batch"]]:
        """(log q - log π - Φ(s))², which reaches Φ alone; and the inverse model's log q."""
        inverse = networks["inverse"](jnp.concatenate([x.states, x.next_states], axis=1))
        log_likelihoods = inverse.log_density(x.actions)
        if self.absorbing:  # where nothing is chosen, there is nothing to infer
            log_likelihoods = jnp.where(x.states[:, -1] == 1, 0.0, log_likelihoods)
        information = self._bounded(jax.lax.stop_gradient(log_likelihoods)) - x.log_densities
        return jnp.square(information - networks["shaping"](x.states)[:, 0]), log_likelihoods

    def relabel(self, state: State, x: DiscriminatorInputs) -> Float[Array, "batch"]:
        """The generator's rewards.

        Nothing is chosen in the absorbing state, so its value is known: its reward, for ever. The
        step that terminates is paid that, and SAC needs no notion of such a state.
        """
        rewards = self._generator_rewards(state, x)
        if not self.absorbing:
            return rewards
        value = self._generator_rewards(state, x.loop())[0] / (1 - self.discount)
        return jnp.where(x.next_states[:, -1] == 1, rewards + self.discount * value, rewards)

    def _generator_rewards(self, state: State, x: DiscriminatorInputs) -> Float[Array, "batch"]:
        discriminator = self.discriminator(state.networks, state)
        rewards = {
            "g": discriminator.g,
            "f": discriminator.f,
            "logit": discriminator.logits,
            "softplus": lambda x: jax.nn.softplus(discriminator.logits(x)),
        }[self.generator_reward](x)
        if self.shaping == "empowerment":
            rewards -= self.empowerment_weight * self.empowerment_errors(state.networks, x)[0]
        return rewards

    def _bounded(self, log_densities: Float[Array, "batch"]) -> Float[Array, "batch"]:
        # An expert's action can be so unlikely that its logit would need no help from the reward.
        return jnp.clip(log_densities, -self.log_density_bound, self.log_density_bound)


def _correlation(first: Float[Array, "batch"], second: Float[Array, "batch"]) -> Occasional:
    """Pearson's, where both vary."""
    value = jnp.corrcoef(first, second)[0, 1]
    return Occasional(value, jnp.isfinite(value) & (second.max() > second.min()))
