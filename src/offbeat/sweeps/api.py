"""`sweep` and `train_seeds`, and resuming either."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from offbeat.algorithms.registry import algorithm_class
from offbeat.base.errors import InputError, about
from offbeat.base.files import PathLike, as_path
from offbeat.base.settings import refuse_unknown
from offbeat.data.episodes import Episodes
from offbeat.envs.make import EnvSource, resolved
from offbeat.learner.algorithm import Algorithm
from offbeat.runs.config import Config, SeedSettings
from offbeat.runs.folder import RUNS_FILE, Run
from offbeat.sweeps.executors.base import ExecutorSettings
from offbeat.sweeps.results import SweepResults, write_results
from offbeat.sweeps.runner import read_manifest, run_trials
from offbeat.sweeps.spec import read_seeds, read_sweep
from offbeat.sweeps.trials import Trial
from offbeat.training.api import ARGUMENTS, from_arguments
from offbeat.training.configs import config_from_dict


def sweep(
    file: PathLike,
    *,
    out: PathLike,
    ray: str | None = None,
    workers: int | None = None,
    cpus_per_run: int = 1,
    gpus_per_run: float | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Run the hyperparameter sweep in `file`, and return the rows of `out`/results.csv.

    Finished runs are skipped, and unfinished ones resumed. A run that fails raises nothing: its row
    has a `status` and a `reason`. The other arguments are the flags of `offbeat sweep`.
    """
    request, path = {"crew": ExecutorSettings.pick(locals()).to_dict()}, as_path(out, "--out")
    trials = read_sweep(as_path(file, "the sweep file"), path)
    return run_sweep(trials, path, request, overwrite, progress).rows


def train_seeds(
    algorithm: Algorithm,
    *,
    seeds: Sequence[int],
    out: PathLike,
    seeds_by: Literal["auto", "processes", "vmap"] = "auto",
    overwrite: bool = False,
    progress: bool = True,
    **arguments: Any,
) -> list[Run]:
    """`train` for each seed, side by side, in `out`/seed-0 and so on. Call it again to resume.

    It takes `train`'s other arguments, except `callback`. If a run fails, the others finish
    before a RunsFailedError says so.
    """
    refuse_unknown(arguments, ARGUMENTS - {"seed"})
    config, dataset = from_arguments(algorithm, arguments, progress)
    settings = SeedSettings(seeds=tuple(read_seeds(seeds, "seeds")), seeds_by=seeds_by)
    path = as_path(out, "--out")
    results = run_seeds(
        config, settings, path, overwrite, progress, dataset, resolved(arguments.get("env"))
    )
    results.raise_failures()
    return [Run(path / row["run"]) for row in results.rows]


def run_seeds(
    config: Config,
    settings: SeedSettings,
    out: Path,
    overwrite: bool = False,
    progress: bool = True,
    dataset: Episodes | None = None,
    env: EnvSource | None = None,
) -> SweepResults:
    seeds = read_seeds(settings.seeds, "--seeds")
    trials = [Trial(f"seed-{seed}", config.with_values(seed=seed), dataset, env) for seed in seeds]
    # `whole` says that the configs alone are enough to resume from.
    request = {"seeds_by": settings.seeds_by, "whole": not (dataset or callable(env))}
    return run_sweep(trials, out, request, overwrite, progress)


def resume_sweep(out: Path, device: str | None = None) -> SweepResults:
    """Resume the seeds or the sweep that was last started in `out`."""
    manifest, trials = read_manifest(out, device), []
    if not manifest.get("whole", True):
        raise InputError(
            f"the runs in {out} were given their logs or environment by a program. Call "
            "offbeat.train_seeds again to go on with them."
        )
    with about(out / RUNS_FILE):
        for name, run in manifest["runs"].items():
            if not (out / name).resolve().is_relative_to(out.resolve()):
                raise InputError(f"the run {name!r} lies outside it. Start the runs again.")
            values = run["config"] | ({"device": device} if device else {})
            config = config_from_dict(algorithm_class(values["algorithm"]), values)
            trials.append(Trial(name, dataclasses.replace(config, chosen=frozenset(run["chosen"]))))
    return run_sweep(trials, out, manifest, overwrite=False, progress=True)


def run_sweep(
    trials: Sequence[Trial], out: Path, request: Mapping[str, Any], overwrite: bool, progress: bool
) -> SweepResults:
    if "tune" in (manifest := read_manifest(out)):
        raise InputError(f"--out {out} is a folder of offbeat tune. Give another.")
    if not overwrite:
        known = manifest["earlier"] | manifest["runs"]
        # Runs in one folder differ only in their seed.
        begun = {Path(name).parent: run for name, run in known.items()}
        trials = [_as_begun(trial, begun.get(Path(trial.name).parent)) for trial in trials]
    with run_trials(trials, out, request, progress, overwrite) as (results, interruption):
        written = write_results(trials, results, out)
    if interruption:
        raise interruption
    return written


def _as_begun(trial: Trial, begun: Mapping[str, Any] | None) -> Trial:
    """With the defaults that its setting was begun with, so that all seeds of it stay alike."""
    config, values = trial.config, trial.config.to_dict()
    algorithm = type(config.algorithm)
    never_changed = not algorithm._migrated({})
    if not begun or never_changed or begun["config"]["algorithm"] != values["algorithm"]:
        return trial
    stored = algorithm._migrated(begun["config"])
    left_open = (
        {*algorithm.fields(), "steps", "updates_per_step"} - config.chosen - {*begun["chosen"]}
    )
    values |= {key: stored[key] for key in left_open & stored.keys()}
    kept = config.with_values(**{key: values.get(key) for key in ("steps", "updates_per_step")})
    return dataclasses.replace(
        trial, config=dataclasses.replace(kept, algorithm=algorithm.pick(values))
    )
