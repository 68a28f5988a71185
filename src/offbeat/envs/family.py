"""Task families: one environment that can be set to any of many tasks."""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any, Literal, Protocol

import gymnasium as gym
import numpy as np

from offbeat.base.errors import InputError
from offbeat.envs.info import EnvInfo
from offbeat.envs.simulator import EnvironmentFailure

# Tasks to learn from, those that score a run as it goes, and those of `evaluate`.
Split = Literal["training", "validation", "test"]
_STREAMS = {"training": 0, "validation": 1, "test": 2}
_METHODS = "draw_tasks", "set_task"


class TaskFamily(Protocol):
    """What a Gymnasium environment needs to be a family of tasks. All share its spaces."""

    def draw_tasks(self, count: int, rng: np.random.Generator, held_out: bool) -> Sequence[Any]:
        """`count` tasks, or all that there are if those are fewer. A task may be any value.

        Use only `rng` for chance. It differs for held-out tasks, so a family with endless tasks
        may ignore `held_out`. One with a fixed list should split the list by it.
        """
        ...

    def set_task(self, task: Any) -> None:
        """Make `task` that of the episodes from the next reset on."""
        ...


def is_family(env: gym.Env) -> bool:
    return all(env.has_wrapper_attr(name) for name in _METHODS)


class Family:
    """A task family as offbeat drives it, with every fault caught."""

    def __init__(self, env: gym.Env) -> None:
        self.env, self.info = env, EnvInfo.of(env)
        if missing := [name for name in _METHODS if not env.has_wrapper_attr(name)]:
            raise InputError(
                f"{self.info.name} is a plain environment, not a family of tasks: it has no "
                f"{' or '.join(missing)}. Give it the methods of offbeat.TaskFamily, or use a "
                "family such as offbeat/PointGoal-v0."
            )

    def draw(self, count: int, split: Split, seed: int) -> list[Any]:
        """Tasks, each checked to have the family's spaces."""
        rng = np.random.default_rng([seed, _STREAMS[split], len(_STREAMS)])
        drawn = self._call("draw_tasks", count, rng, split != "training")
        listed = isinstance(drawn, Sequence) or (isinstance(drawn, np.ndarray) and drawn.ndim)
        if not listed or not len(drawn):
            raise InputError(
                f"draw_tasks of {self.info.name} gave no list of {split} tasks, but "
                f"{drawn!r:.60}. Return a list of at least one."
            )
        tasks = list(drawn[:count])
        for number, task in enumerate(tasks):
            self.select(task)
            self._check_spaces(f"{split} task {number}")
        return tasks

    def select(self, task: Any) -> None:
        self._call("set_task", task)

    def _check_spaces(self, task: str) -> None:
        now = EnvInfo.of(self.env)
        for what, first, found in (
            ("observations", self.info.observation_space, now.observation_space),
            ("actions", self.info.action_space, now.action_space),
        ):
            if found != first:
                raise InputError(
                    f"the tasks of {self.info.name} differ in their spaces: the {what} of {task} "
                    f"are {found}, and the family's are {first}. Give all tasks the same."
                )

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return self.env.get_wrapper_attr(method)(*arguments)
        except (Exception, SystemExit) as error:
            raise EnvironmentFailure(
                f"{method} of {self.info.name} failed: {type(error).__name__}: {error}"
            ) from error


def fingerprints(tasks: Sequence[Any]) -> list[str]:
    """A short checksum of each task, or none at all if the tasks are not plain data."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if callable(value):  # its attributes would not tell it from another
            raise TypeError
        return vars(value)

    try:
        texts = [json.dumps(task, default=plain, sort_keys=True) for task in tasks]
    except (TypeError, ValueError, RecursionError):
        return []
    return [hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts]


def overlap_warning(held_out: Sequence[Any], trained: Collection[str]) -> list[str]:
    """A warning if some held-out tasks have the fingerprints of training tasks."""
    seen = sum(fingerprint in trained for fingerprint in fingerprints(held_out))
    if not seen:
        return []
    return [
        f"{seen:,} of the {len(held_out):,} held-out tasks are also training tasks, so the score "
        "shows recognising a task, not meeting a new one. To keep them apart, have draw_tasks "
        "heed held_out."
    ]
