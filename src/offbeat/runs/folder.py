"""The run folder, and `Run`, which reads one."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import yaml

from offbeat.base import store
from offbeat.base.errors import InputError, about
from offbeat.base.files import PARTIAL, as_path, write_text
from offbeat.base.formatting import quoted
from offbeat.base.yaml_file import read_yaml
from offbeat.dynamics.settings import MODEL_FILE, ModelSettings
from offbeat.policy.io import POLICY_FILE
from offbeat.policy.load import load_policy
from offbeat.policy.policy import Policy
from offbeat.policy.reward import REWARD_FILE

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.jsonl"
SUMMARY_FILE = "summary.json"
DATA_FILE = "data.safetensors"
FIGURES_FILE = "figures.json"  # the samples that the report draws
EVIDENCE_FILE = "evidence.json"  # the latest estimate from logs, and what the report draws of it
REPORT_FILE = "report.html"
CHECKPOINTS = "checkpoints"
EVENTS = "tensorboard"
WANDB_ID = ".wandb-id"
RUNS_FILE = "runs.json"  # in a folder of several runs
_LOCK = ".lock"
SKILLS = "skills"  # the run in which Kant found its own
STEP_FILE = re.compile(r"step-[0-9]{10}\.safetensors")  # in CHECKPOINTS
_OTHER_CHECKPOINT = re.compile(r"(best|reward-[0-9]{10})\.safetensors")


class Run:
    """A run folder. `train` and `resume` return one, and `Run(path)` opens an earlier one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path, "the run")
        if not (self.path / CONFIG_FILE).is_file():
            raise InputError(
                f"{self.path} is not a run folder: it has no {CONFIG_FILE}. Check the path. "
                "If training was stopped before it began, run the train command again."
            )

    @property
    def policy(self) -> Policy:
        """The final policy."""
        return load_policy(self.path)

    @property
    def config(self) -> dict[str, Any]:
        with about(self.path / CONFIG_FILE):
            return read_yaml(self.path / CONFIG_FILE)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl."""
        return read_metrics(self.path)

    @property
    def finished(self) -> bool:
        return (self.path / SUMMARY_FILE).exists() and (self.path / POLICY_FILE).exists()

    @property
    def summary(self) -> dict[str, Any]:
        if not self.finished:
            raise InputError(
                f"{self.path} is unfinished. Finish it: offbeat resume {quoted(self.path)}"
            )
        return read_json(self.path / SUMMARY_FILE)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def damaged_result(run: Run) -> Path | None:
    """A finished run's policy or reward that fails its checksum. Resuming writes it again."""
    for name, kind in {POLICY_FILE: "policy", REWARD_FILE: "reward"}.items():
        with suppress(InputError):  # one that is absent, or of a newer format, is not damaged
            try:
                store.read(run.path / name, kind)
            except store.DamagedFileError:
                return run.path / name
    return None


def is_complete(run: Run) -> bool:
    """Whether resuming has nothing to do."""
    return run.finished and not damaged_result(run)


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuse a place where a new run would destroy something."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file. Give a folder for the run.")
    if (folder / RUNS_FILE).exists() and not is_run(folder):
        raise InputError(f"--out {folder} holds several runs. Give another folder.")
    names = *_run_files(folder)[::-1], FIGURES_FILE, EVIDENCE_FILE
    taken = [name for name in names if (folder / name).exists()]
    if (folder / REPORT_FILE).exists() and not is_report(folder / REPORT_FILE):
        taken.append(REPORT_FILE)
    if taken and not is_run(folder):
        raise InputError(
            f"--out {folder} holds a {taken[0]} that is not an offbeat run's. Give another folder."
        )
    if taken and not overwrite:
        raise InputError(
            f"--out {folder} already holds a run. Give another folder, replace the run with "
            f"--overwrite, or finish it with: offbeat resume {quoted(folder)}"
        )


def _run_files(folder: Path) -> list[str]:
    """The config goes last, so that a folder half cleared still counts as a run."""
    checkpoints = [
        f"{CHECKPOINTS}/{file.name}"
        for file in (folder / CHECKPOINTS).glob("*")
        if STEP_FILE.fullmatch(file.name) or _OTHER_CHECKPOINT.fullmatch(file.name)
    ]
    checkpoints += [CHECKPOINTS] * (folder / CHECKPOINTS).is_file()  # it is in the way
    return [SUMMARY_FILE, POLICY_FILE, REWARD_FILE, *checkpoints, METRICS_FILE, CONFIG_FILE]


