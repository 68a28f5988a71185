"""offbeat's own exact copy of a dataset, which a run keeps when its data has no file."""

from pathlib import Path

from offbeat.base import store
from offbeat.data.dataset import Dataset
from offbeat.data.formats.description import describe, fields_of


def write(data: Dataset, path: Path) -> None:
    store.write(path, pack(data))


def read(path: Path) -> Dataset:
    return unpack(store.read(path, "dataset"))


def pack(data: Dataset) -> store.Stored:
    return store.Stored("dataset", describe(data), data.arrays())


def unpack(stored: store.Stored) -> Dataset:
    return Dataset(**{"rewards": None, **stored.arrays, **fields_of(stored.info, "offbeat")})


def fingerprint(data: Dataset) -> str:
    """A checksum of the steps and episodes."""
    return store.checksum({}, data.arrays())
