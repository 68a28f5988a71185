"""Adversarial inverse RL (Fu, Luo and Levine, 2017; arXiv 1710.11248), off-policy.

The off-policy form is Arnob's (2020; arXiv 2005.01138), absorbing states are those of Kostrikov et
al. (2018; arXiv 1809.02925), and empowerment is Qureshi, Boots and Yip's (2018; arXiv 1809.06404).
Demonstrations in SAC's batch are the hybrid form of Ren et al. (2024; arXiv 2402.08848).
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms.discriminator import (
    Discriminator,
    DiscriminatorInputs,
    RewardMask,
    gradient_penalty,
    group_lasso,
)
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
from offbeat.spaces.transforms import input_columns

T = TypeVar("T")

# Among many observations, the expert differs from a learner in most, and few of them are its aim.
# Among few, all may matter, and imitation is so easy that with cloning the discriminator would
# see too little failure to learn a reward from.
FEW_OBSERVATIONS = 8
_EMPOWERMENT_BOUND = 10  # on its log densities, where the logit has none


@dataclass(frozen=True, kw_only=True)
class AIRL(Imitation, RelabellingSAC):
    """Off-policy AIRL: learn a reward from demonstrations, and SAC on that reward beside it."""

    name = "airl"
    _regime = "imitation"
    _kin = ()  # the others' critics have seen the true reward
    _critic_architecture = (
        *("layer_norm", "reward_inputs", "reward_hidden", "shaping", "shaping_hidden", "absorbing"),
        "reward_observations",
    )
    _steadying_advice = "a higher --gradient-penalty, or a lower --discriminator-lr"

    reward_inputs: RewardInputs = setting(
        "state", "What the learned reward depends on. A reward of the state alone transfers best."
    )
    reward_observations: tuple[str, ...] | None = setting(
        None,
        "The observations that the reward may depend on: a table's column names, or columns of "
        "the flat observation counted from 0. By default it may depend on all.",
    )
    reward_hidden: tuple[int, ...] | None = setting(
        None,
        "The widths of the reward network's hidden layers. By default there are two, at most 64 "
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
    label_smoothing: float = setting(
        0.01,
        "Smooths the label of the replay's absorbing states, so that their reward settles near "
        "the logarithm of this. Without it, that falls for ever if the expert never terminates.",
        at_least=0,
        below=0.5,
    )
    gradient_penalty: float | None = setting(
        None,
        "The weight of the gradient penalty, which keeps the reward's slope near --penalty-norm. "
        f"By default it is 10 for up to {FEW_OBSERVATIONS} observations, and else 1.",
        at_least=0,
    )
    penalty_norm: float = setting(
        1.0, "The norm of the gradient that the penalty aims at.", at_least=0
    )
    penalty_on: Literal["reward", "logit"] = setting(
        "reward",
        "Whose gradient the penalty bounds: the reward's, or the logit's, in which a learned "
        "shaping can cancel the reward. With other shapings they are the same.",
    )
    sparsity: float | None = setting(
        None,
        "The weight of a group lasso that makes the reward and the shaping depend on few "
        "observations. By default it is their number over 200, at most 0.15, for a reward of the "
        f"state with over {FEW_OBSERVATIONS} of them, and else 0.",
        at_least=0,
    )
    pruning: float | None = setting(
        None,
        "The saved reward drops each observation whose slope is under this share of the steepest. "
        "By default it is 0.3 where --sparsity is above 0, unless observations are named or are "
        "not normalised.",
        at_least=0,
        below=1,
    )
    log_density_bound: float = setting(
        0.0,
        "In the discriminator's logit, log π is clipped to ± this. 0 leaves it out.",
        at_least=0,
    )
    center_log_density: bool = setting(
        True, "Subtract the batch's mean from that log π, so that it cannot make terminating pay."
    )
    discriminator_lr: float = setting(3e-4, "The discriminator's learning rate.", above=0)
    discriminator_schedule: Literal["cosine", "constant"] = setting(
        "cosine",
        "The schedule of the discriminator's learning rate. cosine decays it to zero over the run.",
    )
    discriminator_delay: int = setting(
        2, "The discriminator is updated once in this many updates.", at_least=1, at_most=1000
    )
    demo_share: float = setting(
        0.25,
        "The share of SAC's batch that is demonstrations, paid by the learned reward.",
        at_least=0,
        below=1,
    )
    cloning_weight: float | None = setting(
        None,
        "The weight of a behaviour cloning loss on the actor. It fades as --anchor does. By "
        f"default it is 0 for up to {FEW_OBSERVATIONS} observations, and else 100.",
        at_least=0,
    )
    batch_size: int = SAC.default("batch_size", 128)
    discount: float = SAC.default("discount", 0.97)
    initial_alpha: float = RelabellingSAC.default("initial_alpha", 0.2)
    layer_norm: bool = SAC.default("layer_norm", True)
    actor_schedule: Literal["cosine", "constant"] = SAC.default("actor_schedule", "cosine")

    def __post_init__(self) -> None:
        if self.reward_observations is not None:  # numbers are welcome among the names
            columns = np.ravel(np.array(self.reward_observations, object))
            object.__setattr__(self, "reward_observations", tuple(map(str, columns)))
        super().__post_init__()
        penalised = self.gradient_penalty != 0
        self.require(penalised, "a --gradient-penalty above 0", "penalty_norm", "penalty_on")
        self.require(self.absorbing, "--absorbing", "label_smoothing")
        bounded = self.log_density_bound > 0
        self.require(bounded, "a --log-density-bound above 0", "center_log_density")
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
        observations = len(spec.columns) or spec.observation_size
        many, of_state = observations > FEW_OBSERVATIONS, self.reward_inputs == "state"
        sparsity = min(observations / 200, 0.15) if many and of_state else 0.0
        sparse = sparsity if self.sparsity is None else self.sparsity
        prunes = sparse and self.normalize_observations and not self.reward_observations
        usual: dict[str, Any] = {
            "gradient_penalty": 1.0 if many else 10.0,
            "sparsity": sparsity,
            "pruning": 0.3 if prunes else 0.0,
            "cloning_weight": 100.0 if many else 0.0,
        }
        usual = {name: value for name, value in usual.items() if getattr(self, name) is None}
        hidden = self._hidden(spec)[0]
        return dataclasses.replace(super()._resolved(spec), reward_hidden=hidden, **usual)

    @classmethod
    def _migrated(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        former: dict[str, Any] = {"sparsity": 0.0, "demo_share": 0.0, "cloning_weight": 0.0}
        former |= {"discriminator_schedule": "constant", "reward_observations": None}
        former |= {"pruning": 0.0} | ({"label_smoothing": 0.0} if stored.get("absorbing") else {})
        former |= {"penalty_on": "logit"} if stored.get("gradient_penalty") else {}
        former |= {"center_log_density": False} if stored.get("log_density_bound") else {}
        return super()._migrated({**former, **stored})

    def _cautions(self, spec: Spec) -> list[str]:
        cautions = super()._cautions(spec)
        if self.generator_reward == "logit" and not self.log_density_bound:
            cautions.append(
                "--generator-reward logit is the same as f with no --log-density-bound."
            )
        return cautions

    def _hidden(self, spec: Spec) -> tuple[tuple[int, ...], tuple[int, ...]]:
        reward = self.reward_hidden or (min(self.widths(spec)[0], 64),) * 2
        return reward, self.shaping_hidden or reward

    def _mask(self, spec: Spec) -> RewardMask:
        """By now the regime has turned any names among `reward_observations` into numbers."""
        state = np.ones(spec.observation_size + self.absorbing, bool)
        if self.reward_observations:
            owners = input_columns(spec.columns)
            state[: len(owners)] = np.isin(owners, [int(n) for n in self.reward_observations])
        actions = np.ones(spec.action_size, bool)
        rest = {"state": [], "state-action": [actions], "state-next-state": [state]}
        allowed = np.concatenate([state, *rest[self.reward_inputs]])
        return RewardMask(tuple(allowed.tolist()), jnp.zeros(spec.observation_size))

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        sac_key, reward_key, shaping_key, inverse_key = jax.random.split(key, 4)
        state, (reward, shaping) = spec.observation_size + self.absorbing, self._hidden(spec)
        networks = super().init(sac_key, spec).networks
        networks["reward_mask"] = mask = self._mask(spec)
        networks["reward"] = spec.mlp(reward_key, (len(mask.allowed), *reward, 1))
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
        # With zero weights for the inputs that it drops, the saved reward needs no mask.
        (weight, bias), *rest = state.networks["reward"].to_numpy()
        kept = np.asarray(state.networks["reward_mask"].kept(self.pruning or 0.0))
        layers = (kept[:, None] * weight, bias), *rest
        return RewardNetwork(self.reward_inputs, self.absorbing, self.discount, layers)

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """The first half of the batch is the demonstrations', and the second the replay's."""
        discriminator_key, sac_key = jax.random.split(key)
        half = len(batch.rewards) // 2

        both = self.transitions(state, batch)
        expert, replay = _rows(both, slice(half)), _rows(both, slice(half, None))

        def discriminate(state: State) -> tuple[State, dict[str, Array]]:
            return self.move_discriminator(state, expert, replay, discriminator_key)

        due = None if self.discriminator_delay == 1 else state.step % self.discriminator_delay == 0
        state, metrics = occasionally(due, discriminate, state)

        # The simulator's reward goes into this one metric, and nowhere else.
        learned = self.discriminator(state.networks, state, self.pruning or 0.0).g(replay)
        metrics |= {"learned_reward": learned.mean()}
        metrics |= {"reward_correlation": _correlation(learned, batch.rewards[half:])}
        # SAC's batch is the last of the demonstrations, and the first of the replay's.
        shown = min(round(self.demo_share * half), half - 1)
        rows = slice(half - shown, 2 * half - shown)
        cloned = _rows(batch, slice(-(-half // 4)))  # a quarter is enough, and costs little
        relabelled = dataclasses.replace(
            _rows(batch, rows),
            rewards=self.relabel(state, _rows(both, rows)),
            extras=_rows(batch.extras, rows)
            | {"demo_observations": cloned.observations, "demo_actions": cloned.actions},
        )
        state, sac_metrics = super().update(state, relabelled, sac_key)
        return state, {**metrics, **sac_metrics}

    def _pull(
        self, actor: SquashedActor, means: Float[Array, "batch action"], batch: Transition
    ) -> Scalar | None:
        pull = super()._pull(actor, means, batch)
        if not self.cloning_weight:
            return pull
        cloned = jnp.tanh(actor(batch.extras["demo_observations"]).mean)
        distance = jnp.square(cloned - batch.extras["demo_actions"]).sum(axis=1).mean()
        return self.cloning_weight * distance + (0 if pull is None else pull)

    def discriminator(
        self, networks: dict[str, Any], state: State, pruning: float = 0.0
    ) -> Discriminator:
        """With the weights in `networks`, except for those that its loss must not train.

        Training never prunes, since the faint slopes are what leads the policy to the expert.
        """
        shaping = networks.get("shaping"), None
        if self.shaping == "empowerment":
            shaping = state.networks["shaping"], state.targets["shaping"]
        kept = state.networks["reward_mask"].kept(pruning)
        return Discriminator(networks["reward"], *shaping, self.reward_inputs, kept)

    def transitions(self, state: State, batch: Transition) -> DiscriminatorInputs:
        log_densities = jnp.zeros_like(batch.discounts)
        if bound := self.log_density_bound:
            # An expert's action can be so unlikely that its logit needs no help from the reward.
            policy = state.networks["actor"](batch.observations)
            log_densities = jnp.clip(policy.log_density(batch.actions), -bound, bound)
            # The reward takes on their mean, but only for the living, since the absorbing state
            # has none. Actions that saturate would then make dying pay.
            log_densities -= log_densities.mean() if self.center_log_density else 0
        parts = batch.observations, batch.actions, batch.next_observations, batch.discounts
        transitions = DiscriminatorInputs(*parts, log_densities)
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
        size, labels = expert.states.shape[1] - self.absorbing, jnp.zeros(1)
        if self.absorbing:
            expert, replay = expert.with_loops(expert_key), replay.with_loops(replay_key)
            labels = self.label_smoothing * replay.states[:, -1]

        def loss(networks: dict[str, Any]) -> tuple[Scalar, dict[str, Array]]:
            discriminator = self.discriminator(networks, state)
            metrics = discriminator.losses(expert, replay, labels)
            total = metrics["discriminator_loss"] = metrics["expert_loss"] + metrics["replay_loss"]
            penalties = self.penalties(discriminator, mixed)
            total, metrics = total + sum(penalties.values()), metrics | penalties
            if self.shaping == "empowerment":
                errors, log_likelihoods = self.empowerment_errors(state.networks | networks, replay)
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
        slopes = self.discriminator(state.networks, state).slopes(mixed, size)[0]
        mask = state.networks["reward_mask"].tracking(slopes)
        state = dataclasses.replace(state, networks=state.networks | {"reward_mask": mask})
        cosine = self.discriminator_schedule == "cosine"
        rate = state.falling(self.discriminator_lr) if cosine else self.discriminator_lr
        for name, gradient in gradients.items():
            state = state.descend(name, gradient, rate, self.grad_clip)
        return state.follow("shaping", self.tau) if "shaping" in state.targets else state, metrics

    def penalties(self, discriminator: Discriminator, x: DiscriminatorInputs) -> dict[str, Scalar]:
        reward, shaping = discriminator.slopes(x, x.states.shape[1] - self.absorbing)
        terms = {}
        if self.gradient_penalty:
            of_logit = reward if shaping is None else reward - shaping
            slopes = reward if self.penalty_on == "reward" else of_logit
            penalty = gradient_penalty(slopes, self.penalty_norm)
            terms["penalty_loss"] = self.gradient_penalty * penalty
        if self.sparsity:
            # A shaping that used every input for free would leave the reward nothing to learn.
            lassos = (group_lasso(slopes) for slopes in (reward, shaping) if slopes is not None)
            terms["sparsity_loss"] = self.sparsity * sum(lassos, jnp.float32(0))
        return terms

    def empowerment_errors(
        self, networks: dict[str, Any], x: DiscriminatorInputs
    ) -> tuple[Float[Array, "batch"], Float[Array, "batch"]]:
        """(log q - log π - Φ(s))², which reaches Φ alone; and the inverse model's log q."""
        inverse = networks["inverse"](jnp.concatenate([x.states, x.next_states], axis=1))
        policy = networks["actor"](x.states[:, : x.states.shape[1] - self.absorbing])
        logs = jnp.stack([inverse.log_density(x.actions), policy.log_density(x.actions)])
        if self.absorbing:  # where nothing is chosen, there is nothing to infer
            logs = jnp.where(x.states[None, :, -1] == 1, 0.0, logs)
        bound = self.log_density_bound or _EMPOWERMENT_BOUND
        inferred, chosen = jax.lax.stop_gradient(logs).clip(-bound, bound)
        return jnp.square(inferred - chosen - networks["shaping"](x.states)[:, 0]), logs[0]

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


def _rows(tree: T, rows: slice) -> T:
    return jax.tree.map(lambda x: x[rows], tree)


def _correlation(first: Float[Array, "batch"], second: Float[Array, "batch"]) -> Occasional:
    """Pearson's, where both vary."""
    value = jnp.corrcoef(first, second)[0, 1]
    return Occasional(value, jnp.isfinite(value) & (second.max() > second.min()))
