"""RLlib's logs: sample batches as JSON lines (zipped or not), or Parquet with a row a step."""

import base64
import binascii
import gzip
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any, cast

import lz4.frame
import numpy as np

from offbeat.base.errors import InputError, about, listing
from offbeat.base.files import in_number_order
from offbeat.base.pickles import unpickle_array
from offbeat.data import limits
from offbeat.data.episodes import Origin
from offbeat.data.formats import arrow
from offbeat.data.joining import Pieces
from offbeat.data.log import Log, Tree, as_numbers

_NAMES = {
    "observations": ("obs",),
    "actions": ("actions",),
    "rewards": ("rewards",),
    "next_observations": ("new_obs",),
    # Where a file has both, `dones` is also set at time limits.
    "terminals": ("terminateds", "dones"),
    "timeouts": ("truncateds",),
    "episode_ids": ("eps_id",),
    "step_numbers": ("t",),
}
_LARGEST_PACKED_BYTES = 1 << 31

Batches = Iterator[tuple[str, Mapping[str, Any]]]


def read(files: list[tuple[Path, str]]) -> Log:
    """Join the files, given with their kinds, in order. An episode may span lines and files."""
    pieces, is_done = Pieces(), False
    for path, kind in files:
        for place, batch in _batches(path, kind, f"{path.name}, " if len(files) > 1 else ""):
            with about(place):
                if pieces.add(place, _columns(batch)):
                    is_done = "terminateds" not in batch
    format = "rllib-parquet" if files[0][1] == "parquet" else "rllib-json"
    return pieces.log(terminals_include_timeouts=is_done, origin=Origin(format))


def open_lines(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")


def _batches(path: Path, kind: str, prefix: str) -> Batches:
    if kind == "parquet":
        try:
            with about(path.name) if prefix else nullcontext():
                columns = arrow.read_columns(path, {n for names in _NAMES.values() for n in names})
        except OSError as error:
            raise OSError(f"{path.name}: {error}") from error
        yield path.name if prefix else "the table", columns
    elif kind == "json":
        with open_lines(path) as lines:
            yield from _json_batches(_bounded(lines, path.stat().st_size), prefix)
    else:
        with zipfile.ZipFile(path) as archive:
            for name in sorted(archive.namelist(), key=in_number_order):
                # Leave out folders, and the shadow files that macOS adds.
                if not name.endswith("/") and not Path(name).name.startswith("."):
                    with archive.open(name) as lines:
                        yield from _json_batches(lines, f"{prefix}{name}, ")


def _bounded(file: IO[bytes], stored: int) -> Iterator[bytes]:
    """The lines of a file that may be gzipped, each read in parts that can be refused."""
    parts = []
    while part := file.readline(limits.LONGEST_ROW):
        limits.check_expansion(file.tell(), stored)
        parts.append(part)
        if part.endswith(b"\n"):
            yield b"".join(parts)
            parts = []
    yield b"".join(parts)


def _json_batches(lines: Iterable[bytes], prefix: str) -> Batches:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        place = f"{prefix}line {number}"
        try:
            batch = json.loads(line)
        except (ValueError, RecursionError):
            batch = None
        if not isinstance(batch, dict):
            raise InputError(
                f"{place} is cut off, or is not a JSON object. RLlib's logs have one whole batch "
                "on each line: copy the file again, or remove that line."
            )
        if isinstance(policies := batch.get("policy_batches"), dict):
            batch = next(iter(policies.values()), None)
            if len(policies) != 1 or not isinstance(batch, dict):
                raise InputError(f"{place} has the policies {listing(policies)}. Keep one of them.")
        yield place, batch


def _columns(batch: Mapping[str, Any]) -> dict[str, Tree]:
    for needed in "obs", "actions":
        if needed not in batch:
            raise InputError(
                f"there is no column {needed}, so this is not an RLlib log. Those have obs, "
                "actions, rewards, new_obs, dones and eps_id."
            )
    columns = {}
    for column, names in _NAMES.items():
        if name := next((name for name in names if name in batch), None):
            # Newer versions of RLlib use text for episode ids.
            if column == "episode_ids" and _is_text(batch[name]):
                columns[column] = np.array(batch[name])
                continue
            with about(name):
                value = _unpacked(batch[name])
            columns[column] = as_numbers(value, name)
    if not isinstance(columns["actions"], np.ndarray):
        raise InputError("its actions are a dict or tuple. offbeat needs one array of actions.")
    # Not every batch says these, so each gets them.
    steps = len(columns["actions"])
    columns.setdefault("step_numbers", np.zeros(steps, np.int32))
    columns.setdefault("timeouts", _timeouts_in(batch.get("infos"), steps))
    return columns


def _timeouts_in(infos: Any, steps: int) -> np.ndarray:
    """Old Gym reported a time limit as `done`, with a note in the step's info."""
    if not isinstance(infos, list) or len(infos) != steps:
        return np.zeros(steps, bool)
    return np.array([isinstance(i, dict) and i.get("TimeLimit.truncated") is True for i in infos])


def _is_text(value: Any) -> bool:
    return isinstance(value, list) and {type(row) for row in value} in ({str}, {bytes})


def _unpacked(value: Any) -> Tree:
    """A column is packed whole in JSON, and row by row in Parquet."""
    if isinstance(value, dict):
        return {key: _unpacked(part) for key, part in value.items()}
    if _is_text(value):
        return [_unpack(row) for row in value]
    return _unpack(value) if isinstance(value, str) else value


def _unpack(text: str | bytes) -> np.ndarray:
    """Base64 of an LZ4 frame of a pickled array."""
    try:
        frame = base64.b64decode(text, validate=True)
        decompressor = lz4.frame.LZ4FrameDecompressor()
        # LZ4 expands 255 times at most; asking for more would only allocate it.
        data = decompressor.decompress(frame, min(256 * len(frame), _LARGEST_PACKED_BYTES))
        if not decompressor.eof:
            raise ValueError("the frame is cut off or too large")
    except (binascii.Error, ValueError, RuntimeError) as error:
        raise InputError(
            f"it holds text that is not a packed array ({error}). Copy the file again."
        ) from None
    return unpickle_array(data)
