"""Finding a dataset's files, and telling their format from their content."""

import glob
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from offbeat.base.errors import InputError, listing
from offbeat.base.files import as_path, in_number_order
from offbeat.base.text import detect_encoding
from offbeat.data.formats import d4rl, demonstrations, minari, minari_download
from offbeat.data.formats.compression import unpacked
from offbeat.data.limits import LONGEST_ROW, check_archive
from offbeat.data.read_errors import polars_errors, reading

KNOWN = (
    "tables (CSV, TSV, Parquet, JSON lines, .xlsx, .npz, .mat), Minari datasets, D4RL HDF5 and "
    ".npz files, d3rlpy's HDF5, RLlib logs, and demonstrations (imitation, Stable-Baselines, "
    "pickled paths, expert_traj.npy)"
)
TABLES = "text", "json", "parquet", "xlsx", "frame", "npz-table", "mat"
UNREADABLE = {
    "empty": "the file is empty. Check that the logs were written.",
    "image": "it is an image. offbeat learns from vectors: encode images first.",
    "spreadsheet": "it is an .xls or .ods file, or is locked. Save it as .xlsx or CSV.",
    "json-array": "it is one JSON array. Write an object on each line instead, as pandas does "
    'with to_json(orient="records", lines=True).',
    "rllib-episodes": "it holds RLlib's packed episodes, which only RLlib can unpack. Record them "
    "as columns, with output_write_episodes=False.",
    "unknown": f"unknown format. offbeat reads {KNOWN}. For arrays, use Dataset.from_arrays.",
}
# How binary files begin.
_SIGNATURES = {
    "parquet": rb"PAR1",
    "mat": rb"MATLAB [57]\.[0-9] MAT-file",
    "zip": rb"PK[\x01-\x08]",
    "safetensors": rb'(?s:.{4})\0\0\0\0\{"',
    "npy": rb"\x93NUMPY",
    # Protocols 2 to 5 announce themselves. The older ones begin a list or dict like this.
    "pickle": rb"\x80[\x02-\x05]|\([ld]p[01]\n|[\]}]q[\x00\x01]",
    "spreadsheet": rb"\xd0\xcf\x11\xe0",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*|RIFF",
}
# In a folder of logs, files with these endings are taken for something else.
_BESIDE = ".md", ".rst", ".pdf", ".png", ".jpg", ".svg", ".html", ".yaml", ".yml", ".py", ".ipynb"
_NOT_DATA = re.compile(r"(readme|license|licence|notes?|thumbs|desktop)(\.\w+)?", re.IGNORECASE)
# A table that has one of these is not RLlib's, whose reader would pass over it.
_NOT_RLLIB = {"reward", "next_obs", "episode", "episode_id"}
_NOT_RLLIB |= {"done", "terminated", "truncated", "terminals"}


class Input(NamedTuple):
    """One thing to read, with the kind that its content shows."""

    source: Any  # a path, or a frame
    kind: str


def find_paths(source: str | os.PathLike[str]) -> list[Path]:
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
    name, remote = path.as_posix(), ""
    if hosted := minari_download.HOSTED.fullmatch(name):
        name, remote = hosted["id"], f"hf://{hosted['owner']}/"
    is_id = bool(minari_download.ID.fullmatch(name))
    if minari.data_folder(minari.root() / name) and not (
        is_id and minari_download.mark_of(name).exists()
    ):
        return [minari.root() / name]
    if is_id:
        return [minari_download.download(name, remote)]
    raise InputError(
        f"{source}: no such file or folder, and no Minari dataset with that id in "
        f"{minari.root()}. Check the path."
    )


