"""Finding a dataset's files, and telling their format from their content."""

import glob
import gzip
import json
import os
import re
import zipfile
from pathlib import Path

import h5py

from offbeat.base.errors import InputError, listing
from offbeat.base.files import as_path, in_number_order
from offbeat.data.episodes import Episodes
from offbeat.data.formats import d3rlpy, d4rl, demos, minari, minari_download, rllib, stored
from offbeat.data.formats.damage import polars_errors, reading
from offbeat.data.limits import LONGEST_ROW, check_archive
from offbeat.data.log import Log
from offbeat.envs.info import EnvInfo

KNOWN = (
    "tables (CSV, TSV, Parquet, JSON lines, .xlsx), Minari datasets, D4RL HDF5 and .npz files, "
    "d3rlpy's HDF5, RLlib logs, and demonstrations (imitation, Stable-Baselines, pickled paths, "
    "expert_traj.npy)"
)
TABLES = "text", "json", "parquet", "xlsx"
UNREADABLE = {
    "empty": "the file is empty. Check that the logs were written.",
    "image": "it is an image. offbeat learns from vectors: encode images first.",
    "spreadsheet": "it is an .xls or .ods file, or is locked. Save it as .xlsx or CSV.",
    "json-array": "it is one JSON array. Write an object on each line instead, as pandas does "
    'with to_json(orient="records", lines=True).',
    "unknown": f"unknown format. offbeat reads {KNOWN}. For arrays, use Dataset.from_arrays.",
}
_IMAGES = b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*", b"RIFF"
# In a folder of logs, files with these endings are taken for something else.
_BESIDE = ".md", ".rst", ".pdf", ".png", ".jpg", ".svg", ".html", ".yaml", ".yml", ".py", ".ipynb"
_NOT_DATA = re.compile(r"(readme|license|licence|notes?|thumbs|desktop)(\.\w+)?", re.IGNORECASE)
# A table that has one of these is not RLlib's, whose reader would pass over it.
_NOT_RLLIB = {
    "reward",
    "done",
    "episode",
    "episode_id",
    "terminated",
    "truncated",
    "terminals",
    "next_obs",
}


def find(source: str | os.PathLike[str]) -> list[Path]:
    """The path itself if it exists, else what it matches as a pattern, else a Minari dataset."""
    path = as_path(source, "the data")
    if os.path.exists(path):  # noqa: PTH110 (Path's own raises for a name that is too long)
        return [path]
    if re.search(r"[*?]|\[.+\]", str(path)):
        # Brackets are more often a part of a folder's name than a set of characters.
        for pattern in str(path).replace("[", "[[]"), str(path):
            if found := glob.glob(pattern, recursive=True):  # noqa: PTH207 (it may be absolute)
                paths = sorted(map(Path, found), key=in_number_order)
                return [p for p in paths if p.is_file()] if "**" in pattern else paths
        raise InputError(f"{source}: no file matches that pattern. Check it.")
    name = path.as_posix()
    is_id = bool(minari_download.ID.fullmatch(name))
    if minari.data_folder(minari.root() / path) and not (
        is_id and minari_download.mark_of(name).exists()
    ):
        return [minari.root() / path]
    if is_id:
        return [minari_download.download(name)]
    raise InputError(
        f"{source}: no such file or folder, and no Minari dataset with that id in "
        f"{minari.root()}. Check the path."
    )


def parts_of(path: Path, as_table: bool, notes: list[str]) -> list[tuple[Path, str]]:
    """What there is to read at a path, each with its kind: a folder of logs gives its files.

    The kinds in TABLES are plain tables. With `as_table`, so is any that could be read as one.
    """
    with reading(path):
        if not path.is_dir():
            return [(path, _refined(path, _kind(path), as_table))]
        if minari.data_folder(path) or demos.is_imitation_folder(path):
            return [(path, "folder")]
        # Names that start with these are markers and locks, such as Spark's _SUCCESS.
        files = [
            file
            for file in sorted(path.rglob("*"), key=in_number_order)
            if file.is_file()
            and not any(p.startswith((".", "_", "~$")) for p in file.relative_to(path).parts)
        ]
        beside = [f for f in files if f.suffix.lower() in _BESIDE or _NOT_DATA.fullmatch(f.name)]
        found = [
            part for file in files if file not in beside for part in parts_of(file, as_table, notes)
        ]
        if not found:
            held = f"has no logs, only {listing(f.name for f in beside)}" if beside else "is empty"
            raise InputError(f"the folder {held}. offbeat reads {KNOWN}.")
        for file, kind in found:
            if kind not in TABLES and not kind.startswith(("rllib", "offbeat-parquet")):
                raise InputError(
                    f"a folder must be a Minari dataset, or hold only tables or RLlib logs, and "
                    f"{file.relative_to(path)} is {'empty' if kind == 'empty' else 'neither'}. "
                    "Give the data files themselves, or move that one away."
                )
        if beside:
            notes.append(f"Not read from the folder: {listing(f.name for f in beside)}.")
        return found


