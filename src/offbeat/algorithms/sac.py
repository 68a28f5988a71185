"""Soft actor-critic (Haarnoja et al., 2018; arXiv 1812.05905)."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from offbeat.base.errors import InputError
from offbeat.base.settings import fixed, flag, setting
from offbeat.learner.algorithm import ActorAlgorithm, Spec, ValueAlgorithm, q_metrics
from offbeat.learner.metrics import Metrics, occasionally
from offbeat.learner.state import State
from offbeat.nn.actors import PrimitivesActor, SquashedActor, with_spread_outputs
from offbeat.nn.categorical import MARGIN, CategoricalCritic
from offbeat.nn.critics import lowest_q, make_critics
from offbeat.nn.mlp import MLP
from offbeat.nn.running_statistics import RunningStatistics
from offbeat.nn.temperature import Temperature
from offbeat.replay.buffer import Sampling
from offbeat.replay.transition import Transition

# For an actor that was trained with no entropy bonus. The usual α would soon make it random.
ADOPTED_ALPHA = 0.02
ANCHOR_HALVED = 5000  # after this many updates
USUAL_ALPHA, USUAL_N_STEP, USUAL_HALF_LIFE = 0.1, 5, 0.06
# Of the discount's horizon, since the steps are an older policy's and bias a target.
_N_STEP_SHARE = 0.08
USUAL_ATOMS, FEWEST_ATOMS = 51, 2 * MARGIN + 2


@dataclass(frozen=True, kw_only=True)
class SoftActorCritic(ActorAlgorithm, ValueAlgorithm):
    """The actor, critics and temperature that SAC and CQL share."""

    _actor_architecture: ClassVar[tuple[str, ...]] = ("hidden", "actor_hidden")
    _first_values: ClassVar[Mapping[str, str]] = {"initial_alpha": "temperature"}

    actor_hidden: tuple[int, ...] | None = setting(
        None,
        "The widths of the actor's hidden layers, where they differ from --hidden.",
        at_least=1,
    )
    initial_alpha: float = setting(
        1.0,
        "The entropy temperature α at the start. An actor from another algorithm starts at 0.02 "
        "instead, unless this is given.",
        above=0,
    )
    target_entropy: float | None = setting(
        None,
        "The target entropy, which the temperature is tuned to reach. By default it is minus the "
        "number of action dimensions.",
    )
    alpha_lr: float = setting(1e-3, "The entropy temperature's learning rate.", above=0)
    grad_clip: float | None = setting(
        None, "Clip the norm of each network's gradient to this.", above=0
    )

    def init_networks(self, key: PRNGKeyArray, spec: Spec, critics: int = 2) -> dict[str, Any]:
        actor_key, critics_key = jax.random.split(key)
        inputs, actions, hidden = spec.observation_size, spec.action_size, self.widths(spec)
        return {
            "actor": SquashedActor(
                spec.mlp(actor_key, (inputs, *(self.actor_hidden or hidden), 2 * actions))
            ),
            "critics": make_critics(
                spec.mlp, critics_key, inputs, spec.actions, hidden, self.layer_norm, critics
            ),
            "temperature": Temperature.init(self.initial_alpha or USUAL_ALPHA),
        }

    def _adopt(self, weights: dict[str, np.ndarray], action_size: int) -> dict[str, np.ndarray]:
        # A lone critic becomes both: a random second one would win every minimum.
        twins = {n.replace("critics/0/", "critics/1/"): w for n, w in weights.items()}
        temperature = {
            "networks/temperature/log_alpha": np.array(np.log(ADOPTED_ALPHA), np.float32)
        }
        return temperature | twins | with_spread_outputs(weights, action_size)

    def wanted_entropy(self, action_size: int) -> float:
        return -action_size if self.target_entropy is None else self.target_entropy


@dataclass(frozen=True, kw_only=True)
class SAC(SoftActorCritic):
    """Soft actor-critic: learn continuous actions in a simulator, paid for reward and entropy."""

    name = "sac"
    learns_from = "simulator"
    _kin: ClassVar[tuple[str, ...]] = ("iql", "cql", "rebrac", "airl")
    _actor_architecture = (*SoftActorCritic._actor_architecture, "actor", "primitives")
    _critic_architecture = (*SoftActorCritic._critic_architecture, "atoms")
    _start_settings = (
        "critic_warmup",
        "anchor",
        "freeze_primitives",
        "running_normalization",
        "replay_half_life",
    )
    _steadying_advice = "--layer-norm, a lower --reward-scale or a lower --critic-lr"

    actor_schedule: Literal["cosine", "constant"] = ActorAlgorithm.default(
        "actor_schedule", "constant"
    )
    reward_normalization: Literal["std", "return-range", "none"] = ValueAlgorithm.default(
        "reward_normalization", "none"
    )
    # These are chosen for the return that a second on a CPU buys.
    batch_size: int = ActorAlgorithm.default("batch_size", 128)
    critic_lr: float = ValueAlgorithm.default("critic_lr", 2e-3)
    tau: float = ValueAlgorithm.default("tau", 0.02)
    n_step: int | None = setting(  # type: ignore[assignment]
        None,
        "The n of n-step returns: how many real rewards go into each TD target. By default it is "
        "0.08 / (1 - discount), from 1 to 5, and 1 with --init-from.",
        at_least=1,
        at_most=100,
    )
    initial_alpha: float | None = setting(  # type: ignore[assignment]
        None,
        "The entropy temperature α at the start. By default it is 0.1, or 0.02 for an actor from "
        "another algorithm.",
        above=0,
    )
    atoms: int | None = setting(
        None,
        "The number of atoms of a categorical critic, or 0 for a critic that regresses on its "
        "targets. By default it is 51, unless --init-from brings critics.",
        at_least=0,
        at_most=1000,
    )
    running_normalization: bool | None = setting(
        None,
        "Keep the observations' mean and standard deviation up to date after the warm-up. By "
        "default it is on where they are standardised, unless there is --init-from.",
    )
    replay_half_life: float | None = setting(
        None,
        "Sample recent steps more often: a step's chance halves with each such fraction of the "
        "replay buffer that is newer. 0 samples uniformly. By default it is 0.06 in a run of over "
        "50,000 steps that has no --init-from, --data or --prioritized-replay, and else 0.",
        at_least=0,
        at_most=1,
    )
    actor: Literal["gaussian", "mcp", "mcp2"] = setting(
        "gaussian",
        "The actor's distribution. It is one Gaussian, or a product of several under a softmax "
        "gate (mcp) or a sigmoid gate (mcp2).",
    )
    primitives: int | None = setting(
        None,
        "The number of Gaussians in that product. By default it is 8 for mcp, and 4 for mcp2.",
        at_least=1,
        at_most=1000,
    )
    freeze_primitives: bool = setting(
        False, "Keep the primitives of --init-from fixed, and train the gate alone."
    )
    alpha: float | None = setting(
        None, "A fixed entropy temperature α. By default the temperature is learned.", at_least=0
    )
    policy_delay: int = setting(
        3,
        "The actor and the temperature are updated once in this many updates.",
        at_least=1,
        at_most=1000,
    )
    critic_warmup: int | None = setting(
        None,
        "The number of updates at the start in which only the critics learn. By default there are "
        "none; with --init-from it is a tenth of the updates, at most 5,000.",
        at_least=0,
        below=2**31,
    )

    anchor: float | None = setting(
        None,
        "The weight of a penalty that holds the actor near its own actions in the replay buffer. "
        "It is halved after 5,000 updates, and goes on falling. By default it is 5 when "
        "fine-tuning, and else 0.",
        at_least=0,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        learned = ["target_entropy", "alpha_lr"]
        learned += ["initial_alpha"] * (self.initial_alpha != 1)  # which stored configs have
        if self.alpha is not None and (unused := self.changed(*learned)):
            raise InputError(
                f"--alpha fixes the temperature, and {flag(unused[0])} is for a learned one. "
                "Give one of them."
            )
        if self.atoms and self.atoms < FEWEST_ATOMS:
            raise InputError(f"--atoms {self.atoms} is too few. Give {FEWEST_ATOMS} or more, or 0.")
        if self.running_normalization and (
            self.freeze_primitives or not self.normalize_observations
        ):
            raise InputError(
                "--running-normalization needs --normalize-observations, and would move what "
                "--freeze-primitives keeps. Leave it out."
            )
        if self.replay_half_life and self.prioritized_replay:
            raise InputError(
                "--replay-half-life and --prioritized-replay are two ways to sample. "
                "Give one of them."
            )

    @classmethod
    def _migrated(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        former = {"atoms": 0, "running_normalization": False, "replay_half_life": 0.0}
        return super()._migrated(
            {k: v for k, v in former.items() if k in cls.fields()} | {**stored}
        )

    def _resolved(self, spec: Spec) -> Self:
        self.require(
            self.actor != "gaussian", "--actor mcp or mcp2", "primitives", "freeze_primitives"
        )
        self.require(spec.warm, "--init-from", "freeze_primitives")
        # Until the critics have learned what SAC's own values are, they would lead a good actor
        # astray.
        usual = min(spec.steps // 10, 5000) if spec.warm else 0
        warm_up = usual if self.critic_warmup is None else self.critic_warmup
        # Critics of narrow logs are wrong about all other actions, until those have been tried.
        anchor = 5.0 * spec.fine_tuning if self.anchor is None else self.anchor
        # A user's own update or networks may count on single steps, and on plain critics.
        own = type(self) is SAC and spec.mlp == MLP.init
        fresh, horizon = own and not spec.warm, 1 / max(1 - self.discount, 1e-9)
        # A short run needs all of its steps.
        by_age = fresh and spec.env_steps > self._usual_steps
        by_age &= not (spec.fine_tuning or self.prioritized_replay)
        parts: dict[str, Any] = {
            "n_step": min(USUAL_N_STEP, max(1, round(_N_STEP_SHARE * horizon))) if fresh else 1,
            "initial_alpha": USUAL_ALPHA if self.alpha is None else None,
            "atoms": USUAL_ATOMS * (own and not spec.warm_critics),
            "running_normalization": fresh and self.normalize_observations,
            "replay_half_life": USUAL_HALF_LIFE * by_age,
        }
        parts = {name: usual for name, usual in parts.items() if getattr(self, name) is None}
        resolved = super()._resolved(spec)
        return dataclasses.replace(resolved, critic_warmup=warm_up, anchor=anchor, **parts)

    def _usual_updates_per_step(self, env_steps: int) -> float:
        """A short run is short of steps, and a long one of time."""
        if type(self) is not SAC:
            return 1.0
        return round(min(1, max(0.25, self._usual_steps / max(env_steps, 1))), 2)

    @property
    def _sampling(self) -> Sampling:
        return dataclasses.replace(super()._sampling, half_life=self.replay_half_life or 0.0)

    @property
    def _primitives(self) -> int | None:
        return self.primitives or {"mcp": 8, "mcp2": 4}.get(self.actor)

    def _cautions(self, spec: Spec) -> list[str]:
        if not 0 < spec.steps <= (self.critic_warmup or 0):
            return []
        return [
            f"All {spec.steps:,} updates fall in the critics' warm-up, so the policy will not "
            "change. Lower --critic-warmup, or train for longer."
        ]

    def init(self, key: PRNGKeyArray, spec: Spec) -> State:
        networks = self.init_networks(key, spec, critics=0 if self.atoms else 2)
        if self.alpha is not None:
            del networks["temperature"]
        if self.actor != "gaussian" and (count := self._primitives):
            sizes = spec.observation_size, *(self.actor_hidden or self.widths(spec))
            primitives_key, gate_key = jax.random.split(key, 4)[2:]
            primitives = spec.mlp(primitives_key, (*sizes, count * 2 * spec.action_size))
            gate = spec.mlp(gate_key, (*sizes, count))
            networks["actor"] = PrimitivesActor(
                primitives, gate, self.actor, self.freeze_primitives
            )
        if self.atoms:
            sizes = spec.observation_size + spec.action_size, *self.widths(spec), self.atoms
            nets = (spec.mlp(own, sizes, self.layer_norm) for own in jax.random.split(key, 6)[4:])
            networks["critics"] = tuple(map(CategoricalCritic.of, nets))
        state = State.init(networks, spec.steps, targets=["critics"])
        if not self.running_normalization:
            return state
        return dataclasses.replace(state, statistics=RunningStatistics.init(spec.observation_size))

    def update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        if state.statistics is None:
            return self._update(state, batch, key)
        now = state.statistics.after(batch.observations, state.step)
        # The first batch must not change what saved weights do.
        before = jax.tree.map(lambda x, y: jnp.where(state.step > 0, x, y), state.statistics, now)
        networks, targets = before.unfold((state.networks, state.targets))
        rows, following = map(now.standardize, (batch.observations, batch.next_observations))
        state, metrics = self._update(
            dataclasses.replace(state, networks=networks, targets=targets, statistics=now),
            dataclasses.replace(batch, observations=rows, next_observations=following),
            key,
        )
        networks, targets = now.fold((state.networks, state.targets))
        return dataclasses.replace(state, networks=networks, targets=targets), metrics

    def _update(self, state: State, batch: Transition, key: PRNGKeyArray) -> tuple[State, Metrics]:
        target_noise, actor_noise = jax.random.normal(key, (2, *batch.actions.shape))
        targets = self.td_targets(state, batch, target_noise)
        state, metrics = self._step_critics(state, batch, targets, self.grad_clip)
        state = state.follow("critics", self.tau)

        due = None
        if self.policy_delay > 1 or self.critic_warmup:
            due = (state.step % self.policy_delay == 0) & (state.step >= (self.critic_warmup or 0))
        state, moved = occasionally(due, lambda s: self.move_actor(s, batch, actor_noise), state)
        return state, metrics | moved

    def _step_critics(
        self, state: State, batch: Transition, targets: Float[Array, "batch"], clip: float | None
    ) -> tuple[State, dict[str, Array]]:
        if not self.atoms:
            return super()._step_critics(state, batch, targets, clip)
        critics = tuple(critic.widened(targets) for critic in state.networks["critics"])
        inputs = jnp.concatenate([batch.observations, batch.actions], axis=1)
        labels = batch.weights[:, None] * critics[0].labels(targets)  # they have the same support

        def loss(critics: tuple[CategoricalCritic, ...]) -> tuple[Scalar, dict[str, Array]]:
            logits = [critic.net(inputs) for critic in critics]
            losses = [-(labels * jax.nn.log_softmax(own)).sum() / len(inputs) for own in logits]
            total = jnp.stack(losses).sum()
            q = jnp.stack([critic.mean(own) for critic, own in zip(critics, logits, strict=True)])
            return total, {"critic_loss": total / len(critics)} | q_metrics(q, targets)

        gradient, metrics = jax.grad(loss, has_aux=True)(critics)
        state = dataclasses.replace(state, networks=state.networks | {"critics": critics})
        return state.descend("critics", gradient, self.critic_lr, clip), metrics

    def temperature_of(self, state: State) -> Scalar:
        if self.alpha is None:
            return state.networks["temperature"].alpha
        return jnp.float32(self.alpha)

    def td_targets(
        self, state: State, batch: Transition, noise: Float[Array, "batch action"]
    ) -> Float[Array, "batch"]:
        actions, log_densities = state.networks["actor"](batch.next_observations).sample(noise)
        next_q = lowest_q(state.targets["critics"], batch.next_observations, actions)
        soft_value = next_q - self.temperature_of(state) * log_densities
        return batch.rewards + batch.discounts * soft_value

    def move_actor(
        self, state: State, batch: Transition, noise: Float[Array, "batch action"]
    ) -> tuple[State, dict[str, Array]]:
        """One step of the actor, and of the temperature if that is learned."""
        alpha = self.temperature_of(state)

        def value(actions: Float[Array, "batch action"]) -> Scalar:
            return lowest_q(state.networks["critics"], batch.observations, actions).sum()

        def loss(actor: SquashedActor) -> tuple[Scalar, tuple[Scalar, Float[Array, "batch"]]]:
            policy = actor(batch.observations)
            actions, log_densities = policy.sample(noise)
            # Q's slopes are taken by hand, because the anchor needs their size.
            total, slopes = jax.value_and_grad(value)(jax.lax.stop_gradient(actions))
            costs = alpha * log_densities - (slopes * actions).sum(axis=1)
            total_cost = costs.mean()
            if (pull := self._pull(actor, jnp.tanh(policy.mean), batch)) is not None:
                # Scaled so, a mean settles about 1 / (2 × weight) from the action that pulls it,
                # whatever the rewards' units.
                fading = 1 / (1 + state.step.astype("f") / ANCHOR_HALVED)
                total_cost += fading * jnp.linalg.norm(slopes, axis=1).mean() * pull
            return total_cost, (alpha * log_densities.mean() - total / len(costs), log_densities)

        gradient, (actor_loss, log_densities) = jax.grad(loss, has_aux=True)(
            state.networks["actor"]
        )
        metrics = {"actor_loss": actor_loss, "alpha_value": alpha, "entropy": -log_densities.mean()}
        state = self.step_actor(state, gradient, self.grad_clip)
        if self.alpha is None:
            metrics["alpha_loss"], gradient = jax.value_and_grad(Temperature.loss)(
                state.networks["temperature"], log_densities, self.wanted_entropy(noise.shape[1])
            )
            state = state.descend("temperature", gradient, self.alpha_lr, self.grad_clip)
        return state, metrics

    def _pull(
        self, actor: SquashedActor, means: Float[Array, "batch action"], batch: Transition
    ) -> Scalar | None:
        """The weighted squared distance from the actions that the actor is held near, if any."""
        if not self.anchor:
            return None
        distances = jnp.square(means - batch.actions).sum(axis=1)
        if (logged := batch.extras.get("logged")) is not None:  # it may beat the dataset
            distances *= ~logged / jnp.maximum((~logged).mean(), 1e-6)
        return self.anchor * distances.mean()


@dataclass(frozen=True, kw_only=True)
class RelabellingSAC(SAC):
    """SAC on rewards that a discriminator gives."""

    critic_lr: float = SAC.default("critic_lr", 1e-3)
    tau: float = SAC.default("tau", 0.005)
    policy_delay: int = SAC.default("policy_delay", 1)
    initial_alpha: float = SoftActorCritic.default("initial_alpha", 1.0)
    atoms: int | None = fixed(0)
    running_normalization: bool | None = fixed(False)
    # Rewards are relabelled one step at a time, and the discriminator needs a uniform sample.
    n_step: int = fixed(1)
    replay_half_life: float | None = fixed(0.0)
    prioritized_replay: bool = fixed(False)
    priority_alpha: float = fixed(0.0)
    priority_beta: float = fixed(0.0)
    priority_epsilon: float = fixed(0.0)
    reward_normalization: Literal["std", "return-range", "none"] = fixed("none")
    reward_scale: float = fixed(1.0)
    reward_offset: float = fixed(0.0)

    @property
    def _needs_rewards(self) -> bool:
        return False
