"""Diversity is all you need (Eysenbach, Gupta, Ibarz and Levine, 2018; arXiv 1802.06070)."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms.sac import SAC, RelabellingSAC
from offbeat.base.errors import InputError
from offbeat.base.ops import Ops
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.mlp import MLP
from offbeat.nn.ops import JAX
from offbeat.replay.transition import Transition
from offbeat.spaces.transforms import input_columns

MOST_SKILLS = 1000


class Classifier(eqx.Module):
    """q(skill | step), from some of the inputs after the step, and perhaps their change in it."""

    net: MLP
    seen: tuple[int, ...] = eqx.field(static=True)
    change_scale: Float[Array, "seen"] | None = None  # None if it sees no change

    def features(self, before: Any, after: Any, ops: Ops = JAX) -> Any:
        """The network's inputs, from batches of observations."""
        seen = np.array(self.seen)
        if self.change_scale is None:
            return after[:, seen]
        scale = self.change_scale[None] + 1e-6
        return ops.concatenate([after[:, seen], (after - before)[:, seen] / scale], axis=1)

    def __call__(self, features: Float[Array, "batch features"]) -> Float[Array, "batch skills"]:
        """Log probabilities."""
        return jax.nn.log_softmax(self.net(features))

    def rescaled(self, batch: Transition, rate: Scalar) -> Self:
        """With a running size of the changes, since a slow plant's are tiny."""
        if self.change_scale is None:
            return self
        changes = (batch.next_observations - batch.observations)[:, np.array(self.seen)]
        size = jnp.sqrt(jnp.square(changes).mean(axis=0))
        return dataclasses.replace(self, change_scale=(1 - rate) * self.change_scale + rate * size)


@dataclass(frozen=True, kw_only=True)
class DIAYN(RelabellingSAC):
    """DIAYN: find skills without any reward, each paid for being easy to tell from the others."""

    name = "diayn"
    _regime = "skills"
    _kin = ()
    _usual_steps = 20_000
    _actor_architecture = (*SAC._actor_architecture, "num_skills")
    _critic_architecture = (
        *("layer_norm", "discriminator_dims", "discriminator_hidden", "discriminator_inputs"),
    )
    _steadying_advice = "--layer-norm, or a lower --critic-lr or --discriminator-lr"

    num_skills: int = setting(
        8, "The number of skills to discover.", at_least=2, at_most=MOST_SKILLS
    )
    discriminator_dims: tuple[int, ...] | None = setting(
        None,
        "The columns of the flat observation, counted from 0, that the discriminator sees. Skills "
        "must differ in those. By default it sees all.",
        at_least=0,
    )
    discriminator_hidden: tuple[int, ...] | None = setting(
        None,
        "The widths of the discriminator's hidden layers, where they differ from --hidden.",
        at_least=1,
    )
    discriminator_inputs: Literal["state", "state-change"] = setting(
        "state",
        "What the discriminator sees: the state after a step, or also its change in that step.",
    )
    discriminator_noise: float = setting(
        0.0,
        "The standard deviation of the noise on the discriminator's standardised inputs. Skills "
        "must then differ widely, and not just enough to be told apart.",
        at_least=0,
    )
    skill_hold: int | None = setting(
        None,
        "In training, a new skill is drawn after this many steps, so that each learns to take "
        "over from the others. By default a skill lasts a whole episode.",
        at_least=1,
    )
    discriminator_lr: float = setting(1e-3, "The discriminator's learning rate.", above=0)
    alpha: float | None = setting(
        0.1, "A fixed entropy temperature α, or none to learn it.", at_least=0
    )
    discount: float = SAC.default("discount", 0.95)
    batch_size: int = SAC.default("batch_size", 128)

    @property
    def _usual_episodes(self) -> int:
        return -(-super()._usual_episodes // self.num_skills) * self.num_skills

    @classmethod
    def _migrated(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        return super()._migrated({"discriminator_inputs": "state", **stored})

    def widths(self, spec: Spec) -> tuple[int, ...]:
        plain = dataclasses.replace(spec, observation_size=spec.observation_size - self.num_skills)
        return super().widths(plain)

    def _resolved(self, spec: Spec) -> Self:
        self._seen(spec)
        return super()._resolved(spec)

    def _seen(self, spec: Spec) -> tuple[int, ...]:
        """The inputs of the chosen columns. The last column is the skill, which is never seen."""
        owners = input_columns(spec.columns)
        last = len(spec.columns) - 2
        chosen = self.discriminator_dims or range(last + 1)
        if max(chosen) > last:
            raise InputError(
                f"--discriminator-dims has {max(chosen)}, but the observation's columns are 0 to "
                f"{last}. Choose among those."
            )
        return tuple(np.flatnonzero(np.isin(owners, chosen)).tolist())

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        sac_key, own_key = jax.random.split(key)
        seen, hidden = self._seen(spec), self.discriminator_hidden or self.widths(spec)
        changes = self.discriminator_inputs == "state-change"
        net = spec.mlp(own_key, (len(seen) * (1 + changes), *hidden, self.num_skills))
        classifier = Classifier(net, seen, jnp.ones(len(seen)) if changes else None)
        networks = super().init(sac_key, spec).networks | {"discriminator": classifier}
        return State.init(networks, spec.steps, targets=["critics"])

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        """Each observation of the batch ends in its one-hot skill."""
        skills = batch.observations[:, -self.num_skills :]
        rate = jnp.maximum(1 / (1 + state.step.astype("f")), 0.001)
        classifier = state.networks["discriminator"].rescaled(batch, rate)
        state = dataclasses.replace(state, networks=state.networks | {"discriminator": classifier})
        features = classifier.features(batch.observations, batch.next_observations)
        if self.discriminator_noise:
            key, noise_key = jax.random.split(key)
            features += self.discriminator_noise * jax.random.normal(noise_key, features.shape)

        def loss(classifier: Classifier) -> tuple[Scalar, tuple[Array, Array]]:
            guesses = classifier(features)
            log_likelihoods = (guesses * skills).sum(axis=1)
            right = guesses.argmax(axis=1) == skills.argmax(axis=1)
            return -log_likelihoods.mean(), (log_likelihoods, right)

        (value, (log_likelihoods, right)), gradient = jax.value_and_grad(loss, has_aux=True)(
            classifier
        )
        state = state.descend("discriminator", gradient, self.discriminator_lr, self.grad_clip)
        rewards = log_likelihoods + math.log(self.num_skills)
        state, metrics = super().update(state, dataclasses.replace(batch, rewards=rewards), key)
        return state, {
            **metrics,
            "discriminator_loss": value,
            "discriminator_accuracy": jnp.mean(right),
            "skill_reward": rewards.mean(),
        }
