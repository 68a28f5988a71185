"""Seeing a list of orders through: check them all, skip what is done, and hand out the rest."""

import dataclasses
import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from offbeat.base.errors import InputError, count, listing
from offbeat.base.files import write_text
from offbeat.base.formatting import number, printable
from offbeat.base.progress import ProgressBar
from offbeat.base.signals import stop_requests
from offbeat.data.checks import find_warnings
from offbeat.runs import folder
from offbeat.runs.config import LoggerSettings
from offbeat.runs.folder import CONFIG_FILE, REPORT_FILE, RUNS_FILE, Run
from offbeat.sweeps.checking import Checker, logs_key
from offbeat.sweeps.executors.base import Crew, CrewSettings
from offbeat.sweeps.executors.process import LocalCrew
from offbeat.sweeps.executors.vmap import TroopCrew
from offbeat.sweeps.results import RESULTS_FILE
from offbeat.sweeps.trials import Order, Outcome

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# These may differ from one start to the next, since they do not change what a run is.
INCIDENTAL = "device", "checkpoint_every", *LoggerSettings.fields()


def check_all(orders: Sequence[Order], out: Path, remote: bool, progress: bool) -> Checker:
    checker = Checker(out, remote, progress)
    for order in sorted(orders, key=logs_key):
        checker.findings(order)
    return checker


def check_place(out: Path) -> None:
    """Refuse a folder in which something else would be replaced."""
    if out.exists() and not out.is_dir():
        raise InputError(f"--out {out} is a file. Give a folder for the runs.")
    if folder.is_run(out):
        raise InputError(f"--out {out} holds a single run. Give another folder.")
    taken = [name for name in (RESULTS_FILE, REPORT_FILE) if (out / name).exists()]
    if taken and not (out / RUNS_FILE).exists():
        raise InputError(f"--out {out} holds a {taken[0]} of its own. Give another folder.")


def read_record(out: Path) -> dict[str, Any]:
    """What was last asked for in this folder."""
    if not (out / RUNS_FILE).exists():
        return {"runs": {}, "earlier": {}}
    record = folder.read_json(out / RUNS_FILE)
    if not {"format_version", "runs"} <= record.keys():
        raise InputError(f"{out / RUNS_FILE} is not offbeat's. Give another folder.")
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{out / RUNS_FILE} is from a newer offbeat. Upgrade offbeat.")
    return record


def saved_crew(record: dict[str, Any], device: str | None) -> dict[str, Any]:
    """The machines that the runs began on, less any GPU if they are to go on without."""
    return record["crew"] | ({"gpus_per_run": None} if device == "cpu" else {})


@contextmanager
def conducted(
    orders: Sequence[Order],
    out: Path,
    settings: CrewSettings,
    about: dict[str, Any],
    *,
    progress: bool,
    together: bool = False,
    overwrite: bool = False,
    deadline: float | None = None,
) -> Iterator[tuple[dict[str, Outcome], bool]]:
    """Yield each run's outcome, and whether the user stopped them, with the folder still locked.

    Args:
        about: what `offbeat resume` needs to know, beside the runs' configs.
        deadline: on the monotonic clock. The runs stop there, but not before one has finished.
    """
    check_place(out)
    pending = sum(overwrite or not order.is_done(out) for order in orders)
    devices: set[str] = {order.config.run.device for order in orders}
    with closing(_crew(settings, pending, devices, together)) as crew:
        checker = check_all(orders, out, settings.ray is not None, progress)
        with folder.locked(out), stop_requests() as stop:
            _record(orders, out, checker, about, overwrite)
            outcomes = {o.name: Outcome("finished") for o in orders if o.is_done(out)}
            waiting = [order for order in orders if order.name not in outcomes]
            shown = {w for order in orders if order.dataset for w in find_warnings(order.dataset)}
            _warn([w for order in waiting for w in checker.findings(order).warnings], shown)
            if outcomes and progress:
                _say(f"{count(len(outcomes), 'run')} of {len(orders):,} finished earlier")
            lengths = {order.name: checker.findings(order).steps for order in waiting}
            steps, late = dict.fromkeys(lengths, 0), False
            if waiting and progress:
                _say(f"starting {count(len(waiting), 'run')} {crew.place}")
            with ProgressBar("all runs", "steps", 0, sum(lengths.values()), progress) as reporter:
                for event in crew.run(waiting, out, checker, stop) if waiting else ():
                    if event and event.outcome:
                        outcomes[event.name], steps[event.name] = event.outcome, lengths[event.name]
                        _warn(event.outcome.warnings, shown, event.name)
                        _announce(
                            out,
                            event.name,
                            event.outcome,
                            f"{len(outcomes)}/{len(orders)}",
                            progress,
                        )
                    elif event:
                        steps[event.name] = event.step
                    if event and not event.outcome and sum(steps.values()) < sum(lengths.values()):
                        reporter.update(sum(steps.values()))
                    due = deadline is not None and time.monotonic() > deadline and not stop.is_set()
                    if due and any(outcome.status == "finished" for outcome in outcomes.values()):
                        late = True
                        stop.set()
            left = Outcome("unfinished", "It was stopped.")
            stopped = stop.is_set() and not late
            yield {order.name: outcomes.get(order.name, left) for order in orders}, stopped


