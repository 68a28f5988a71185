"""Starting and resuming a run."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path

import jax

from offbeat.algorithms.registry import algorithm_class
from offbeat.base.errors import about
from offbeat.base.files import write_text
from offbeat.base.signals import stop_requests
from offbeat.data.checks import find_warnings
from offbeat.data.episodes import Episodes
from offbeat.data.formats import stored
from offbeat.envs.make import EnvSource
from offbeat.learner.device import choose, unused_gpu_warning
from offbeat.policy.reward import REWARD_FILE
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint, load_latest
from offbeat.runs.config import Config
from offbeat.runs.folder import CONFIG_FILE, DATA_FILE, Run
from offbeat.training.configs import config_from_dict
from offbeat.training.context import RunContext
from offbeat.training.job import Job
from offbeat.training.regimes.base import Regime
from offbeat.training.run_state import RunState
from offbeat.training.setup import set_up
from offbeat.training.trainer import Trainer

logger = logging.getLogger(__name__)


def start_run(
    config: Config,
    out: Path,
    data: Episodes | None = None,
    env: EnvSource | None = None,
    notes: Sequence[str] = (),
    overwrite: bool = False,
    context: RunContext = RunContext(),
) -> Run:
    """Run `config`. `data` and `env` stand in for the config's own."""
    folder.check_free(out, overwrite)
    with jax.default_device(choose(config.run.device)):
        setup = set_up(config, out, data, env, context.progress)
        job, regime, warnings = setup.job, setup.regime, [*notes, *setup.warnings]
        for warning in warnings:
            if not (data and warning in find_warnings(data)):  # loading it has shown those
                logger.warning(warning)

        with stop_requests() as stop, folder.locked(out):
            folder.check_free(out, overwrite)  # again, now that no other process can be here
            folder.clear(out)
            if setup.data and job.config.run.data == (DATA_FILE,):
                stored.write(setup.data, out / DATA_FILE)
            del setup  # the job has its own copy of the dataset
            write_text(out / CONFIG_FILE, folder.config_text(job.config.to_dict()))
            return _train(job, regime, Run(out), context, stop, warnings, None)


def resume_run(
    run: Run,
    env: EnvSource | None,
    device: str | None,
    context: RunContext,
    data: Episodes | None = None,
    checkpoint_every: int | None = None,
) -> Run:
    """Finish the run. `data` is the dataset that its config names, if that is read already."""
    if run.finished:
        if not (damaged := folder.damaged_result(run)):
            return run
        logger.warning(f"{damaged} is damaged. Going on from the latest checkpoint.")
    # A run from before this check goes on with the data that it began with.
    values = run.config
    if values.get("observations") or values.get("actions"):
        values = {"check_sentinels": False} | values
    with about(run.path / CONFIG_FILE):
        algorithm = algorithm_class(values.get("algorithm"))
        config = config_from_dict(algorithm, algorithm._migrated(values))
    changes = {"device": device, "checkpoint_every": checkpoint_every}
    config = config.with_values(**{k: value for k, value in changes.items() if value is not None})
    chosen = choose(config.run.device)
    with stop_requests() as stop, folder.locked(run.path), jax.default_device(chosen):
        checkpoint = load_latest(run.path)
        setup = set_up(config, run.path, data, env, context.progress, True, checkpoint)
        job, regime, warnings = setup.job, setup.regime, setup.warnings
        del setup, data
        for warning in unused_gpu_warning(config.run.device):
            logger.warning(warning)
        if checkpoint and job.env is None and checkpoint.progress.best_step is not None:
            logger.warning("Going on without evaluations: pass the factory to resume(env=...).")
        return _train(job, regime, run, context, stop, warnings, checkpoint)


def _train(
    job: Job,
    regime: Regime,
    run: Run,
    context: RunContext,
    stop: threading.Event,
    warnings: list[str],
    checkpoint: Checkpoint | None,
) -> Run:
    # A copy, so that resuming does not depend on the other run.
    if job.given_reward and not (run.path / REWARD_FILE).exists():
        job.given_reward.save(run.path / REWARD_FILE)
    state = RunState(job, run, context, stop, checkpoint)
    if not checkpoint:
        state.progress.warnings += map(str, warnings)
    Trainer(state, regime, checkpoint).run()
    return run
