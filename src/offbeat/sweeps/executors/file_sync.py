"""Syncing a run's files, as bytes, between machines that share no disk."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from offbeat.base.errors import InputError
from offbeat.base.files import replacing
from offbeat.runs.folder import (
    CHECKPOINTS,
    CONFIG_FILE,
    METRICS_FILE,
    STEP_FILE,
    SUMMARY_FILE,
    WANDB_ID,
)
from offbeat.sweeps.ope import ESTIMATE_FILE

Files = dict[str, bytes]  # by their path inside a folder, with / between its parts


class FileChanges(NamedTuple):
    changed: Files
    names: list[str]  # of all the files that there now are


def file_stamps(folder: Path) -> dict[str, tuple[int, int, int]]:
    """The run's files, each with a stamp that changes when it does."""
    stamps = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        own = name.parts[0] != "wandb" and (name.name == WANDB_ID or not name.name.startswith("."))
        if own and path.is_file():
            status = path.stat()
            stamps[name.as_posix()] = status.st_mtime_ns, status.st_size, status.st_ino
    return stamps


def pack(path: Path, names: Iterable[str] | None = None) -> Files:
    """A folder's files. A single file has the name '.'."""
    names = (["."] if path.is_file() else file_stamps(path)) if names is None else names
    return {name: (path / name).read_bytes() for name in names}


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    """In an order that leaves a run which resumes, wherever the writing is cut short."""

    def position(name: str) -> tuple[int, int]:
        order = {CONFIG_FILE: 0, METRICS_FILE: 1, SUMMARY_FILE: 3, ESTIMATE_FILE: 4}
        rank = order.get(Path(name).name, 2)
        # A run's own config comes before that of its skills, and its summary after theirs.
        return rank, name.count("/") * (-1 if rank > 2 else 1)

    for name in sorted(files, key=position):
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"a worker sent {name!r}, which lies outside its run.")
        with replacing(folder / name) as temporary:
            temporary.write_bytes(files[name])


def apply_changes(changes: FileChanges, folder: Path) -> None:
    """Write what has changed, and drop the checkpoints and event files that the run has dropped."""
    unpack(changes.changed, folder)
    for name in file_stamps(folder).keys() - changes.names:
        if STEP_FILE.fullmatch(name.partition(f"{CHECKPOINTS}/")[2]) or name.endswith(".offbeat"):
            (folder / name).unlink()
