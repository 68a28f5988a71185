"""Conservative Q-learning (Kumar, Zhou, Tucker and Levine, 2020; arXiv 2006.04779).

The entropy variant, with Cal-QL's lower bound (Nakamoto et al., 2023; arXiv 2303.05479).
"""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.algorithms import discrete_cql
from offbeat.algorithms.cql_penalty import Candidates, exact_soft_maximum, sampled_soft_maximum
from offbeat.algorithms.sac import SoftActorCritic
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec, q_metrics, squared_td_errors
from offbeat.learner.metrics import Metrics
from offbeat.learner.state import State
from offbeat.nn.critics import lowest_q, q_values
from offbeat.nn.discrete import FactoredQEnsemble
from offbeat.nn.distributions import SquashedGaussian
from offbeat.nn.mlp import MLP
from offbeat.replay.buffer import Sampling
from offbeat.replay.transition import Transition

LARGEST_MULTIPLIER = 1e6
_CONTINUOUS_ONLY = (
    *("num_actions", "penalty_gradient", "penalty_draws", "cal_ql", "bc_iters", "twin_q"),
    *("actor_lr", "actor_hidden", "initial_alpha", "target_entropy", "alpha_lr"),
)


class Noise(eqx.Module):
    """All that is random in one update, so that the losses are plain functions of it."""

    actor: Float[Array, "batch action"]
    target: Float[Array, "batch action"]
    current: Float[Array, "batch draws action"]
    next: Float[Array, "batch draws action"]
    uniform: Float[Array, "batch draws action"]
    penalty_key: PRNGKeyArray

    @classmethod
    def draw(cls, key: PRNGKeyArray, batch: int, draws: int, size: int) -> "Noise":
        normal_key, uniform_key, penalty_key = jax.random.split(key, 3)
        normal = jax.random.normal(normal_key, (batch, 2 + 2 * draws, size))
        uniform = jax.random.uniform(uniform_key, (batch, draws, size), minval=-1, maxval=1)
        current, following = jnp.split(normal[:, 2:], 2, axis=1)
        return cls(normal[:, 0], normal[:, 1], current, following, uniform, penalty_key)


