"""Reading the tensors in a PyTorch zip file, without PyTorch and without running its pickle."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.pickles import StandIns, unpickle

_STORAGES = {
    "FloatStorage": "f4",
    "DoubleStorage": "f8",
    "HalfStorage": "f2",
    "LongStorage": "i8",
    "IntStorage": "i4",
}


class _OrderedDict(dict[str, Any]):
    def __setstate__(self, state: Any) -> None:
        """PyTorch hangs version numbers on a state dict. They are of no use here."""


def is_torch_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def read_torch_file(path: Path) -> Any:
    """The saved object, with NumPy arrays for its tensors."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            root = next(
                (n.removesuffix("data.pkl") for n in names if n.endswith("/data.pkl")), None
            )
            if root is None:
                raise InputError("it is not a PyTorch checkpoint. Give CORL's checkpoint_N.pt.")
            big = f"{root}byteorder" in names and archive.read(f"{root}byteorder") == b"big"

            def storage(key: tuple[Any, ...]) -> np.ndarray:
                _, code, name, *_ = key
                return np.frombuffer(archive.read(f"{root}data/{name}"), "><"[not big] + code())

            stand_ins: StandIns = {
                ("collections", "OrderedDict"): _OrderedDict,
                ("torch._utils", "_rebuild_tensor_v2"): _tensor,
                **{("torch", name): code.__str__ for name, code in _STORAGES.items()},
            }
            return unpickle(archive.read(f"{root}data.pkl"), stand_ins, storage)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"it is cut off or damaged ({error}). Copy it again.") from None


def _tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    if math.prod(shape) > len(storage) or min((offset, *shape, *strides)) < 0:
        raise ValueError("a tensor is larger than its storage")
    # Indexing checks every position, where a strided view would trust the file.
    grids = np.indices(shape, sparse=True)
    return np.asarray(storage[offset + sum(g * s for g, s in zip(grids, strides, strict=True))])
