"""The container of everything that offbeat stores: arrays and JSON in one safetensors file.

The JSON sits under the metadata key "offbeat". It names the kind of file and its format version,
and holds a checksum of itself and the arrays.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from offbeat.base.errors import InputError
from offbeat.base.files import replacing

# The newest format version of each kind of file. Every older version must still open.
VERSIONS = {"policy": 1, "checkpoint": 1, "dataset": 1, "reward": 1, "model": 1}


class DamagedFileError(InputError):
    """A stored file that is cut off or does not match its checksum."""


@dataclass(frozen=True)
class Stored:
    kind: str
    info: dict[str, Any]
    arrays: dict[str, np.ndarray]


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays, named `prefix/name`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays named `prefix/name`, by name."""
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def write(path: Path, stored: Stored) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in stored.arrays.items()}
    header = {"kind": stored.kind, "format_version": VERSIONS[stored.kind], "info": stored.info}
    header["sha256"] = checksum(header, arrays)
    with replacing(path) as temporary:
        # safetensors makes its files private; an ordinary new file shows what the umask allows.
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            save_file(arrays, temporary, metadata={"offbeat": json.dumps(header)})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        temporary.chmod(mode)


def read(path: Path, *kinds: str) -> Stored:
    """Open a file of one of the given kinds, and verify it."""
    wanted = " or ".join(kinds)
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give the path of an offbeat {wanted}.")
    try:
        with safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {}).get("offbeat")
            if text is None:
                raise ValueError("it has no offbeat header")
            header = json.loads(text)
            kind, version = header["kind"], int(header["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            whole = header.pop("sha256") == checksum(header, arrays)
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(
            f"{path} is not an offbeat {wanted}, or is cut off or damaged ({error}). "
            "Check the path, or copy the file again."
        ) from None
    if not whole:
        raise DamagedFileError(f"{path} is damaged: its checksum is wrong. Copy the file again.")
    if kind not in kinds:
        raise InputError(f"{path} is an offbeat {kind}. Give a {wanted} instead.")
    if version > VERSIONS[kind]:
        raise InputError(
            f"{path} has {kind} format {version}, and this offbeat reads up to "
            f"{VERSIONS[kind]}. Upgrade offbeat."
        )
    return Stored(kind, header["info"], arrays)


def checksum(info: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(info, sort_keys=True).encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
