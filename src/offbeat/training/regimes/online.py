"""Online RL: learning in an environment, perhaps with a dataset, and perhaps after it."""

import dataclasses
from typing import ClassVar

from offbeat.base.errors import InputError, count
from offbeat.data.episodes import Episodes
from offbeat.envs.wrappers import WithHistory
from offbeat.learner.algorithm import Spec, ValueAlgorithm
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import MOST_STEPS, Config
from offbeat.training.job import Job
from offbeat.training.problem import Problem
from offbeat.training.regimes.base import Loop, Regime
from offbeat.training.regimes.jax_loop import JaxLoop, runs_in_jax
from offbeat.training.regimes.online_loop import OnlineLoop
from offbeat.training.run_state import RunState
from offbeat.training.scalers import SHORTEST_WARMUP
from offbeat.training.schedule import Schedule, steps_of
from offbeat.training.warm_start import Initialization

# Enough that a call into the compiled block costs little beside its updates.
USUAL_ROUND = 20
USUAL_LOGS_SHARE = 0.5


class ReplayRegime(Regime):
    """Any regime that takes steps in an environment, and samples them from one replay buffer."""

    steps_per_warmup_step: ClassVar[int] = 10

    def schedule(self, config: Config, has_data: bool) -> Schedule:
        algorithm, online = config.algorithm, config.online
        if not isinstance(algorithm, ValueAlgorithm):
            raise InputError(
                f"{algorithm.name} does not learn from rewards, so it cannot go on online. "
                "Train iql or sac with --init-from its run."
            )
        steps, offline_steps, env_steps = steps_of(config), 0, steps_of(config)
        if online.online_steps is not None:
            fresh = algorithm.learns_from == "logs" and not config.run.init_from
            steps = offline_steps = steps if fresh or config.run.steps is not None else 0
            env_steps = online.online_steps
            if steps and (algorithm.learns_from == "simulator" or not has_data):
                raise InputError(
                    f"here --steps and --online-steps would both count steps of {algorithm.name} "
                    "in the simulator. Give one of them."
                )
        if online.logs_share and not has_data:
            raise InputError("--logs-share needs logs. Give them with --data, or leave it out.")
        share = USUAL_LOGS_SHARE * has_data if online.logs_share is None else online.logs_share
        rows, warmup = algorithm._sampling.batch_size, online.warmup_steps
        warmup = min(env_steps // self.steps_per_warmup_step, 5000) if warmup is None else warmup
        every = online.update_every or -(-USUAL_ROUND // online.num_envs) * online.num_envs
        offline_rows = min(round(share * rows), rows - 1)
        from_nothing = not (has_data or config.run.init_from)
        usual = algorithm._usual_updates_per_step(env_steps) if from_nothing else 1.0
        ratio = online.updates_per_step or usual
        schedule = Schedule(
            offline_steps,
            env_steps,
            online=True,
            fine_tunes=online.online_steps is not None or offline_rows > 0,
            warmup=warmup,
            update_every=every,
            updates_per_step=ratio,
            capacity=max(1, min(online.replay_size, env_steps)),
            offline_rows=offline_rows,
            settings={"steps": steps, "warmup_steps": warmup, "update_every": every}
            | {"updates_per_step": ratio, "logs_share": share if has_data else None},
        )
        if max(schedule.updates, schedule.steps) > MOST_STEPS:
            raise InputError(
                f"the run would take over {MOST_STEPS:,} steps or updates. Lower "
                "--updates-per-step, or the number of steps."
            )
        return schedule

    def initialize(self, config: Config, problem: Problem, schedule: Schedule) -> Initialization:
        start = super().initialize(config, problem, schedule)
        if not start.unfitted or schedule.warmup >= SHORTEST_WARMUP:
            return start
        note = (
            f"A warm-up of {count(schedule.warmup, 'step')} is too short to measure the spread of "
            f"{' and '.join(f'{name}s' for name in start.unfitted)}, so they are not standardised. "
            f"Give --warmup-steps {SHORTEST_WARMUP} or more if they are far from ±1."
        )
        return dataclasses.replace(start, unfitted=(), notes=[*start.notes, note])

    def replay_bytes(self, config: Config, schedule: Schedule, spec: Spec) -> int:
        return schedule.capacity * 4 * (2 * len(spec.columns) + spec.action_size + 3)

    def warnings(self, job: Job, data: Episodes | None) -> list[str]:
        return super().warnings(job, data) + schedule_warnings(job)


class OnlineRegime(ReplayRegime):
    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        if runs_in_jax(state.job, self.inputs.info, checkpoint):
            return JaxLoop(state, checkpoint)
        history, limit = state.scalers.history, state.scalers.rate_limit
        return OnlineLoop(
            state, checkpoint, lambda env: WithHistory(env, history, limit) if history else env
        )


def schedule_warnings(job: Job) -> list[str]:
    schedule, warnings = job.schedule, []
    if job.algorithm._sampling.with_returns and not (
        schedule.offline_steps or schedule.offline_rows
    ):
        warnings.append("--cal-ql bounds values on logged steps only, and this run draws none.")
    if schedule.env_steps and schedule.updates == schedule.offline_steps:
        warnings.append(
            f"No update falls in the {schedule.env_steps:,} steps in the simulator. Lower "
            "--warmup-steps, or raise --updates-per-step or the number of steps."
        )
    return warnings