def inputs_at(path: Path, as_table: bool, notes: list[str]) -> list[Input]:
    """What there is to read at a path. A folder of logs gives its files.

    The kinds in TABLES are plain tables. With `as_table`, so is any that could be read as one.
    """
    with reading(path):
        if not path.is_dir():
            return [Input(path, _kind(path, as_table))]
        if minari.data_folder(path) or demonstrations.is_imitation_folder(path):
            return [Input(path, "folder")]
        if (path / "meta").is_dir() and any((path / "data").rglob("*.parquet")):
            notes.append("It is a LeRobot dataset, so only the tables in its data folder are read.")
            return inputs_at(path / "data", as_table, notes)
        # Names that start with these are markers and locks, such as Spark's _SUCCESS.
        files = [
            file
            for file in sorted(path.rglob("*"), key=in_number_order)
            if file.is_file()
            and not any(p.startswith((".", "_", "~$")) for p in file.relative_to(path).parts)
        ]
        beside = [f for f in files if f.suffix.lower() in _BESIDE or _NOT_DATA.fullmatch(f.name)]
        found = [inputs_at(file, as_table, notes)[0] for file in files if file not in beside]
        if not found:
            held = f"has no logs, only {listing(f.name for f in beside)}" if beside else "is empty"
            raise InputError(f"the folder {held}. offbeat reads {KNOWN}.")
        for file, kind in found:
            if kind == "rllib-episodes":
                raise InputError(f"{file.relative_to(path)}: {UNREADABLE[kind]}")
            is_table = kind in TABLES or (kind == "npz" and as_table)
            if not is_table and not kind.startswith(("rllib", "offbeat-parquet")):
                raise InputError(
                    f"a folder must be a Minari dataset, or hold only tables or RLlib logs, and "
                    f"{file.relative_to(path)} is {'empty' if kind == 'empty' else 'neither'}. "
                    "Give the data files themselves, or move that one away."
                )
        if beside:
            notes.append(f"Not read from the folder: {listing(f.name for f in beside)}.")
        return found


def with_named_arrays(inputs: list[Input]) -> list[Input]:
    """Where the user names the columns, even an .npz file with the usual names is a table."""
    return [Input(source, "npz-table" if kind == "npz" else kind) for source, kind in inputs]


def _kind(path: Path, as_table: bool) -> str:
    if not path.is_file():
        return "unknown"
    with path.open("rb") as file, unpacked(file) as content:
        start, binary = content.read(4096), None
        if content is file:  # only text may be gzipped
            binary = next((k for k, magic in _SIGNATURES.items() if re.match(magic, start)), None)
            if binary != "mat" and (start.startswith(b"\x89HDF") or (start and h5py.is_hdf5(path))):
                return "hdf5"
            if (
                path.suffix.lower() == ".mat" and b"\0\0" in start[:20]
            ):  # version 4 has no signature
                binary = binary or "mat"
        kind = binary or _kind_of_text(start)
        if kind == "json" and not as_table:
            content.seek(0)
            lines = (content.readline(LONGEST_ROW) for _ in range(100))
            return "rllib-json" if _is_batch(next(filter(bytes.strip, lines), b"")) else kind
    if kind == "parquet" and not as_table:
        return _kind_of_parquet(path)
    return _kind_of_zip(path) if kind == "zip" else kind


def _kind_of_zip(path: Path) -> str:
    check_archive(path)
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.startswith("xl/") for name in names) or "content.xml" in names:
        return "spreadsheet" if "content.xml" in names else "xlsx"
    if not (arrays := [name.removesuffix(".npy") for name in names if name.endswith(".npy")]):
        return "rllib-zip"
    return "npz" if d4rl.has_usual_names(arrays) else "npz-table"


def _kind_of_text(start: bytes) -> str:
    text = start.decode(detect_encoding(start), "replace").replace("\0", "")
    if not (text := text.removeprefix("ï»¿").strip()):
        return "unknown" if b"\0\0\0\0" in start else "empty"
    if opening := re.match(r"(?:(?:#|//).*\s+)*+(\[\s*)?\{", text):
        return "json-array" if opening[1] else "json"
    return "text" if len(re.findall(r"[\x01-\x08\x0e-\x1a]", text)) < len(text) / 50 else "unknown"


def _kind_of_parquet(path: Path) -> str:
    from offbeat.data.formats import arrow, parquet  # Polars is slow to import

    with polars_errors():
        schema = arrow.scan_parquet(path)[0].collect_schema()
    if (names := set(schema)) == {"item"} and str(schema["item"]) == "Binary":
        return "rllib-episodes"
    if parquet.own_metadata(path):
        return "offbeat-parquet"
    return "rllib-parquet" if {"obs", "actions"} <= names and not names & _NOT_RLLIB else "parquet"


def _is_batch(line: bytes) -> bool:
    """Whether the line holds columns of many steps, and not the values of one."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return len(line) == LONGEST_ROW or b"SampleBatch" in line or b'"new_obs"' in line
    if "policy_batches" in record or record.get("type") == "SampleBatch":
        return True
    singles = any(isinstance(record.get(n), int | float) for n in ("rewards", "dones", "actions"))
    return {"obs", "actions"} <= record.keys() and not (singles or record.keys() & _NOT_RLLIB)
