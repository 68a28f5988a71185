"""Running a list of trials: check them all, skip the finished, and give an executor the rest.

A folder's manifest, `runs.json`, holds the trials' configs and the request that started them.
A request has `crew`, the stored name of the executor's settings, or else `seeds_by`.
"""

import json
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from offbeat.base.errors import InputError, Interrupted, count, listing
from offbeat.base.files import write_text
from offbeat.base.formatting import number, printable, quoted
from offbeat.base.progress import ProgressBar
from offbeat.base.signals import stop_requests
from offbeat.data.checks import find_warnings
from offbeat.learner.device import choose, cores
from offbeat.runs import folder
from offbeat.runs.config import LoggerSettings
from offbeat.runs.folder import CONFIG_FILE, REPORT_FILE, RUNS_FILE, Run
from offbeat.sweeps.executors.base import Executor, ExecutorSettings
from offbeat.sweeps.executors.process import ProcessExecutor
from offbeat.sweeps.executors.ray import RayExecutor
from offbeat.sweeps.executors.vmap import VmapExecutor
from offbeat.sweeps.results import RESULTS_FILE
from offbeat.sweeps.trials import FINISHED, STOPPED, Trial, TrialChecker, TrialResult

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# These may differ from one start to the next, since they do not change what a run learns.
INCIDENTAL = "device", "checkpoint_every", *LoggerSettings.fields()


