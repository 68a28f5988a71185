"""`sweep` and `train_seeds`, and going on with either."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from offbeat.algorithms.registry import algorithm_class
from offbeat.base.errors import InputError, about
from offbeat.base.files import PathLike, as_path
from offbeat.base.settings import refuse_unknown
from offbeat.data.episodes import Episodes
from offbeat.envs.make import EnvSource
from offbeat.learner.algorithm import Algorithm
from offbeat.learner.device import choose, cores
from offbeat.runs.config import Config, SeedSettings
from offbeat.runs.folder import RUNS_FILE, Run
from offbeat.sweeps.executors.base import CrewSettings
from offbeat.sweeps.results import Results, interruption, write_results
from offbeat.sweeps.runner import conducted, read_record, saved_crew
from offbeat.sweeps.spec import read_seeds, read_sweep
from offbeat.sweeps.trials import Order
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
    """Make the runs of a sweep file in the folder `out`, and return the rows of its results.csv.

    Finished runs are skipped, and unfinished ones resumed. A run that fails raises nothing: its row
    has a `status` and a `reason`. The other arguments are the flags of `offbeat sweep`.
    """
    crew, place = CrewSettings.pick(locals()), as_path(out, "--out")
    orders = read_sweep(as_path(file, "the sweep file"), place)
    return run_orders(orders, place, crew, overwrite, progress).rows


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
    """`train` for each seed, side by side, in the folders `out`/seed-0, ... Call it again to go on.

    It takes `train`'s other arguments, except `callback`. If a run fails, the others finish
    before a RunsFailedError says so.
    """
    refuse_unknown(arguments, ARGUMENTS - {"seed"})
    config, dataset = from_arguments(algorithm, arguments, progress)
    settings = SeedSettings(seeds=tuple(read_seeds(seeds, "seeds")), seeds_by=seeds_by)
    place = as_path(out, "--out")
    results = run_seeds(config, settings, place, overwrite, progress, dataset, arguments.get("env"))
    results.raise_failures()
    return [Run(place / row["run"]) for row in results.rows]


def run_seeds(
    config: Config,
    settings: SeedSettings,
    out: Path,
    overwrite: bool = False,
    progress: bool = True,
    dataset: Episodes | None = None,
    env: EnvSource | None = None,
) -> Results:
    seeds = read_seeds(settings.seeds, "--seeds")
    orders = [Order(f"seed-{seed}", config.with_values(seed=seed), dataset, env) for seed in seeds]
    about = {"seeds_by": settings.seeds_by, "whole": not (dataset or callable(env))}
    return _run_seeds(orders, out, about, overwrite, progress)


def run_orders(
    orders: Sequence[Order], out: Path, crew: CrewSettings, overwrite: bool, progress: bool
) -> Results:
    return _conduct(orders, out, crew, {"crew": crew.to_dict()}, overwrite, progress)


def resume_all(out: Path, device: str | None = None) -> Results:
    """Go on with the seeds or the sweep that was last started in `out`."""
    record, orders = read_record(out), []
    if not record.get("whole", True):
        raise InputError(
            f"the runs in {out} were given their logs or environment by a program. Call "
            "offbeat.train_seeds again to go on with them."
        )
    with about(out / RUNS_FILE):
        for name, run in record["runs"].items():
            if not (out / name).resolve().is_relative_to(out.resolve()):
                raise InputError(f"the run {name!r} lies outside it. Start the runs again.")
            values = run["config"] | ({"device": device} if device else {})
            config = config_from_dict(algorithm_class(values["algorithm"]), values)
            orders.append(Order(name, dataclasses.replace(config, chosen=frozenset(run["chosen"]))))
    if "seeds_by" in record:
        return _run_seeds(orders, out, {"seeds_by": record["seeds_by"]}, False, True)
    return run_orders(orders, out, CrewSettings.pick(saved_crew(record, device)), False, True)


def _run_seeds(
    orders: Sequence[Order], out: Path, about: dict[str, Any], overwrite: bool, progress: bool
) -> Results:
    # A GPU is idle under one small network, whereas a CPU is fastest with a process to a core.
    on_cpu = choose(orders[0].config.run.device).platform == "cpu"
    together = about["seeds_by"] == "vmap" or (about["seeds_by"] == "auto" and not on_cpu)
    crew = CrewSettings(cpus_per_run=max(1, len(cores()) // len(orders)))
    return _conduct(orders, out, crew, about, overwrite, progress, together)


def _conduct(
    orders: Sequence[Order],
    out: Path,
    crew: CrewSettings,
    about: dict[str, Any],
    overwrite: bool,
    progress: bool,
    together: bool = False,
) -> Results:
    if "tune" in read_record(out):
        raise InputError(f"--out {out} is a folder of offbeat tune. Give another.")
    with conducted(
        orders, out, crew, about, progress=progress, together=together, overwrite=overwrite
    ) as (outcomes, stopped):
        results = write_results(orders, outcomes, out)
    if stopped:
        raise interruption(outcomes, out)
    return results