@dataclass(frozen=True, kw_only=True)
class CQL(SoftActorCritic):
    """Conservative Q-learning: SAC, with values pushed down on actions that the logs lack."""

    name = "cql"
    discrete = True
    _kin = ("iql", "rebrac", "sac", "decqn")
    _critic_architecture = ("layer_norm", "twin_q")
    _start_settings = ("bc_iters",)
    _steadying_advice = "--grad-clip 10, --layer-norm or a lower --critic-lr"

    min_q_weight: float = setting(
        3.0,
        "The weight of the conservative penalty. Higher keeps the policy closer to the behaviour "
        "policy.",
        at_least=0,
    )
    penalty_fade: float | None = setting(
        0.2,
        "The share of online fine-tuning over which that weight falls to zero. none keeps the "
        "weight, and the policy then improves only slowly.",
        above=0,
    )
    temperature: float = setting(1.0, "The temperature of the log-sum-exp in the penalty.", above=0)
    num_actions: int = setting(
        10,
        "The number of sampled actions of each of the penalty's three kinds: uniform, from the "
        "policy at this state, and from it at the next.",
        at_least=1,
        at_most=1000,
    )
    penalty_gradient: Literal["exact", "sampled"] = setting(
        "sampled",
        "How the penalty's gradient is computed. sampled is unbiased and faster, since it "
        "backpropagates through only a few of those actions.",
    )
    penalty_draws: int = setting(
        2,
        "The number of actions that the sampled gradient backpropagates through.",
        at_least=1,
        at_most=1000,
    )
    lagrangian: bool = setting(
        False,
        "Tune the penalty's weight with a Lagrange multiplier, to hold the penalty at a threshold.",
    )
    lagrangian_thresh: float = setting(5.0, "The threshold for the weighted penalty.")
    cal_ql: bool = setting(
        False, "Use Cal-QL, which never pushes the policy's Q-values below the dataset's returns."
    )
    bc_iters: int | None = setting(
        None,
        "The number of updates at the start in which the actor does behaviour cloning. By default "
        "it is a tenth of the run, at most 20,000, and none if --init-from brings critics.",
        at_least=0,
        below=2**31,
    )
    grad_clip_per: Literal["network", "tensor"] = setting(
        "network",
        "What --grad-clip limits: each network's whole gradient, or that of each of its weight "
        "matrices and biases.",
    )
    twin_q: bool = setting(True, "Use the lower of two critics (clipped double Q-learning).")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(self.lagrangian, "--lagrangian", "lagrangian_thresh")
        sampled = self.penalty_gradient == "sampled"
        self.require(sampled, "--penalty-gradient sampled", "penalty_draws")
        self.require(self.min_q_weight > 0, "a --min-q-weight above 0", "lagrangian", "cal_ql")
        # Undiscounted, a truncated episode's return has no lower bound.
        self.require(self.discount < 1, "a --discount below 1", "cal_ql")

    @property
    def _sampling(self) -> Sampling:
        return dataclasses.replace(super()._sampling, with_returns=self.cal_ql)

    def _value_advice(self, too_high: bool) -> str:
        if self.lagrangian:
            return f"a {'lower' if too_high else 'higher'} --lagrangian-thresh, or --layer-norm"
        if too_high:
            return "a higher --min-q-weight, or --layer-norm"
        return "a lower --min-q-weight" + ("" if self.cal_ql else ", or --cal-ql")

    def _resolved(self, spec: Spec) -> Self:
        self._only_continuous(spec, *_CONTINUOUS_ONLY)
        self.require(spec.env_steps > 0, "--online-steps", "penalty_fade")
        if spec.heads:
            return super()._resolved(spec)
        usual = 0 if spec.warm_critics else min(spec.steps // 10, 20_000)
        warm_up = usual if self.bc_iters is None else self.bc_iters
        return dataclasses.replace(super()._resolved(spec), bc_iters=warm_up)

    def _cautions(self, spec: Spec) -> list[str]:
        cautions = []
        # Not refused, since an RLlib config brings it, and a flag may then turn the clipping off.
        if self.grad_clip_per == "tensor" and not self.grad_clip:
            cautions.append("--grad-clip-per does nothing without --grad-clip.")
        if 0 < spec.steps <= (self.bc_iters or 0):
            cautions.append(
                f"All {spec.steps:,} updates fall in the warm-up of {self.bc_iters:,}, so the "
                "policy will only clone the logs. Lower --bc-iters, or raise --steps."
            )
        return cautions

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        networks: dict[str, Any]
        if spec.heads:
            size, hidden = spec.observation_size, self.widths(spec)
            networks = {
                "critics": FactoredQEnsemble.init(
                    key, size, hidden, spec.heads, self.layer_norm, 1, spec.mlp
                )
            }
        else:
            networks = self.init_networks(key, spec, critics=2 if self.twin_q else 1)
        if self.lagrangian:
            networks["log_multiplier"] = jnp.zeros(())
        return State.init(networks, spec.steps, targets=["critics"])

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        if isinstance(state.networks["critics"], FactoredQEnsemble):
            loss = functools.partial(self.discrete_loss, state=state, batch=batch)
        else:
            noise = Noise.draw(key, len(batch.actions), self.num_actions, batch.actions.shape[1])
            loss = functools.partial(self.loss, state=state, batch=batch, noise=noise)
        gradients, metrics = jax.grad(loss, has_aux=True)(state.networks)
        clip = self.grad_clip
        if clip and self.grad_clip_per == "tensor":
            each = optax.clip_by_global_norm(clip).update
            gradients, clip = (
                jax.tree.map(lambda g: each(g, optax.EmptyState())[0], gradients),
                None,
            )
        # Without an actor the critics are the policy, which settles only if their rate falls.
        rate = self.critic_lr if "actor" in gradients else self.scheduled(self.critic_lr, state)
        state = state.descend("critics", gradients["critics"], rate, clip)
        if self.lagrangian:
            gradient = gradients["log_multiplier"]
            state = state.descend("log_multiplier", gradient, self.critic_lr, clip)
        if "actor" in gradients:
            state = state.descend("temperature", gradients["temperature"], self.alpha_lr, clip)
            state = self.step_actor(state, gradients["actor"], clip)
        return state.follow("critics", self.tau), metrics

    def discrete_loss(
        self, networks: dict[str, Any], state: State, batch: Transition
    ) -> tuple[Scalar, Metrics]:
        critics = networks["critics"], state.targets["critics"]
        terms = discrete_cql.critic_terms(*critics, batch, self.temperature)
        return self.critic_loss(networks, state, *terms, batch)

    def loss(
        self, networks: dict[str, Any], state: State, batch: Transition, noise: Noise
    ) -> tuple[Scalar, Metrics]:
        """The sum of the losses. Each of them reaches its own weights only."""
        actor, critics, temperature = (networks[k] for k in ("actor", "critics", "temperature"))
        policy = actor(batch.observations)
        next_policy = stop_gradient(actor)(batch.next_observations)

        actions, log_densities = policy.sample(noise.actor)
        assert self.bc_iters is not None, "call _resolved() first"
        policy_q = lowest_q(stop_gradient(critics), batch.observations, actions)
        gains = jnp.where(state.step < self.bc_iters, policy.log_density(batch.actions), policy_q)
        actor_loss = (temperature.alpha * log_densities - gains).mean()
        entropy = self.wanted_entropy(actions.shape[1])
        alpha_loss = temperature.loss(log_densities, entropy)

        # Unlike SAC's, this target has no entropy bonus.
        next_actions, _ = next_policy.sample(noise.target)
        next_q = lowest_q(state.targets["critics"], batch.next_observations, next_actions)
        targets = batch.rewards + batch.discounts * next_q
        q = q_values(critics, batch.observations, batch.actions)

        candidates = self.candidates(stop_gradient(policy), next_policy, batch, noise)
        gaps = self.soft_maxima(critics, candidates, noise.penalty_key) - q.mean(axis=1)
        critic_loss, metrics = self.critic_loss(networks, state, q, targets, gaps, batch)
        if self.cal_ql:
            metrics["below_floor"] = (policy_q < _floors(batch)).mean()
        return actor_loss + alpha_loss + critic_loss, metrics | {
            "actor_loss": actor_loss,
            "alpha_loss": alpha_loss,
            "alpha_value": temperature.alpha,
            "entropy": -log_densities.mean(),
            "target_entropy": jnp.float32(entropy),
        }

    def critic_loss(
        self,
        networks: dict[str, Any],
        state: State,
        q: Float[Array, "critics batch"],
        targets: Float[Array, "batch"],
        gaps: Float[Array, "critics"],
        batch: Transition,
    ) -> tuple[Scalar, dict[str, Array]]:
        """The critics' errors and penalties, and the multiplier's loss if there is one."""
        penalties = self.min_q_weight * gaps
        metrics: dict[str, Scalar] = {}
        if self.lagrangian:
            penalties, metrics = self.constrain(penalties, networks["log_multiplier"])
        if self.penalty_fade and state.first_online is not None:
            # In a simulator an overrated action is tried and put right, so caution only costs.
            penalties *= jnp.maximum(1 - state.online_progress / self.penalty_fade, 0)
        losses = squared_td_errors(q, targets, batch) + penalties
        metrics |= {
            "critic_loss": losses.mean(),
            "cql_loss": penalties.mean(),
            "cql_gap": gaps.mean(),
        }
        return losses.sum() + metrics.get("alpha_prime_loss", 0.0), metrics | q_metrics(q, targets)

    def candidates(
        self,
        policy: SquashedGaussian,
        next_policy: SquashedGaussian,
        batch: Transition,
        noise: Noise,
    ) -> Candidates:
        """Actions from the box, from π(·|s') and from π(·|s). All are scored at s."""
        box_density = jnp.full(noise.uniform.shape[:2], noise.uniform.shape[2] * math.log(0.5))
        kinds = (
            (noise.uniform, box_density),
            next_policy.sample(noise.next),
            policy.sample(noise.current),
        )
        actions, log_densities = (jnp.concatenate(x, axis=1) for x in zip(*kinds, strict=True))
        floors = None
        if self.cal_ql:
            from_policy = jnp.arange(3 * self.num_actions) >= self.num_actions
            floors = jnp.where(from_policy[None], _floors(batch)[:, None], -jnp.inf)
        return Candidates(batch.observations, actions, log_densities, floors)

    def soft_maxima(
        self, critics: tuple[MLP, ...], candidates: Candidates, key: PRNGKeyArray
    ) -> Float[Array, "critics"]:
        if self.penalty_gradient == "exact":
            values = [exact_soft_maximum(c, candidates, self.temperature) for c in critics]
        else:
            values = [
                sampled_soft_maximum(c, candidates, self.temperature, self.penalty_draws, k)
                for c, k in zip(critics, jax.random.split(key, len(critics)), strict=True)
            ]
        return jnp.stack(values)

    def constrain(
        self, penalties: Float[Array, "critics"], log_multiplier: Scalar
    ) -> tuple[Float[Array, "critics"], dict[str, Scalar]]:
        """The penalties times a multiplier that grows while they are over the threshold."""
        # Capped in value only: a cap with no gradient would never let the multiplier down again.
        excess_log = stop_gradient(jnp.maximum(log_multiplier - math.log(LARGEST_MULTIPLIER), 0))
        multiplier = jnp.exp(log_multiplier - excess_log)
        excess = penalties - self.lagrangian_thresh
        return stop_gradient(multiplier) * excess, {
            "alpha_prime_loss": -multiplier * stop_gradient(excess).mean(),
            "alpha_prime_value": multiplier,
            "log_alpha_prime_value": log_multiplier,
        }


def _floors(batch: Transition) -> Float[Array, "batch"]:
    """Cal-QL's lower bound. The policy's own steps need none, and most have no return yet."""
    returns = batch.extras.get("returns", jnp.zeros_like(batch.rewards))
    return jnp.where(batch.extras.get("logged", True), returns, -jnp.inf)