def check_out_folder(out: Path) -> None:
    """Refuse a folder in which something else would be replaced."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Give a folder for the runs.")
    if folder.is_run(out):
        raise InputError(f"--out {out} holds a single run. Give another folder.")
    taken = [name for name in (RESULTS_FILE, REPORT_FILE) if (out / name).exists()]
    if taken and not (out / RUNS_FILE).exists():
        raise InputError(f"--out {out} holds a {taken[0]} of its own. Give another folder.")


def read_manifest(out: Path, device: str | None = None) -> dict[str, Any]:
    """What was last asked for in this folder, less any GPU if `device` is now the CPU."""
    if not (out / RUNS_FILE).exists():
        return {"runs": {}, "earlier": {}}
    manifest = folder.read_json(out / RUNS_FILE)
    if not {"format_version", "runs"} <= manifest.keys():
        raise InputError(f"{out / RUNS_FILE} is not offbeat's. Give another folder.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(f"{out / RUNS_FILE} is from a newer offbeat. Upgrade offbeat.")
    if device == "cpu" and "crew" in manifest:
        manifest["crew"]["gpus_per_run"] = None
    return manifest


@contextmanager
def run_trials(
    trials: Sequence[Trial],
    out: Path,
    request: Mapping[str, Any],
    progress: bool,
    overwrite: bool = False,
    deadline: float | None = None,
) -> Iterator[tuple[dict[str, TrialResult], Interrupted | None]]:
    """Yield each trial's result, and an error to raise if the user stopped them.

    The folder is still locked, so that the caller can write its summary there.

    Args:
        deadline: on the monotonic clock. The trials stop there, but not before one has finished.
    """
    check_out_folder(out)
    pending = sum(overwrite or trial.status(out) != "finished" for trial in trials)
    with closing(_executor(request, trials, pending)) as executor:
        remote = request.get("crew", {}).get("ray") is not None
        checker = TrialChecker(trials, out, remote, progress)
        with folder.locked(out), stop_requests() as stop:
            _write_manifest(trials, out, checker, request, overwrite)
            results = {t.name: FINISHED for t in trials if t.status(out) == "finished"}
            waiting = [trial for trial in trials if trial.name not in results]
            shown = {w for trial in trials if trial.dataset for w in find_warnings(trial.dataset)}
            _warn((w for trial in waiting for w in checker.checked[trial.name].warnings), shown)
            if results and progress:
                _say(f"{count(len(results), 'run')} of {len(trials):,} finished earlier")
            if waiting and progress:
                _say(f"starting {count(len(waiting), 'run')} {executor.description}")
            steps, late = {trial.name: 0 for trial in waiting}, False
            total = sum(checker.checked[name].steps for name in steps)
            with ProgressBar("all runs", "steps", 0, total, progress) as bar:
                for event in executor.run(waiting, out, checker, stop) if waiting else ():
                    if event and (result := event.result):
                        name = event.name
                        results[name], steps[name] = result, checker.checked[name].steps
                        _warn(result.warnings, shown, f"{name}: ")
                        _announce(out, name, result, f"{len(results)}/{len(trials)}", progress)
                    elif event:
                        steps[event.name] = event.step
                        if (done := sum(steps.values())) < total:
                            bar.update(done)
                    due = deadline is not None and time.monotonic() > deadline and not stop.is_set()
                    if due and any(result.status == "finished" for result in results.values()):
                        late = True
                        stop.set()
            results = {trial.name: results.get(trial.name, STOPPED) for trial in trials}
            yield results, _interruption(results, out) if stop.is_set() and not late else None


def _executor(request: Mapping[str, Any], trials: Sequence[Trial], pending: int) -> Executor:
    devices = {trial.config.run.device for trial in trials}
    if seeds_by := request.get("seeds_by"):
        # A GPU is idle under one small network, whereas a CPU is fastest with a process to a core.
        on_cpu = choose(device := trials[0].config.run.device).platform == "cpu"
        if seeds_by == "vmap" or (seeds_by == "auto" and not on_cpu):
            return VmapExecutor(device)
    shared_cores = {"cpus_per_run": max(1, len(cores()) // len(trials))}
    settings = ExecutorSettings.pick(shared_cores if seeds_by else request["crew"])
    if not pending:  # this one starts no process
        return VmapExecutor("auto")
    if "gpu" in devices and settings.gpus_per_run == 0:
        raise InputError("--device gpu needs a share of one. Raise --gpus-per-run.")
    if settings.ray is None:
        return ProcessExecutor(settings, pending, on_cpu=devices == {"cpu"})
    return RayExecutor(settings, needs_gpu="gpu" in devices)


def _write_manifest(
    trials: Sequence[Trial],
    out: Path,
    checker: TrialChecker,
    request: Mapping[str, Any],
    overwrite: bool,
) -> None:
    """Write down what is asked for, once it is sure that no folder holds some other run."""
    before, runs = read_manifest(out), {}
    known = before["earlier"] | before["runs"]
    for name in (trial.name for trial in trials):
        config, _, logs, _ = checker.checked[name]
        runs[name] = {"config": config.to_dict(), "chosen": sorted(config.chosen), "logs": logs}
        if overwrite or name not in known or not (out / name / CONFIG_FILE).exists():
            folder.check_free(out / name, overwrite)
        elif difference := _difference(known[name], runs[name]):
            raise InputError(
                f"{out / name} was started with {difference}. Give another --out, or start its "
                "runs anew with --overwrite."
            )
    for name in runs:
        if overwrite and (out / name).exists():
            with folder.locked(out / name):
                folder.clear(out / name)
    earlier = {name: run for name, run in known.items() if name not in runs}
    if dropped := [n for n in before["runs"] if n in earlier and (out / n / CONFIG_FILE).exists()]:
        logger.warning(
            f"Left out of the results, since they are not asked for now: {listing(dropped, 3)}."
        )
    manifest = {**request, "format_version": FORMAT_VERSION, "runs": runs, "earlier": earlier}
    write_text(out / RUNS_FILE, json.dumps(manifest) + "\n")


def _difference(then: dict[str, Any], now: dict[str, Any]) -> str | None:
    for key, value in json.loads(json.dumps(now["config"])).items():
        # The same logs may have moved, and a later offbeat may have more settings.
        if key not in (*INCIDENTAL, "data") and then["config"].get(key, value) != value:
            return f"{key}: {then['config'][key]}, not {value}"
    return "other logs" if then["logs"] != now["logs"] else None


def _interruption(results: Mapping[str, TrialResult], out: Path) -> Interrupted:
    done = sum(result.status == "finished" for result in results.values())
    return Interrupted(
        f"Stopped with {done:,} of {len(results):,} runs finished. Run the same again to go on, "
        f"or: offbeat resume {quoted(out)}"
    )


def _warn(warnings: Iterable[str], shown: set[str], prefix: str = "") -> None:
    for warning in warnings:
        if warning not in shown:
            logger.warning(prefix + warning)
            shown.add(warning)


def _announce(out: Path, name: str, result: TrialResult, tally: str, progress: bool) -> None:
    if result.status in ("failed", "diverged"):
        logger.warning(f"{name} {result.status}: {result.reason}")
    elif result.status == "finished" and progress:
        summary = Run(out / name).summary
        score, where = number(summary["return_mean"]), " in the model" * summary.get("in_model", 0)
        _say(f"[{tally}] {name} finished" + (f", return {score}{where}" if score else ""))


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
