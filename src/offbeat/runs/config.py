"""A run's configuration: flat keys, named like the flags."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from offbeat.algorithms.registry import reference
from offbeat.base.settings import Settings, setting
from offbeat.data.options import DataOptions
from offbeat.dynamics.settings import KEEP_HELP
from offbeat.envs.make import ENV_KWARGS_HELP

if TYPE_CHECKING:
    from offbeat.learner.algorithm import Algorithm

MOST_STEPS = 2**31 - 2
OTHER_RUNS = "init_from", "reward_from", "skills", "model"  # the keys that name them


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    data: tuple[str, ...] | None = setting(
        None, "The dataset: files, folders, globs or Minari ids. Several are combined."
    )
    env: str | None = setting(
        None,
        "The environment: a Gymnasium id, MODULE:ID, or a plant model's folder. Offline training "
        "takes only the action bounds, the time limit and its evaluations from it.",
    )
    steps: int | None = setting(
        None,
        "The number of gradient updates on the dataset, or of environment steps for a run that is "
        "online from the start. By default it is 50000, or 0 before fine-tuning; for dpc 1000, "
        "for diayn 20000, for kant 300000, and for pearl 1500 episodes, within 150000 to 300000.",
        at_least=0,
        at_most=MOST_STEPS,
    )
    seed: int = setting(
        0,
        "The seed of the initial weights, every batch and every episode.",
        at_least=0,
        below=2**32,
    )
    init_from: str | None = setting(
        None, "Start from the weights of a run, a checkpoint or a CORL checkpoint."
    )
    reward_from: str | None = setting(
        None,
        "Learn from the reward of an airl run, or an earlier one from its checkpoints folder, in "
        "place of the environment's or the dataset's own.",
    )
    max_move: tuple[float, ...] | None = setting(
        None,
        "A rate limit: how far an action may move in one step, in its own units. Give one value, "
        "or one for each action. The policy enforces it, from the last action applied.",
        above=0,
    )
    keep: tuple[str, ...] | None = setting(None, KEEP_HELP)
    eval_every: int = setting(
        5000,
        "The number of steps between evaluations in --env. 0 evaluates only at the end.",
        at_least=0,
    )
    eval_episodes: int | None = setting(
        None,
        "The number of episodes in each evaluation, and 0 turns evaluations off. By default it is "
        "10, which diayn rounds up to a multiple of its skills; for kant and pearl it is 3 on "
        "each task.",
        at_least=0,
    )
    max_episode_steps: int | None = setting(None, "The environment's time limit.", at_least=1)
    env_kwargs: dict[str, Any] | None = setting(None, ENV_KWARGS_HELP)
    checkpoint_every: int = setting(
        5000,
        "The number of steps between checkpoints. 0 saves only at the start and the end.",
        at_least=0,
    )
    log_every: int = setting(500, "The number of steps between rows of metrics.jsonl.", at_least=1)
    device: Literal["auto", "cpu", "gpu"] = setting(
        "auto", "The device to train on. auto takes a GPU if JAX finds one."
    )
    device_memory: float | None = setting(
        None,
        "The megabytes of the device that the dataset may take. A larger one is streamed to it in "
        "shuffled shards. By default it may take half of a GPU.",
        above=0,
    )

    def to_dict(self) -> dict[str, Any]:
        one = self.data and len(self.data) == 1
        return super().to_dict() | ({"data": self.data[0]} if self.data and one else {})


@dataclass(frozen=True, kw_only=True)
class OnlineSettings(Settings):
    online_steps: int | None = setting(
        None,
        "Fine-tune online for this many steps in --env. The dataset is --data, or else that of "
        "the --init-from run.",
        at_least=0,
        at_most=MOST_STEPS,
    )
    logs_share: float | None = setting(
        None,
        "The share of each batch that comes from the dataset, and not from the replay buffer. By "
        "default it is half, where there is a dataset.",
        at_least=0,
        below=1,
    )
    num_envs: int = setting(
        1, "The number of environments, which are stepped in turn.", at_least=1, at_most=4096
    )
    warmup_steps: int | None = setting(
        None,
        "The number of steps before the first update. They are random, unless the policy is "
        "trained already. By default it is a tenth of the run (for diayn a twentieth), at most "
        "5,000.",
        at_least=0,
    )
    updates_per_step: float | None = setting(
        None,
        "The update-to-data ratio. 0.2 is one update in five steps. By default it is 1; for sac "
        "without a dataset or --init-from, it falls past 50,000 steps, to 0.25 at 200,000.",
        above=0,
        at_most=1000,
    )
    update_every: int | None = setting(
        None,
        "The number of steps between blocks of updates. By default it is 20, rounded up to a "
        "multiple of --num-envs.",
        at_least=1,
    )
    replay_size: int = setting(
        1_000_000,
        "The capacity of the replay buffer, in steps. In meta-training, the tasks share it evenly.",
        at_least=1,
    )

    def chosen(self) -> OnlineSettings:
        """Without a ratio of 1, which stored configs have even where it does nothing."""
        return (
            dataclasses.replace(self, updates_per_step=None) if self.updates_per_step == 1 else self
        )


@dataclass(frozen=True, kw_only=True)
class SkillSettings(Settings):
    """Where the skills of a hierarchical policy come from."""

    title: ClassVar[str] = "skills"

    skills: str | None = setting(
        None, "A diayn run or policy file. Without it, diayn is trained first, in RUN/skills."
    )
    skill_steps: int | None = setting(
        None,
        "The number of steps of that diayn run. By default it is diayn's own.",
        at_least=0,
        at_most=MOST_STEPS,
    )
    skill_env: str | None = setting(
        None,
        "A Gymnasium id to discover skills and collect their trajectories in. By default the "
        "meta-training tasks serve.",
    )


@dataclass(frozen=True, kw_only=True)
class SeedSettings(Settings):
    seeds: tuple[int, ...] | None = setting(
        None,
        "Make a run for each of these seeds, in RUN/seed-N, in parallel.",
        at_least=0,
        below=2**32,
    )
    seeds_by: Literal["auto", "processes", "vmap"] = setting(
        "auto",
        "How the seeds run in parallel. auto is one program under vmap on a GPU, and one process "
        "for each core on a CPU.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(bool(self.seeds), "--seeds", "seeds_by")


@dataclass(frozen=True, kw_only=True)
class LoggerSettings(Settings):
    tensorboard: bool = setting(False, "Also write the metrics to RUN/tensorboard.")
    wandb: bool = setting(False, "Also send the config and the metrics to Weights & Biases.")
    project: str | None = setting(None, "The Weights & Biases project. By default it is offbeat.")
    group: str | None = setting(None, "The Weights & Biases group of runs.")
    name: str | None = setting(
        None, "The run's name in Weights & Biases. By default it is the end of the run's path."
    )

    def __post_init__(self) -> None:
        for key in "project", "group", "name":  # YAML reads some names as numbers or dates
            if not isinstance(value := getattr(self, key), str | None | list | dict):
                object.__setattr__(self, key, str(value))
        super().__post_init__()


@dataclass(frozen=True)
class Config:
    algorithm: Algorithm
    run: RunSettings
    data: DataOptions
    # The settings that the user chose. Saved weights may decide the others.
    chosen: frozenset[str] = frozenset()
    online: OnlineSettings = dataclasses.field(default_factory=OnlineSettings)
    loggers: LoggerSettings = dataclasses.field(default_factory=LoggerSettings)
    regime: Settings = dataclasses.field(default_factory=Settings)  # its regime's own

    def to_dict(self) -> dict[str, Any]:
        values = {"algorithm": reference(type(self.algorithm))} | self.run.to_dict()
        if self.online != OnlineSettings():
            values |= self.online.to_dict()
        values |= self.regime.to_dict()
        if self.loggers != LoggerSettings():
            values |= self.loggers.to_dict()
        return values | self.data.to_dict() | self.algorithm.to_dict()

    def with_values(self, **values: Any) -> Config:
        """A copy with other values of any settings but the algorithm's."""
        groups = {}
        for name in "run", "data", "online", "loggers", "regime":
            group = getattr(self, name)
            own = {key: values.pop(key) for key in group.fields().keys() & values.keys()}
            groups[name] = dataclasses.replace(group, **own) if own else group
        assert not values, values
        return dataclasses.replace(self, **groups)
