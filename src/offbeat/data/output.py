"""Saving a dataset. Its name gives its format, and nothing else is ever overwritten."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from offbeat.base.errors import InputError
from offbeat.data.episodes import Episodes
from offbeat.data.formats import d4rl, minari
from offbeat.data.segmentation import to_episodes

DESTINATION_HELP = "A Minari folder, a D4RL file (.hdf5, .h5 or .npz), or a .parquet table."
_FILE_SUFFIXES = ".hdf5", ".h5", ".npz", ".parquet"
# A Minari folder with such a name would only mislead.
_NOT_WRITTEN = ".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".zip", ".pkl", ".gz", ".txt", ".npy"


def save(data: Episodes, path: Path, overwrite: bool) -> None:
    """Write all of the dataset, or leave everything as it was."""
    check_free(path, overwrite)
    made = [folder for folder in path.absolute().parents if not folder.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(data, path)
    except BaseException as error:
        for folder in made:
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, PermissionError | NotADirectoryError | FileExistsError):
            raise InputError(f"cannot write {path}: {error.strerror}. Use another place.") from None
        raise


def _write(data: Episodes, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in (".hdf5", ".h5", ".npz"):
        return (d4rl.write_npz if suffix == ".npz" else d4rl.write_hdf5)(data, path)
    from offbeat.data.formats import minari_writer, parquet  # Polars is slow to import

    (parquet if suffix == ".parquet" else minari_writer).write(data, path)


@contextmanager
def streaming_to(path: Path, overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """Yield a folder for a Minari dataset, and where its episodes will be if the body fails.

    For a single file, they wait beside it in a folder, which is still there after a SIGKILL. So
    they do with `overwrite`, which replaces the old dataset only if the body succeeds.
    """
    single_file, taken = path.suffix.lower() in _FILE_SUFFIXES, check_free(path, overwrite)
    folder = Path(f"{path.absolute()}.episodes") if single_file or taken else path
    if folder != path and folder.exists():
        raise InputError(f"{folder} is left from a collection that was stopped. Move or remove it.")
    existed, replace = folder.exists(), False
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        problem = f"cannot write to {folder}: {error.strerror}."
        raise InputError(f"{problem} Use another --out.") from None
    try:
        yield folder, folder if taken else path
        taken, replace = False, taken
    finally:
        if not (folder / "data" / "0").exists():
            shutil.rmtree(folder / "data" if existed else folder, ignore_errors=True)
        elif single_file and not taken:
            _write(to_episodes(minari.read(folder / "data")), path)
            shutil.rmtree(folder)
        elif replace:
            (path / "data").rename(folder / "replaced")
            (folder / "data").rename(path / "data")
            shutil.rmtree(folder)


def check_free(path: Path, overwrite: bool) -> bool:
    """Whether a dataset is there to be replaced; an error if it may not be."""
    single_file = path.suffix.lower() in _FILE_SUFFIXES
    if path.suffix.lower() in _NOT_WRITTEN:
        raise InputError(
            f"{path}: offbeat does not write {path.suffix} files. Give a folder for a Minari "
            f"dataset, or a name that ends in {', '.join(_FILE_SUFFIXES)}."
        )
    if not path.exists() or (not single_file and path.is_dir() and not any(path.iterdir())):
        return False
    if not (path.is_file() if single_file else _is_minari(path)):
        raise InputError(f"{path} exists, and is not such a dataset. Give another name.")
    if not overwrite:
        raise InputError(f"{path} exists. Give another name, or replace it with --overwrite.")
    return True


def _is_minari(path: Path) -> bool:
    try:
        return "minari_version" in json.loads((path / "data" / "metadata.json").read_bytes())
    except (OSError, ValueError, TypeError):
        return False
