"""A ring of rows for each task or skill, and the meta-batches drawn from them on the device."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Scalar

from offbeat.base.errors import InputError
from offbeat.replay.buffer import Buffer, Sampling
from offbeat.replay.transition import Transition


class DeviceTaskBuffers(eqx.Module):
    """An owner's row number t lies in slot t % capacity. Owners with rows come first."""

    rows: Float[Array, "owners capacity width"]
    added: Int[Array, "owners"]

    def pick(self, key: PRNGKeyArray, count: int) -> Int[Array, "count"]:
        return jax.random.randint(key, (count,), 0, (self.added > 0).sum())

    def span(self, owners: Int[Array, "count"]) -> tuple[Int[Array, "count"], Int[Array, "count"]]:
        """The numbers of each owner's oldest row, and of the row after its newest."""
        return jnp.maximum(self.added[owners] - self.rows.shape[1], 0), self.added[owners]

    def draw(
        self,
        key: PRNGKeyArray,
        owners: Int[Array, "count"],
        size: int,
        in_order: bool = False,
        span: tuple[Int[Array, "count"], Int[Array, "count"]] | None = None,
    ) -> tuple[Float[Array, "count size width"], Bool[Array, "count size"]]:
        """Rows with replacement, or a run of them in order; and which are not padding."""
        first, end = (x[:, None] for x in span or self.span(owners))
        if in_order:
            start = jax.random.randint(key, first.shape, first, jnp.maximum(end - size, first) + 1)
            numbers = start + jnp.arange(size)[None]
        else:
            numbers = jax.random.randint(key, (len(owners), size), first, end)
        return self.rows[owners[:, None], numbers % self.rows.shape[1]], numbers < end


class TaskBatch(eqx.Module):
    """For each task a context, and transitions that lie task after task in flat arrays."""

    context: Float[Array, "tasks rows width"]
    present: Bool[Array, "tasks rows"]
    # For Kant an action is a one-hot skill, and a transition spans the steps that it was held.
    # The extra `standard_rewards` is the mean reward of those steps, in the context's units.
    transitions: Transition
    progress: Scalar | float = 0.0  # the share of the run's steps that came before this epoch


class SkillBatch(eqx.Module):
    """Paths of single skills. Each gives a context, and observations to name its skill at."""

    context: Float[Array, "paths rows width"]
    present: Bool[Array, "paths rows"]
    observations: Float[Array, "batch inputs"]
    skills: Int[Array, "paths"]
    progress: Scalar | float = 0.0


class MetaBatchShape(eqx.Module):
    tasks: int = eqx.field(static=True)
    transitions: int = eqx.field(static=True)
    context: int = eqx.field(static=True)
    in_order: bool = eqx.field(static=True)
    inputs: int = eqx.field(static=True)


class MultiTaskBuffer(Buffer):
    contexts: DeviceTaskBuffers  # recent rows for the encoder
    transitions: DeviceTaskBuffers  # all of them, as rows [s, a, s', r, discount, standard r]
    shape: MetaBatchShape
    progress: Scalar | float = 0.0

    def sample(self, key: PRNGKeyArray, sampling: Sampling, priorities: Any = None) -> TaskBatch:
        shape, (task_key, context_key, rows_key) = self.shape, jax.random.split(key, 3)
        tasks = self.transitions.pick(task_key, shape.tasks)
        context = self.contexts.draw(context_key, tasks, shape.context, shape.in_order)
        rows = jnp.concatenate(self.transitions.draw(rows_key, tasks, shape.transitions)[0])
        edges = shape.inputs, rows.shape[1] - 3 - shape.inputs, rows.shape[1] - 3
        observations, actions, following, numbers = jnp.split(rows, edges, axis=1)
        rewards, discounts, standard = numbers.T
        fields = observations, actions, rewards, following, discounts, jnp.ones(len(rows))
        steps = Transition(*fields, {"standard_rewards": standard})
        return TaskBatch(*context, steps, self.progress)


class SkillBuffer(Buffer):
    # The encoder's rows, each followed by how many rows of its path come before and after it.
    paths: DeviceTaskBuffers
    shape: MetaBatchShape
    progress: Scalar | float = 0.0

    def sample(self, key: PRNGKeyArray, sampling: Sampling, priorities: Any = None) -> SkillBatch:
        shape, paths = self.shape, self.paths
        skill_key, path_key, context_key, rows_key = jax.random.split(key, 4)
        skills = paths.pick(skill_key, shape.tasks)
        oldest, end = paths.span(skills)
        anchors = jax.random.randint(path_key, skills.shape, oldest, end)
        before, after = paths.rows[skills, anchors % paths.rows.shape[1], -2:].astype(int).T
        span = jnp.maximum(anchors - before, oldest), anchors + after + 1
        context, present = paths.draw(context_key, skills, shape.context, shape.in_order, span)
        rows = jnp.concatenate(paths.draw(rows_key, skills, shape.transitions, span=span)[0])
        observations = rows[:, : shape.inputs]
        return SkillBatch(context[:, :, :-2], present, observations, skills, self.progress)


class HostTaskBuffers:
    """The rings while episodes are added. They go to the device once for each phase of updates."""

    def __init__(self, owners: int, capacity: int, width: int) -> None:
        self._rows = np.zeros((owners, capacity, width), np.float32)
        self._added, self._capacity = np.zeros(owners, np.int32), capacity

    def add(self, owner: int, rows: Float[np.ndarray, "rows width"]) -> None:
        slots = (self._added[owner] + np.arange(len(rows))) % self._capacity
        self._rows[owner, slots[-self._capacity :]] = rows[-self._capacity :]
        self._added[owner] += len(rows)

    def clear(self, owner: int) -> None:
        self._added[owner] = 0

    def in_order(self, owner: int) -> Float[np.ndarray, "rows width"]:
        return self._rows[owner, self._slots(owner)]

    def filled(self) -> Float[np.ndarray, "rows width"]:
        return np.concatenate([self.in_order(owner) for owner in range(len(self._added))])

    def on_device(self) -> DeviceTaskBuffers:
        return DeviceTaskBuffers(jnp.array(self._rows), jnp.array(self._added))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Only the slots that are filled."""
        rows = self.filled()
        return {"added": self._added.copy(), "rows": rows, "capacity": np.array(self._capacity)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        if arrays["capacity"] != self._capacity:
            raise InputError(
                "the time limit or the replay's size has changed since the run began. Change it "
                "back."
            )
        self._added, rows = arrays["added"].copy(), arrays["rows"]
        for owner in range(len(self._added)):
            slots = self._slots(owner)
            self._rows[owner, slots], rows = rows[: len(slots)], rows[len(slots) :]

    def _slots(self, owner: int) -> Int[np.ndarray, "rows"]:
        added = self._added[owner]
        return np.arange(max(added - self._capacity, 0), added) % self._capacity
