"""What runs on a Ray cluster: a task for each run, and one mailbox between them and the driver."""

import dataclasses
import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
import yaml

from offbeat.base.version import __version__
from offbeat.data.episodes import Episodes
from offbeat.runs import folder
from offbeat.runs.config import OTHER_RUNS
from offbeat.runs.folder import CHECKPOINTS, CONFIG_FILE
from offbeat.sweeps.executors import file_sync
from offbeat.sweeps.executors.file_sync import Files, Parcel
from offbeat.sweeps.trials import Order, Outcome, carry_out
from offbeat.training.context import RunContext


class Mailbox:
    """The newest files of each run that is under way.

    The driver copies them to its disk, and a task that Ray starts again goes on from them.
    """

    def __init__(self) -> None:
        self._files: dict[str, Files] = {}
        self._unread: dict[str, set[str]] = {}
        self._attempts: Counter[str] = Counter()

    def begin(self, run: str, saved: Files) -> tuple[int, Files]:
        self._attempts[run] += 1
        return self._attempts[run], self._files.setdefault(run, saved)

    def post(self, run: str, attempt: int, parcel: Parcel) -> None:
        if attempt == self._attempts[run]:  # a node that was given up for dead may still write
            files = self._files[run] | parcel.changed
            self._files[run] = {name: files[name] for name in parcel.names}
            self._unread.setdefault(run, set()).update(parcel.changed)

    def collect(self, ended: list[str]) -> dict[str, Parcel]:
        """What is new. The runs that have ended are then forgotten."""
        news = {
            run: Parcel(
                {n: b for n, b in self._files[run].items() if n in names}, [*self._files[run]]
            )
            for run, names in self._unread.items()
        }
        self._unread = {}
        for run in ended:
            self._files.pop(run, None)
            self._attempts[run] += 1
        return news


def inputs_of(order: Order) -> list[str]:
    """The paths on the driver that the run reads, beside its logs."""
    values = order.config.to_dict()
    paths = [values[key] for key in OTHER_RUNS if values.get(key)]
    return paths + ([str(order.assessment.logs)] if order.assessment else [])


def task(
    order: Order,
    logs: Episodes | None,
    saved: Files,
    inputs: Mapping[str, Any],
    mailbox: Any,
    environment: Mapping[str, str],
    version: str,
) -> Outcome:
    if version != __version__:
        reason = f"A node has offbeat {__version__}, and the driver {version}. Install the same."
        return Outcome("failed", reason)
    os.environ.update(environment)
    attempt, files = ray.get(mailbox.begin.remote(order.name, saved))
    with tempfile.TemporaryDirectory(prefix="offbeat-") as scratch:
        root = Path(scratch).resolve()
        place, copies = root / "runs" / order.name, {}
        for path, reference in inputs.items():
            copies[path] = str(root.joinpath("inputs", *Path(path).parts[1:]))
            file_sync.unpack(ray.get(reference), Path(copies[path]))
        # Before its first checkpoint, a run would look for its inputs where the driver has them.
        if not inputs or any(name.startswith(CHECKPOINTS) for name in files):
            file_sync.unpack(files, place)
        sent = file_sync.listed(place)
        originals = {copy: path for path, copy in copies.items()}

        def send() -> None:
            nonlocal sent
            now = file_sync.listed(place)
            changed = file_sync.pack(place, [name for name in now if now[name] != sent.get(name)])
            if CONFIG_FILE in changed:
                values = yaml.safe_load(changed[CONFIG_FILE])
                values |= {
                    k: originals[values[k]] for k in OTHER_RUNS if values.get(k) in originals
                }
                changed[CONFIG_FILE] = folder.config_text(values).encode()
            ray.get(mailbox.post.remote(order.name, attempt, Parcel(changed, [*now])))
            sent = now

        outcome = carry_out(
            _moved(order, copies), place, RunContext(False, on_checkpoint=send), logs
        )
        send()
    reason = outcome.reason.replace(f"{root / 'runs'}{os.sep}", "")
    return dataclasses.replace(outcome, reason=reason)


def _moved(order: Order, copies: Mapping[str, str]) -> Order:
    values = order.config.to_dict()
    config = order.config.with_values(
        **{name: copies[values[name]] for name in OTHER_RUNS if values.get(name)}
    )
    assessment = order.assessment and dataclasses.replace(
        order.assessment, logs=Path(copies[str(order.assessment.logs)])
    )
    return dataclasses.replace(order, config=config, assessment=assessment)