def is_run(folder: Path) -> bool:
    try:
        return {"algorithm", "checkpoint_every"} <= read_yaml(folder / CONFIG_FILE).keys()
    except InputError:
        return False


def is_report(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return b'name="generator" content="offbeat' in stream.read(2000)
    return False


def has_own_skills(folder: Path) -> bool:
    """Whether the folder's `skills` is a part of its run."""
    if not (is_run(folder) and is_run(folder / SKILLS)):
        return False
    config = read_yaml(folder / CONFIG_FILE)
    return "skills" in config and not (config["skills"] or config.get("init_from"))


def has_own_model(folder: Path) -> bool:
    """Whether the folder's model.safetensors, a common name, is a part of its run."""
    return (
        is_run(folder) and ModelSettings.fields().keys() <= read_yaml(folder / CONFIG_FILE).keys()
    )


def would_replace(folder: Path, path: Path) -> bool:
    """Whether a new run in `folder` would destroy the run or file at the absolute `path`."""
    place = folder.resolve()
    inside = [place / CHECKPOINTS, *[place / SKILLS] * has_own_skills(folder)]
    own = place, place / REWARD_FILE, place / POLICY_FILE, place / MODEL_FILE
    return path in own or any(map(path.is_relative_to, inside))


@contextmanager
def locked(folder: Path, patience: float = 0) -> Iterator[None]:
    """Make the folder if need be, and be its only writer. The lock dies with the process."""
    lock = filelock.FileLock(folder / _LOCK, timeout=patience)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another process is writing {folder}. Wait for it, or stop it.") from None
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Use another folder."
        ) from None
    try:
        _remove_partial_files(folder)
        yield
    finally:
        lock.release()


def _remove_partial_files(folder: Path) -> None:
    """What a killed process was writing; safetensors has temporaries of its own."""
    for place in folder, folder / CHECKPOINTS:
        for leftover in (*place.glob(f".*{PARTIAL}"), *place.glob(".tmp??????")):
            if leftover.is_file():
                leftover.unlink()


def clear(folder: Path) -> None:
    """Remove a run's own files, and nothing else."""
    if has_own_skills(folder):
        clear(folder / SKILLS)
        (folder / SKILLS / _LOCK).unlink(missing_ok=True)
        with suppress(OSError):  # it stays if the user has put something there
            (folder / SKILLS).rmdir()
    if has_own_model(folder):
        (folder / MODEL_FILE).unlink(missing_ok=True)
    if is_run(folder):
        for name in FIGURES_FILE, EVIDENCE_FILE, REPORT_FILE, WANDB_ID:
            (folder / name).unlink(missing_ok=True)
        for file in (folder / EVENTS).glob("events.out.tfevents.*.offbeat"):
            file.unlink()
    _remove_partial_files(folder)
    for name in _run_files(folder):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        (folder / CHECKPOINTS).rmdir()


def config_text(config: Mapping[str, Any]) -> str:
    return yaml.safe_dump(
        dict(config), sort_keys=False, default_flow_style=None, allow_unicode=True
    )


def write_json(file: Path, values: Mapping[str, Any], indent: int | None = None) -> None:
    write_text(file, json.dumps(values, indent=indent) + "\n")


def read_json(file: Path, missing_ok: bool = False) -> dict[str, Any]:
    return {} if missing_ok and not file.exists() else _parse(file.read_bytes(), file)


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    file = folder / METRICS_FILE
    lines = file.read_bytes().splitlines(keepends=True) if file.exists() else []
    # A killed run can leave a last line unfinished.
    return [_parse(line, file) for line in lines if line.endswith((b"}\n", b"}\r\n"))]


def _parse(text: bytes, file: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(values := json.loads(text), dict):
            return values
    raise InputError(f"{file} is damaged. Copy it again, or remove it.")


def rewind_metrics(run: Run, step: int) -> None:
    """Drop the rows after `step`, which a resumed run will write again."""
    rows = [row for row in run.metrics if row["step"] <= step]
    write_text(run.path / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in rows))


def append_metrics(folder: Path, row: Mapping[str, Any]) -> None:
    with (folder / METRICS_FILE).open("ab") as file:
        file.write(json.dumps(row).encode() + b"\n")
        file.flush()
        # On disk before any checkpoint that counts on it.
        os.fsync(file.fileno())
