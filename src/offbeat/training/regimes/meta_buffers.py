"""The episodes of meta-training on their way into each task's buffers, and into checkpoints."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from offbeat.algorithms.meta import USUAL_EPISODE, MetaAlgorithm
from offbeat.base.ops import NUMPY
from offbeat.base.store import nest, under
from offbeat.envs.simulator import Episode
from offbeat.evaluation.rollout import transitions_of
from offbeat.learner.algorithm import Spec
from offbeat.policy.params import PolicyParams
from offbeat.policy.step import context
from offbeat.replay.multitask import HostTaskBuffers, MetaBatchShape, MultiTaskBuffer, SkillBuffer
from offbeat.spaces.transforms import Scalers
from offbeat.training.regimes.meta_epochs import PhaseKind, reasons


class Trajectory(NamedTuple):
    """An episode in the plant's units, and what it was played for."""

    episode: Episode
    skills: Int[np.ndarray, "steps"]  # 0 for PEARL
    kind: PhaseKind
    owner: int


class TaskBuffers:
    """The first episodes wait in the plant's units, because they decide the networks' units."""

    def __init__(
        self,
        algorithm: MetaAlgorithm,
        spec: Spec,
        tasks: int,
        replay_size: int,
        foreign_skills: bool = False,
    ) -> None:
        """With `foreign_skills`, the skill paths' rewards are another environment's."""
        self._algorithm, self._foreign_skills = algorithm, foreign_skills
        self.waiting: list[Trajectory] = []
        self._shape = MetaBatchShape(
            algorithm.meta_batch_size,
            algorithm.batch_size,
            algorithm.embedding_batch_size,
            algorithm.is_encoder_recurrent,
            spec.observation_size,
        )
        initial, prior, posterior = cast(
            tuple[int, int, int],
            (algorithm.num_initial_steps, algorithm.num_steps_prior, algorithm.num_steps_posterior),
        )
        # Each count of steps is rounded up to whole episodes.
        recent = max(initial, prior + posterior) + 2 * (spec.time_limit or 5 * USUAL_EPISODE)

        def buffers(owners: int, width: int, most: int = replay_size) -> HostTaskBuffers:
            # Twice an owner's share of the run is room enough.
            capacity = min(most, replay_size // owners, recent + 2 * spec.env_steps // owners)
            return HostTaskBuffers(owners, max(1, min(capacity, spec.env_steps)), width)

        width = algorithm.context_width(spec)
        transition = 2 * spec.observation_size + (algorithm.skills or spec.action_size) + 3
        self.buffers = {"contexts": buffers(tasks, width, recent), "rl": buffers(tasks, transition)}
        if reasons(algorithm):
            self.buffers["skills"] = buffers(algorithm.skills, width + 2)

    def task_buffer(self, progress: float = 0.0) -> MultiTaskBuffer:
        contexts, transitions = self.buffers["contexts"], self.buffers["rl"]
        rings = contexts.on_device(), transitions.on_device()
        return MultiTaskBuffer(*rings, self._shape, jnp.float32(progress))

    def skill_buffer(self, progress: float = 0.0) -> SkillBuffer:
        return SkillBuffer(self.buffers["skills"].on_device(), self._shape, jnp.float32(progress))

    def context(self, task: int, rng: np.random.Generator) -> Float[np.ndarray, "rows width"]:
        """A context such as updates see: rows drawn at random, or the newest in order."""
        rows, size = self.buffers["contexts"].in_order(task), self._shape.context
        return rows[-size:] if self._shape.in_order else rows[rng.integers(len(rows), size=size)]

    def flush(self, policy: PolicyParams, scalers: Scalers) -> None:
        """Move the waiting episodes into the buffers, in the units of `policy`."""
        for episode, skills, kind, owner in self.waiting:
            inputs = transitions_of(episode) | {"skill": skills[:, None]}
            if kind == "skill" and self._foreign_skills:
                inputs["reward"] = np.full_like(inputs["reward"], scalers.reward.center)
            rows, before = context(NUMPY, policy, inputs), np.arange(len(skills))
            if kind == "skill":
                self.buffers["skills"].add(owner, np.column_stack([rows, before, before[::-1]]))
                continue
            self.buffers["rl"].add(owner, self._transitions(episode, skills, scalers))
            if kind != "extra":
                self.buffers["contexts"].add(owner, rows)
        self.waiting = []

    def _transitions(
        self, episode: Episode, skills: Int[np.ndarray, "steps"], scalers: Scalers
    ) -> Float[np.ndarray, "decisions width"]:
        """One row for each decision, however many steps its skill was held."""
        algorithm, scaler, steps = self._algorithm, scalers.reward, np.arange(len(skills))
        starts = steps[:: (hold := algorithm.steps_per_action)]
        lengths = np.diff(starts, append=len(steps))
        ended = (steps == steps[-1]) & episode.terminated
        discount = cast(float, algorithm.discount)
        rewards = scaler(episode.rewards, ended, discount)
        standard = (episode.rewards - scaler.center) * (scaler.scale / algorithm.reward_scale)
        inputs = scalers.observation(episode.observations)
        if algorithm.skills:
            actions = np.equal.outer(skills[starts], np.arange(algorithm.skills))
        else:
            actions = scalers.action.to_network(episode.actions)
        numbers = (
            np.add.reduceat(rewards * discount ** (steps % hold), starts),
            np.where(ended[starts + lengths - 1], 0.0, discount**lengths),
            np.add.reduceat(standard, starts) / lengths,
        )
        return np.column_stack([inputs[starts], actions, inputs[starts + lengths], *numbers])

    def state(self) -> tuple[list[list], dict[str, np.ndarray]]:
        """JSON and arrays for `restore`."""
        arrays: dict[str, np.ndarray] = {}
        for name, buffers in self.buffers.items():
            arrays |= nest(name, buffers.to_arrays())
        if episodes := [one.episode for one in self.waiting]:
            arrays["waiting/skills"] = np.concatenate([one.skills for one in self.waiting])
            for name in "observations", "actions", "rewards":
                arrays[f"waiting/{name}"] = np.concatenate([getattr(e, name) for e in episodes])
        info = [[len(skills), e.terminated, e.seed, *rest] for e, skills, *rest in self.waiting]
        return info, arrays

    def restore(self, info: list[list], arrays: Mapping[str, np.ndarray]) -> None:
        for name, buffers in self.buffers.items():
            buffers.restore(under(name, arrays))
        stored, start = under("waiting", arrays), 0
        for number, (length, terminated, seed, kind, owner) in enumerate(info):
            steps, start = slice(start, start + length), start + length
            observations = stored["observations"][steps.start + number : start + number + 1]
            episode = Episode(
                observations, stored["actions"][steps], stored["rewards"][steps], terminated, seed
            )
            self.waiting.append(Trajectory(episode, stored["skills"][steps], kind, owner))
