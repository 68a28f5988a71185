"""Kant: PEARL whose action is one of DIAYN's frozen skills. Its reference has no paper."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms.diayn import DIAYN, MOST_SKILLS
from offbeat.algorithms.meta import (
    USUAL_EPISODE,
    ControllerOutputs,
    MetaAlgorithm,
    Networks,
    Terms,
    with_latents,
)
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec
from offbeat.learner.metrics import Metrics
from offbeat.learner.optimizers import make_optimizer
from offbeat.learner.state import State
from offbeat.nn.critics import make_critics
from offbeat.nn.discrete import CategoricalActor
from offbeat.replay.multitask import SkillBatch
from offbeat.spaces.actions import ActionSpec, Heads

# The networks that skill reasoning trains, and the prefix of its own optimisers' states.
_REASONERS, _REASONING = ("actor", "encoder"), "reasoning_"


@dataclass(frozen=True, kw_only=True)
class Kant(MetaAlgorithm):
    """Kant: infer a task from a few episodes, and pick the skills that suit it."""

    name = "kant"
    _regime = "hierarchical"
    _usual_steps = 300_000  # a choice among skills takes longer to learn than a motor action
    _actor_architecture = (*MetaAlgorithm._actor_architecture, "num_skills")

    num_skills: int | None = setting(
        None,
        f"Skills to pick among. By default those of --skills, or else {DIAYN.num_skills}.",
        at_least=2,
        at_most=MOST_SKILLS,
    )
    reward_scale: float = MetaAlgorithm.default("reward_scale", 15.0)
    # At PEARL's α, the softmax saturates at once, and its gradient cannot undo a wrong choice.
    alpha: float = MetaAlgorithm.default("alpha", 8.0)
    # With larger rewards, the critics' loss would drown this one in the encoder.
    reward_prediction_weight: float = MetaAlgorithm.default("reward_prediction_weight", 1500.0)
    policy_std_reg_coeff: float = setting(
        1e-3,
        "The weight of the penalty on the squared gap between the controller's entropy and a "
        "uniform choice's, which stands in for log σ.",
        at_least=0,
    )
    skill_hold: int = setting(2, "The number of steps that a chosen skill is held for.", at_least=1)
    skill_reasoning: bool = setting(
        True,
        "Begin each epoch by teaching the controller to name the skill that made a trajectory.",
    )
    skills_reason_reward_scale: float = setting(
        3.0, "The weight of the skill reasoning loss.", above=0
    )
    reasoning_lr: float = setting(5e-4, "The learning rate of skill reasoning.", above=0)
    num_skills_sample: int = setting(
        2,
        "The number of skills that each epoch collects trajectories of.",
        at_least=0,
        at_most=100_000,
    )
    num_skills_reason_steps: int | None = setting(
        None,
        "The number of steps of each of those skills. By default it is --num-steps-prior.",
        at_least=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        unused = ["reasoning_lr", "num_skills_sample", "num_skills_reason_steps"]
        # Older configs, and the reference's, hold a weight of 1 whether or not they reason.
        unused += ["skills_reason_reward_scale"] * (self.skills_reason_reward_scale != 1)
        self.require(self.skill_reasoning, "--skill-reasoning", *unused)

    @classmethod
    def _migrated(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        return super()._migrated({"policy_std_reg_coeff": 0.0, **stored})

    @property
    def skills(self) -> int:
        return self.num_skills or DIAYN.num_skills

    @property
    def steps_per_action(self) -> int:
        return self.skill_hold

    @property
    def _reasoner(self) -> optax.GradientTransformation:
        return make_optimizer(self.optimizer, self.reasoning_lr)

    def _discovery(self, spec: Spec) -> DIAYN:
        """Skills that a controller can chain: each moves its own way, from wherever it starts."""
        hold = max(2, (spec.time_limit or USUAL_EPISODE) // 10)
        return DIAYN(
            num_skills=self.skills,
            skill_hold=hold,
            discount=1 - 1 / hold,
            discriminator_inputs="state-change",
            discriminator_noise=1.0,
        )

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        state = super().init(key, spec)
        if not self.skill_reasoning:
            return state
        # Adaptation's gradients are far larger, and in a shared Adam would shrink these steps away.
        own = {_REASONING + n: self._reasoner.init(state.networks[n]) for n in _REASONERS}
        return dataclasses.replace(state, optimizers=state.optimizers | own)

    def init_controller(self, key: PRNGKeyArray, inputs: int, spec: Spec) -> Networks:
        actor_key, critics_key = jax.random.split(key)
        heads, hidden = Heads((self.skills,)), self.widths(spec)
        return {
            "actor": CategoricalActor(
                self._controller_network(actor_key, (inputs, *hidden, self.skills), spec), heads
            ),
            "critics": make_critics(
                spec.mlp, critics_key, inputs, ActionSpec(heads=heads), hidden, self.layer_norm
            ),
        }

    def controller_outputs(
        self,
        networks: Networks,
        inputs: Float[Array, "batch inputs"],
        actions: Float[Array, "batch skills"],
        key: PRNGKeyArray,
    ) -> ControllerOutputs:
        """The critics value every skill, so the expectations are exact and need no key."""
        every_q = [critic.net(inputs) for critic in networks["critics"]]
        logits = networks["actor"].net(stop_gradient(inputs))
        chances = jnp.exp(jax.nn.log_softmax(logits))
        return ControllerOutputs(
            q=jnp.stack([(q * actions).sum(axis=1) for q in every_q]),
            expected_q=(chances * stop_gradient(jnp.minimum(*every_q))).sum(axis=1),
            entropies=_entropies(logits),
            penalty=self._penalty(logits),
        )

    def update(self, state: State, batch: Any, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """Skill reasoning on a batch of skill paths, and task adaptation on one of tasks."""
        if not isinstance(batch, SkillBatch):
            return super().update(state, batch, key)
        own = {name: state.networks[name] for name in _REASONERS}
        gradients, metrics = jax.grad(self.reasoning_loss, has_aux=True)(own, batch, key)
        share = self._lr_share(batch.progress)
        for name, gradient in gradients.items():
            state = state.optimize(name, gradient, self._reasoner, share, _REASONING + name)
        return state, metrics

    def reasoning_loss(
        self, networks: Networks, batch: SkillBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Terms]:
        # The context's last columns are the very answer that is asked for.
        context = batch.context.at[:, :, -self.skills :].set(0)
        latents, bottleneck, _ = self.infer(networks["encoder"], context, batch.present, key)
        logits = networks["actor"].net(with_latents(batch.observations, latents))
        skills = jnp.repeat(batch.skills, len(logits) // len(batch.skills))
        gaps = jax.nn.softmax(logits) - jax.nn.one_hot(skills, self.skills)
        # Both terms are for one path. Averaged over the skills too, the error could fall by less
        # than the KL of naming one of them costs.
        error = jnp.square(gaps).sum(axis=1).mean()
        loss = self.skills_reason_reward_scale * error + self._penalty(logits)
        loss += sum(bottleneck.values()) / len(latents)
        right = logits.argmax(axis=1) == skills
        return loss, {"reasoning_loss": loss, "reasoning_accuracy": jnp.mean(right)}

    def _penalty(self, logits: Float[Array, "batch skills"]) -> Scalar:
        # A Gaussian's log σ is its entropy less that of a unit one. Here the unit is uniform.
        spreads = _entropies(logits) - jnp.log(self.skills)
        return (
            self.policy_mean_reg_coeff * jnp.square(logits).mean()
            + self.policy_std_reg_coeff * jnp.square(spreads).mean()
        )


def _entropies(logits: Float[Array, "batch skills"]) -> Float[Array, "batch"]:
    log_chances = jax.nn.log_softmax(logits)
    return -(jnp.exp(log_chances) * log_chances).sum(axis=1)
