"""Finding a dataset and telling its format from its content."""

import os
import re
import zipfile
import zlib
from pathlib import Path

import h5py

from offbeat.base.errors import InputError, about
from offbeat.base.files import as_path, in_number_order
from offbeat.data.dataset import Dataset
from offbeat.data.formats import d4rl, demos, minari, rllib, stored
from offbeat.data.log import Log
from offbeat.envs.info import EnvInfo

KNOWN = (
    "Minari datasets, D4RL HDF5 and .npz files, RLlib logs (JSON lines, zip, Parquet), and "
    "demonstrations (imitation, Stable-Baselines, pickled paths, expert_traj.npy)"
)
# What the libraries underneath raise for a file that is cut off or scrambled.
_DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def find(source: str | os.PathLike[str]) -> Path:
    """The path itself if it exists, else the local Minari dataset with that id."""
    path = as_path(source, "the data")
    if path.exists():
        return path
    by_id = minari.root() / path
    if minari.data_folder(by_id):
        return by_id
    raise InputError(
        f"{source}: no such file or folder, and no Minari dataset with that id in "
        f"{minari.root()}. Check the path."
    )


def read(path: Path, env: EnvInfo | None) -> Log | Dataset:
    try:
        if path.is_file() and _kind(path) == "safetensors":
            return stored.read(path)
        with about(path):
            return _read_folder(path) if path.is_dir() else _read_file(path, env)
    except InputError:
        raise
    except PermissionError:
        raise InputError(f"{path}: permission denied. Make it readable.") from None
    except _DAMAGE as error:
        raise InputError(
            f"{path}: it is cut off or damaged ({error}). Copy or export it again."
        ) from error


def _read_file(path: Path, env: EnvInfo | None) -> Log:
    kind = _kind(path)
    if kind == "hdf5":
        return minari.read(path.parent, path) if minari.is_hdf5(path) else d4rl.read_hdf5(path)
    if kind == "npz":
        return demos.read_npz(path) or d4rl.read_npz(path)
    if kind == "pickle":
        return demos.read_pickle(path)
    if kind == "npy":
        return demos.read_table(path, env)
    if kind in rllib.KINDS:
        return rllib.read([(path, kind)])
    if kind == "empty":
        raise InputError("the file is empty. Check that the logs were written.")
    raise InputError(f"unknown format. offbeat reads {KNOWN}. For arrays, use Dataset.from_arrays.")


def _read_folder(path: Path) -> Log:
    if folder := minari.data_folder(path):
        return minari.read(folder)
    if demos.is_imitation_folder(path):
        return demos.read_imitation_folder(path)
    # Names that start with . or _ are markers, such as Spark's _SUCCESS.
    files = [
        file
        for file in sorted(path.rglob("*"), key=in_number_order)
        if file.is_file()
        and not any(p.startswith((".", "_")) for p in file.relative_to(path).parts)
    ]
    if not files:
        raise InputError(f"the folder is empty. offbeat reads {KNOWN}.")
    found = [(file, _kind(file)) for file in files]
    for file, kind in found:
        if kind not in rllib.KINDS:
            raise InputError(
                f"a folder must be a Minari dataset or hold only RLlib logs, and "
                f"{file.relative_to(path)} is {'empty' if kind == 'empty' else 'neither'}. "
                "Give the data file itself, or move that one away."
            )
    return rllib.read(found)


def _kind(path: Path) -> str:
    if not path.is_file():
        return "unknown"
    with path.open("rb") as file:
        start = file.read(4096)
    if not start.strip():
        return "empty"
    if start.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return "hdf5"
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return "npz" if any(name.endswith(".npy") for name in archive.namelist()) else "zip"
    if start[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    # Protocols 2 to 5 announce themselves. The older ones begin a list or dict like this.
    if re.match(rb"\x80[\x02-\x05]|\([ld]p[01]\n|[\]}]q[\x00\x01]", start):
        return "pickle"
    return "json" if start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{") else "unknown"
