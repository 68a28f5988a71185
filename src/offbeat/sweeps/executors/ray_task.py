"""What runs on a Ray cluster: a Ray task for each trial, and an actor that syncs their files."""

import dataclasses
import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from offbeat.base.errors import naming_flags
from offbeat.base.version import __version__
from offbeat.data.episodes import Episodes
from offbeat.runs import folder
from offbeat.runs.config import OTHER_RUNS
from offbeat.runs.folder import CHECKPOINTS, CONFIG_FILE
from offbeat.sweeps.executors import file_sync
from offbeat.sweeps.executors.base import unless_chosen
from offbeat.sweeps.executors.file_sync import FileChanges, Files
from offbeat.sweeps.trials import Trial, TrialResult, run_trial
from offbeat.training.configs import config_from_dict
from offbeat.training.context import RunContext


class SyncActor:
    """The newest files of each run that is under way.

    The driver copies them to its disk, and a Ray task that is retried resumes from them.
    """

    def __init__(self) -> None:
        self._files: dict[str, Files] = {}
        self._unread: dict[str, set[str]] = {}
        self._attempts: Counter[str] = Counter()

    def begin(self, run: str, saved: Files) -> tuple[int, Files]:
        self._attempts[run] += 1
        return self._attempts[run], self._files.setdefault(run, saved)

    def post(self, run: str, attempt: int, changes: FileChanges) -> None:
        if attempt == self._attempts[run]:  # a node that was given up for dead may still write
            files = self._files[run] | changes.changed
            self._files[run] = {name: files[name] for name in changes.names}
            self._unread.setdefault(run, set()).update(changes.changed)

    def collect(self, ended: list[str]) -> dict[str, FileChanges]:
        """What is new. The runs that have ended are then forgotten."""
        updates = {}
        for run, names in self._unread.items():
            files = self._files[run]
            updates[run] = FileChanges({n: files[n] for n in files.keys() & names}, [*files])
        self._unread = {}
        for run in ended:
            self._files.pop(run, None)
            self._attempts[run] += 1
        return updates


def inputs_of(trial: Trial) -> list[str]:
    """The paths on the driver that the run reads, beside its logs."""
    values = trial.config.to_dict()
    paths = [values[key] for key in OTHER_RUNS if values.get(key)]
    return paths + ([str(trial.ope.logs)] if trial.ope else [])


def ray_task(
    trial: Trial,
    logs: Episodes | None,
    saved: Files,
    inputs: Mapping[str, Any],
    sync_actor: Any,
    environment: Mapping[str, str],
    version: str,
) -> TrialResult:
    import ray  # the driver imports this module before it knows that Ray is installed

    if version != __version__:
        reason = f"A node has offbeat {__version__}, and the driver {version}. Install the same."
        return TrialResult("failed", reason)
    os.environ.update(unless_chosen(environment))
    attempt, files = ray.get(sync_actor.begin.remote(trial.name, saved))
    with tempfile.TemporaryDirectory(prefix="offbeat-") as scratch:
        root = Path(scratch).resolve()
        run, copies = root / "runs" / trial.name, {}
        for path, reference in inputs.items():
            copies[path] = str(root.joinpath("inputs", *Path(path).parts[1:]))
            file_sync.unpack(ray.get(reference), Path(copies[path]))
        # Before its first checkpoint, a run would look for its inputs where the driver has them.
        if not inputs or any(name.startswith(CHECKPOINTS) for name in files):
            file_sync.unpack(files, run)
        sent = file_sync.file_stamps(run)
        originals = {copy: path for path, copy in copies.items()}

        def send() -> None:
            nonlocal sent
            now = file_sync.file_stamps(run)
            changed = file_sync.pack(run, [name for name in now if now[name] != sent.get(name)])
            if CONFIG_FILE in changed:
                values = _with_paths(yaml.safe_load(changed[CONFIG_FILE]), originals)
                changed[CONFIG_FILE] = folder.config_text(values).encode()
            ray.get(sync_actor.post.remote(trial.name, attempt, FileChanges(changed, [*now])))
            sent = now

        context = RunContext(False, on_checkpoint=send)
        with naming_flags():  # the driver shows its own caller the right names
            result = run_trial(_relocated(trial, copies), run, context, logs)
        send()
    return result._replace(reason=result.reason.replace(f"{root / 'runs'}{os.sep}", ""))


def _relocated(trial: Trial, copies: Mapping[str, str]) -> Trial:
    """The trial as it reads this node's copies of its inputs."""
    values = _with_paths(trial.config.to_dict(), copies)
    config = config_from_dict(type(trial.config.algorithm), values)
    config = dataclasses.replace(config, chosen=trial.config.chosen)
    ope = trial.ope and dataclasses.replace(trial.ope, logs=Path(copies[str(trial.ope.logs)]))
    return dataclasses.replace(trial, config=config, ope=ope)


def _with_paths(values: dict[str, Any], paths: Mapping[str, str]) -> dict[str, Any]:
    return values | {key: paths[values[key]] for key in OTHER_RUNS if values.get(key) in paths}