def _crew(settings: CrewSettings, runs: int, devices: set[str], together: bool) -> Crew:
    if together or not runs:  # this one starts no process
        return TroopCrew(devices.pop() if together else "auto")
    if "gpu" in devices and settings.gpus_per_run == 0:
        raise InputError("--device gpu needs a share of one. Raise --gpus-per-run.")
    if settings.ray is None:
        return LocalCrew(settings, runs, on_cpu=devices == {"cpu"})
    from offbeat.sweeps.executors.ray import RayCrew

    whole = "gpu" in devices and settings.gpus_per_run is None
    return RayCrew(dataclasses.replace(settings, gpus_per_run=1) if whole else settings)


def _record(
    orders: Sequence[Order], out: Path, checker: Checker, about: dict[str, Any], overwrite: bool
) -> None:
    """Write down what is asked for, once it is sure that no folder holds some other run."""
    record, runs = read_record(out), {}
    known = record["earlier"] | record["runs"]
    for order in orders:
        found, place = checker.findings(order), out / order.name
        config = found.config.with_values(
            seed=order.config.run.seed, device=order.config.run.device
        )
        runs[order.name] = now = {
            "config": config.to_dict(),
            "chosen": sorted(config.chosen),
            "logs": found.fingerprint,
        }
        if overwrite or order.name not in known or not (place / CONFIG_FILE).exists():
            folder.check_free(place, overwrite)
        elif difference := _difference(known[order.name], now):
            raise InputError(
                f"{place} was started with {difference}. Give another --out, or start its runs "
                "anew with --overwrite."
            )
    for order in orders if overwrite else ():
        if (out / order.name).exists():
            with folder.locked(out / order.name):
                folder.clear(out / order.name)
    earlier = {name: run for name, run in known.items() if name not in runs}
    if dropped := [n for n in record["runs"] if n in earlier and (out / n / CONFIG_FILE).exists()]:
        logger.warning(
            f"Left out of the results, since they are not asked for now: {listing(dropped, 3)}."
        )
    record = {"format_version": FORMAT_VERSION, **about, "runs": runs, "earlier": earlier}
    write_text(out / RUNS_FILE, json.dumps(record) + "\n")


def _difference(then: dict[str, Any], now: dict[str, Any]) -> str | None:
    for key, value in json.loads(json.dumps(now["config"])).items():
        # The same logs may have moved, and a later offbeat may have more settings.
        if key not in (*INCIDENTAL, "data") and then["config"].get(key, value) != value:
            return f"{key}: {then['config'][key]}, not {value}"
    return "other logs" if then["logs"] != now["logs"] else None


def _warn(warnings: Sequence[str], shown: set[str], name: str | None = None) -> None:
    for warning in warnings:
        if warning not in shown:
            logger.warning(f"{name}: {warning}" if name else warning)
            shown.add(warning)


def _announce(out: Path, name: str, outcome: Outcome, tally: str, progress: bool) -> None:
    if outcome.status in ("failed", "diverged"):
        logger.warning(f"{name} {outcome.status}: {outcome.reason}")
    elif outcome.status == "finished" and progress:
        score = number(Run(out / name).summary["return_mean"])
        _say(f"[{tally}] {name} finished" + (f", return {score}" if score else ""))


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
