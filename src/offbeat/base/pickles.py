"""Reading pickles without running them.

A pickle names functions and calls them. Here every name is looked up in a short table of
stand-ins that only record their arguments, so nothing in a file reaches NumPy's or PyTorch's
own constructors.
"""

import io
import pickle
import pickletools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import InputError

StandIns = Mapping[tuple[str, str], Callable[..., Any]]


def unpickle(
    data: bytes, stand_ins: StandIns, persistent: Callable[[Any], Any] | None = None
) -> Any:
    """Plain containers, numbers and text, and whatever the stand-ins return."""

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) not in stand_ins:
                raise InputError(
                    f"it holds a pickle that names {module}.{name}. offbeat reads only arrays "
                    "from pickles, and runs no code. Save the data as plain arrays."
                )
            # A throwaway wrapper, because a pickle can set attributes on what it is given.
            return lambda *arguments: stand_ins[module, name](*arguments)

        def persistent_load(self, key: Any) -> Any:
            if persistent is None:
                raise pickle.UnpicklingError("it points outside itself")
            return persistent(key)

    try:
        # The unpickler allocates whatever a length or a memo index claims, so check them first.
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name.endswith("PUT") and int(argument or 0) > len(data):
                raise pickle.UnpicklingError("a memo index is out of range")
        return Reader(io.BytesIO(data), encoding="bytes").load()
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"it holds a damaged pickle ({error}). Copy the file again.") from None


def unpickle_array(data: bytes) -> np.ndarray:
    """A pickled NumPy array of numbers, and nothing else."""
    value = unpickle(data, _NUMPY)
    if not isinstance(value, _Array) or value.array is None:
        raise InputError("it holds a pickle that is not an array. Save the data as plain arrays.")
    return value.array


def unpickle_plain(data: bytes) -> Any:
    """Arrays of numbers, numbers and text, in dicts, lists and tuples."""
    # A pickle can name one list many times over, or inside itself.
    budget = iter(range(len(data)))

    def plain(value: Any, depth: int) -> Any:
        if depth > _DEEPEST or next(budget, None) is None:
            raise InputError("it holds a pickle that is nested too deeply. Save plain arrays.")
        if isinstance(value, dict):
            return {_key(key): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(plain(item, depth + 1) for item in value)
        if isinstance(value, _Array) and value.array is not None:
            return value.array
        if value is None or isinstance(value, int | float | str | bytes | np.generic):
            return value
        raise InputError(
            "it holds a pickle with something that is neither an array nor a plain container. "
            "Save the data as plain arrays."
        )

    return plain(unpickle(data, _NUMPY | _PLAIN), 0)


def _key(key: Any) -> str:
    return key.decode("latin-1") if isinstance(key, bytes) else str(key)  # Python 2's text


class _Dtype:
    def __init__(self, code: str | bytes, *_: Any) -> None:
        self.code, self.byte_order = _text(code), "="
        self.build()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = _text(state[1])

    def build(self) -> np.dtype:
        if not re.fullmatch(r"[<>|=](b1|[iu][1248]|f[248])", self.byte_order + self.code):
            raise InputError(
                f"it holds a pickled array of type {self.code!r}. Save arrays of plain numbers."
            )
        return np.dtype(self.byte_order + self.code)


class _Array:
    def __init__(self, *_: Any) -> None:
        self.array: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, buffer = state
        self.array = _from_buffer(buffer, dtype, shape, "F" if fortran else "C").array


def _from_buffer(buffer: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> _Array:
    result = _Array()
    result.array = np.frombuffer(buffer, dtype.build()).reshape(shape, order=order)
    return result


def _scalar(dtype: _Dtype, data: bytes) -> np.generic:
    return np.frombuffer(data, dtype.build())[0]


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


_DEEPEST = 16
_NUMPY: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    # Protocol 2 has no bytes type, and writes them as Latin-1 text.
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    **{(f"numpy.{core}.multiarray", "_reconstruct"): _Array for core in ("core", "_core")},
    **{(f"numpy.{core}.numeric", "_frombuffer"): _from_buffer for core in ("core", "_core")},
}
_PLAIN: dict[tuple[str, str], Callable[..., Any]] = {
    ("collections", "OrderedDict"): dict,
    # Protocol 2 writes empty bytes, and so an empty array, as a call.
    **{(module, "bytes"): lambda: b"" for module in ("__builtin__", "builtins")},
    **{(f"numpy.{core}.multiarray", "scalar"): _scalar for core in ("core", "_core")},
}
