"""How long a run learns from logs and in a simulator, and when its updates fall."""

import dataclasses
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from offbeat.base.errors import InputError
from offbeat.base.settings import flag
from offbeat.learner.algorithm import ValueAlgorithm
from offbeat.runs.config import MOST_STEPS, Config

# Enough that a call into the compiled block costs little beside its updates.
USUAL_ROUND = 20
USUAL_LOGS_SHARE = 0.5


@dataclass(frozen=True)
class Schedule:
    """A run's steps are its updates on logs alone, and then its steps in a simulator."""

    offline_steps: int
    env_steps: int = 0
    online: bool = False
    epochs: bool = False  # meta-training, whose epochs take the place of the schedule below
    warmup: int = 0
    round: int = 1
    ratio: float = 1.0
    capacity: int = 1
    from_logs: int = 0  # rows of each online batch

    @property
    def steps(self) -> int:
        return self.offline_steps + self.env_steps

    @property
    def updates(self) -> int:
        return self.updates_by(self.env_steps)

    def updates_by(self, env_step: int) -> int:
        """All the updates that are due after this many steps in the simulator."""
        return self.offline_steps + int(max(0, env_step - self.warmup) * self._exact_ratio)

    def ends_round(self, env_step: int) -> bool:
        """Whether the steps so far now go into the replay, and their updates follow."""
        since = env_step - self.warmup
        return env_step == self.env_steps or (since >= 0 and since % self.round == 0)

    @cached_property
    def _exact_ratio(self) -> Fraction:
        return Fraction(str(self.ratio))  # as floats, 0.29 × 100 is under 29


def learns_online(config: Config, has_logs: bool) -> bool:
    kind = config.algorithm.learns_from
    by_nature = kind == "simulator" or (kind == "either" and not has_logs)
    return by_nature or config.online.online_steps is not None


def make_plan(config: Config, has_logs: bool) -> tuple[Config, Schedule]:
    """The plan, and the config with the settings that were left open filled in."""
    algorithm, run, online = config.algorithm, config.run, config.online
    steps = algorithm.usual_steps if run.steps is None else run.steps
    if not learns_online(config, has_logs):
        if idle := [*online.changes()]:
            raise InputError(
                f"{flag(idle[0])} does nothing while {algorithm.name} learns from logs alone. "
                "Add --online-steps N, or leave it out."
            )
        return config.with_run(steps=steps), Schedule(steps)
    if algorithm.given == "task":
        return config.with_run(steps=steps), Schedule(0, steps, online=True, epochs=True)
    if not isinstance(algorithm, ValueAlgorithm):
        raise InputError(
            f"{algorithm.name} does not learn from rewards, so it cannot go on online. "
            "Train iql or sac with --init-from its run."
        )

    if online.online_steps is None:
        offline_steps, env_steps = 0, steps
    else:
        fresh = algorithm.learns_from == "logs" and not run.init_from
        steps = offline_steps = steps if fresh or run.steps is not None else 0
        env_steps = online.online_steps
        if steps and (algorithm.learns_from == "simulator" or not has_logs):
            raise InputError(
                f"here --steps and --online-steps would both count steps of {algorithm.name} in "
                "the simulator. Give one of them."
            )
    share = online.logs_share
    if algorithm.imitates and share is not None:
        raise InputError(
            f"{algorithm.name} always takes as many demonstrations as steps of its own. "
            "Leave --logs-share out."
        )
    if share and not has_logs:
        raise InputError("--logs-share needs logs. Give them with --data, or leave it out.")
    if share is None:
        share = USUAL_LOGS_SHARE if has_logs else 0.0
    # Random steps belong to no skill, so they only confuse a discriminator of skills.
    usual_warmup = min(env_steps // (20 if algorithm.given else 10), 5000)
    whole_turns = -(-USUAL_ROUND // online.num_envs) * online.num_envs
    plan = Schedule(
        offline_steps=offline_steps,
        env_steps=env_steps,
        online=True,
        warmup=usual_warmup if online.warmup_steps is None else online.warmup_steps,
        round=online.update_every or whole_turns,
        ratio=online.updates_per_step,
        capacity=max(1, min(online.replay_size, env_steps)),
        from_logs=min(round(share * algorithm.batch_rows), algorithm.batch_rows - 1),
    )
    if max(plan.updates, plan.steps) > MOST_STEPS:
        raise InputError(
            f"the run would take over {MOST_STEPS:,} steps or updates. Lower --updates-per-step, "
            "or the number of steps."
        )
    online = dataclasses.replace(
        online,
        warmup_steps=plan.warmup,
        update_every=plan.round,
        logs_share=share if has_logs and not algorithm.imitates else None,
    )
    return dataclasses.replace(config.with_run(steps=steps), online=online), plan