def read(path: Path, kind: str, env: EnvInfo | None) -> Log | Episodes:
    """Read anything but plain tables and RLlib's logs, which may span several files."""
    if kind == "safetensors":
        return stored.read(path)
    if kind == "folder":
        folder = minari.data_folder(path)
        return minari.read(folder) if folder else demos.read_imitation_folder(path)
    if kind == "hdf5":
        if d3rlpy.is_ours(path):
            return d3rlpy.read(path)
        return minari.read(path.parent, path) if minari.is_hdf5(path) else d4rl.read_hdf5(path)
    if kind == "npz":
        d4rl.check_npz(path)
        return demos.read_npz(path) or d4rl.read_npz(path)
    if kind == "pickle":
        return demos.read_pickle(path)
    if kind == "npy":
        return demos.read_table(path, env)
    if kind == "offbeat-parquet":
        from offbeat.data.formats import parquet  # Polars is slow to import

        return parquet.read(path)
    raise InputError(UNREADABLE[kind])


def _kind(path: Path) -> str:
    if not path.is_file():
        return "unknown"
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(b"\x1f\x8b"):
        with gzip.open(path) as packed:
            return _kind_of_text(packed.read(4096))
    if start.startswith(b"\x89HDF") or (start and h5py.is_hdf5(path)):
        return "hdf5"
    if start.startswith(b"PAR1"):
        return "parquet"
    if re.match(rb"PK[\x01-\x08]", start):
        check_archive(path)
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if any(name.startswith("xl/") for name in names) or "content.xml" in names:
            return "spreadsheet" if "content.xml" in names else "xlsx"
        return "npz" if any(name.endswith(".npy") for name in names) else "zip"
    if start[4:10] == b'\0\0\0\0{"':
        return "safetensors"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    # Protocols 2 to 5 announce themselves. The older ones begin a list or dict like this.
    if re.match(rb"\x80[\x02-\x05]|\([ld]p[01]\n|[\]}]q[\x00\x01]", start):
        return "pickle"
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return "spreadsheet"
    return "image" if start.startswith(_IMAGES) else _kind_of_text(start)


def _kind_of_text(start: bytes) -> str:
    # Without its marks and zeros, the ASCII in any of the Unicode encodings shows.
    text = re.sub(rb"^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)", b"", start.replace(b"\0", b"")).strip()
    if not text:
        return "unknown" if b"\0\0\0\0" in start else "empty"
    if opening := re.match(rb"(?:(?:#|//).*\s+)*+(\[\s*)?\{", text):
        return "json-array" if opening[1] else "json"
    controls = len(re.findall(rb"[\x01-\x08\x0e-\x1a]", text))
    return (
        "text"
        if controls < len(text) / 50 or start[:2] in (b"\xff\xfe", b"\xfe\xff")
        else "unknown"
    )


def _refined(path: Path, kind: str, as_table: bool) -> str:
    """Tell RLlib's JSON and Parquet, and offbeat's own Parquet, from plain tables."""
    if kind == "zip":
        return "rllib-zip"
    if kind == "json" and not as_table:
        with rllib.open_lines(path) as lines:
            first = next(
                (line for _ in range(100) if (line := lines.readline(LONGEST_ROW)).strip()), b""
            )
        return "rllib-json" if _is_batch(first) else kind
    if kind == "parquet" and not as_table:
        from offbeat.data.formats import parquet
        from offbeat.data.tables.frames import scan

        with polars_errors():
            names = set(scan(path)[0].collect_schema())
        if parquet.is_ours(path):
            return "offbeat-parquet"
        return "rllib-parquet" if {"obs", "actions"} <= names and not names & _NOT_RLLIB else kind
    return kind


def _is_batch(line: bytes) -> bool:
    """Whether the line holds columns of many steps, and not the values of one."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return len(line) == LONGEST_ROW or b"SampleBatch" in line or b'"new_obs"' in line
    if "policy_batches" in record or record.get("type") == "SampleBatch":
        return True
    singles = any(
        isinstance(record.get(name), int | float) for name in ("rewards", "dones", "actions")
    )
    return {"obs", "actions"} <= record.keys() and not (singles or record.keys() & _NOT_RLLIB)
