"""RLlib's logs: sample batches as JSON lines (zipped or not), or Parquet with a row a step."""

import base64
import binascii
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import lz4.frame
import numpy as np

from offbeat.base.errors import InputError, about, listing
from offbeat.base.files import in_number_order
from offbeat.base.pickles import unpickle_array
from offbeat.data.builders import RawStepsBuilder
from offbeat.data.episodes import Origin
from offbeat.data.formats.compression import unpacked
from offbeat.data.raw_steps import RawSteps, match_fields
from offbeat.data.trees import Tree, as_numbers

_ALIASES = {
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


def read(files: Sequence[tuple[Path, str]]) -> RawSteps:
    """Join the files, given with their kinds, in order. An episode may span lines and files."""
    builder, is_done = RawStepsBuilder(), False
    for path, kind in files:
        for section, batch in _batches(path, kind, f"{path.name}, " if len(files) > 1 else ""):
            with about(section):
                if builder.add(section, _fields(batch)):
                    is_done = "terminateds" not in batch
    format = "rllib-parquet" if files[0][1] == "rllib-parquet" else "rllib-json"
    return builder.build(
        sections_are_episodes=False, terminals_include_timeouts=is_done, origin=Origin(format)
    )


def _batches(path: Path, kind: str, prefix: str) -> Batches:
    if kind == "rllib-parquet":
        from offbeat.data.formats import arrow  # Polars is slow to import

        try:
            with about(path.name) if prefix else nullcontext():
                columns = arrow.read_columns(path, set().union(*_ALIASES.values()))
        except OSError as error:
            raise OSError(f"{path.name}: {error}") from error
        yield path.name if prefix else "the table", columns
    elif kind == "rllib-json":
        with path.open("rb") as file:
            yield from _json_batches(unpacked(file), prefix)
    else:
        with zipfile.ZipFile(path) as archive:
            for name in sorted(archive.namelist(), key=in_number_order):
                # Leave out folders, and the shadow files that macOS adds.
                if not name.endswith("/") and not Path(name).name.startswith("."):
                    with archive.open(name) as lines:
                        yield from _json_batches(lines, f"{prefix}{name}, ")


def _json_batches(lines: Iterable[bytes], prefix: str) -> Batches:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        section = f"{prefix}line {number}"
        try:
            batch = json.loads(line)
        except (ValueError, RecursionError):
            batch = None
        if not isinstance(batch, dict):
            raise InputError(
                f"{section} is cut off, or is not a JSON object. RLlib's logs have one whole batch "
                "on each line: copy the file again, or remove that line."
            )
        if isinstance(policies := batch.get("policy_batches"), dict):
            batch = next(iter(policies.values()), None)
            if len(policies) != 1 or not isinstance(batch, dict):
                raise InputError(
                    f"{section} has the policies {listing(policies)}. Keep one of them."
                )
        yield section, batch


def _fields(batch: Mapping[str, Any]) -> dict[str, Tree]:
    for needed in "obs", "actions":
        if needed not in batch:
            raise InputError(
                f"there is no column {needed}, so this is not an RLlib raw. Those have obs, "
                "actions, rewards, new_obs, dones and eps_id."
            )
    columns = {}
    for field, name in match_fields(_ALIASES, batch).items():
        # Newer versions of RLlib use text for episode ids.
        if field == "episode_ids" and _is_text(batch[name]):
            columns[field] = np.array(batch[name])
            continue
        with about(name):
            value = _unpack_column(batch[name])
        columns[field] = as_numbers(value, name)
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


def _unpack_column(value: Any) -> Tree:
    """A column is packed whole in JSON, and row by row in Parquet."""
    if isinstance(value, dict):
        return {key: _unpack_column(part) for key, part in value.items()}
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
