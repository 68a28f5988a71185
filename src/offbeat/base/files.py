"""Users' paths, and writing so that a crash never leaves half a file."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from offbeat.base.errors import InputError

PARTIAL = ".partial"
PathLike = str | os.PathLike[str]


def as_path(value: str | os.PathLike[str], name: str) -> Path:
    """A user's path. An empty one is usually an unset shell variable, not the current folder."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a path, not {value!r}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 (Path's own raises for ~unknown)


def output_file(value: str | os.PathLike[str], name: str, *suffixes: str) -> Path:
    """A user's path for a result. Its ending is checked, so that a slip cannot replace an input."""
    path = as_path(value, name)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{name} is {path}. Give a file that ends in {' or '.join(suffixes)}.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {path}: {folder} is no writable folder. Use another place.")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to; then sync it and rename it to `path`."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    # The rename is durable once the folder is synced. Windows cannot open a folder.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode())  # with the same line ends on every system


def in_number_order(path: Path | str) -> list[tuple[int, str]]:
    """A sort key that puts part-2 before part-10."""
    # Numbers compare by length and then by digits, since int() refuses very long ones.
    parts = re.split(r"0*([0-9]+)", str(path))
    return [(len(part) if index % 2 else 0, part) for index, part in enumerate(parts)]
