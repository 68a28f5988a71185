"""Kant: PEARL whose action is one of DIAYN's frozen skills. Its reference has no paper."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms.diayn import DIAYN, MOST_SKILLS
from offbeat.algorithms.meta import ControllerOutputs, MetaAlgorithm, Networks, Terms, with_latents
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.critics import make_critics
from offbeat.nn.discrete import CategoricalActor
from offbeat.replay.multitask import SkillBatch
from offbeat.spaces.actions import ActionSpec, Heads


@dataclass(frozen=True, kw_only=True)
class Kant(MetaAlgorithm):
    """Kant: infer a task from a few episodes, and pick the skills that suit it."""

    name = "kant"
    _regime = "hierarchical"
    _actor_architecture = (*MetaAlgorithm._actor_architecture, "num_skills")

    num_skills: int | None = setting(
        None,
        f"Skills to pick among. By default those of --skills, or else {DIAYN.num_skills}.",
        at_least=2,
        at_most=MOST_SKILLS,
    )
    reward_scale: float = MetaAlgorithm.default("reward_scale", 15.0)
    skill_hold: int = setting(2, "The number of steps that a chosen skill is held for.", at_least=1)
    skill_reasoning: bool = setting(
        True,
        "Begin each epoch by teaching the controller to name the skill that made a trajectory.",
    )
    skills_reason_reward_scale: float = setting(
        1.0, "The weight of the skill reasoning loss.", above=0
    )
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
        unused = "skills_reason_reward_scale", "num_skills_sample", "num_skills_reason_steps"
        self.require(self.skill_reasoning, "--skill-reasoning", *unused)

    @property
    def skills(self) -> int:
        return self.num_skills or DIAYN.num_skills

    @property
    def steps_per_action(self) -> int:
        return self.skill_hold

    def init_controller(self, key: PRNGKeyArray, inputs: int, spec: Spec) -> Networks:
        actor_key, critics_key = jax.random.split(key)
        heads, hidden = Heads((self.skills,)), self.widths(spec)
        return {
            "actor": CategoricalActor(spec.mlp(actor_key, (inputs, *hidden, self.skills)), heads),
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
        log_chances = jax.nn.log_softmax(logits)
        chances = jnp.exp(log_chances)
        return ControllerOutputs(
            q=jnp.stack([(q * actions).sum(axis=1) for q in every_q]),
            expected_q=(chances * stop_gradient(jnp.minimum(*every_q))).sum(axis=1),
            entropies=-(chances * log_chances).sum(axis=1),
            penalty=self._penalty(logits),
        )

    def update(self, state: State, batch: Any, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """Skill reasoning on a batch of skill paths, and task adaptation on one of tasks."""
        if not isinstance(batch, SkillBatch):
            return super().update(state, batch, key)
        own = {name: state.networks[name] for name in ("actor", "encoder")}
        gradients, metrics = jax.grad(self.reasoning_loss, has_aux=True)(own, batch, key)
        return self.descend(state, gradients), metrics

    def reasoning_loss(
        self, networks: Networks, batch: SkillBatch, key: PRNGKeyArray
    ) -> tuple[Scalar, Terms]:
        # The context's last columns are the very answer that is asked for.
        context = batch.context.at[:, :, -self.skills :].set(0)
        latents, bottleneck, _ = self.infer(networks["encoder"], context, batch.present, key)
        logits = networks["actor"].net(with_latents(batch.observations, latents))
        skills = jnp.repeat(batch.skills, len(logits) // len(batch.skills))
        error = jnp.square(jax.nn.softmax(logits) - jax.nn.one_hot(skills, self.skills)).mean()
        loss = self.skills_reason_reward_scale * error + self._penalty(logits)
        loss += sum(bottleneck.values())
        right = logits.argmax(axis=1) == skills
        return loss, {"reasoning_loss": loss, "reasoning_accuracy": jnp.mean(right)}

    def _penalty(self, logits: Float[Array, "batch skills"]) -> Scalar:
        return self.policy_mean_reg_coeff * jnp.square(logits).mean()
