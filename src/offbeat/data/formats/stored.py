"""offbeat's own exact copy of a dataset, which a run keeps when its data has no file."""

from pathlib import Path

from offbeat.base import store
from offbeat.data.episodes import Episodes
from offbeat.data.formats.metadata import from_dict, to_dict


def write(data: Episodes, path: Path) -> None:
    store.write(path, pack(data))


def read(path: Path) -> Episodes:
    return unpack(store.read(path, "dataset"))


def pack(data: Episodes) -> store.Stored:
    return store.Stored("dataset", to_dict(data), data.arrays())


def unpack(stored: store.Stored) -> Episodes:
    return Episodes(**{"rewards": None, **stored.arrays, **from_dict(stored.info, "offbeat")})


def fingerprint(data: Episodes) -> str:
    """A checksum of the steps and episodes."""
    return store.checksum({}, data.arrays())
