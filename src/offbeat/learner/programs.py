"""Compiling a function, and keeping its program between commands.

JAX's cache is keyed by the traced program, so a run must trace again to use it. That takes longer
than all else in a short run. The key here is what the program depends on.
"""

import functools
import hashlib
import importlib.util
import io
import os
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from offbeat.base.errors import InputError
from offbeat.base.files import replacing
from offbeat.base.process import SOURCE, cache_folder, runs_only_installed_code
from offbeat.learner.cache import not_caching
from offbeat.learner.device import cores
from offbeat.nn.discrete import on_cpu

T = TypeVar("T")

_LIBRARIES = "equinox", "jax", "jaxlib", "numpy", "optax"
_VARIABLES = "XLA_FLAGS", "PJRT_NPROC"
_KNOWN = {"offbeat", *_LIBRARIES, *sys.stdlib_module_names} - {"__main__"}


@dataclass(frozen=True)
class Lowered:
    outputs: Any  # their shapes
    compile: Callable[[], Callable[..., Any]]


class Program:
    """A function whose first `statics` arguments are fixed when it is lowered."""

    def __init__(
        self, function: Callable[..., Any], statics: int, donates: int = 0, **options: Any
    ) -> None:
        """It consumes the `donates` arguments after those. `options` are XLA's."""
        self._function, self._statics, self._donates = function, statics, donates
        self._jit = functools.partial(jax.jit, compiler_options=options or None)
        self._jitted = self._jit(
            function,
            static_argnums=tuple(range(statics)),
            donate_argnums=tuple(range(statics, statics + donates)),
        )

    def lower(self, *arguments: Any) -> Lowered:
        fixed, given = arguments[: self._statics], arguments[self._statics :]
        if not (key := _key(self._function.__name__, fixed, given)):
            lowered = self._jitted.lower(*arguments)
            return Lowered(lowered.out_info, lowered.compile)
        if kept := _read(key):
            (serialized, like), chosen = kept, jax.config.values["jax_default_device"]
            device = chosen if isinstance(chosen, jax.Device) else jax.devices("cpu")[0]
            where: dict[str, Any] = {"backend": "cpu", "execution_devices": [device]}
            load = functools.partial(deserialize_and_load, *serialized, **where)
            return Lowered(like, lambda: _taking_trees(load(), like))

        # Equinox's tree structures do not survive a pickle, so the program takes flat arrays.
        (leaves, structure), results = jax.tree.flatten(given), []

        def flat(*leaves: Any) -> list[Any]:
            result = self._function(*fixed, *jax.tree.unflatten(structure, leaves))
            results.append(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), result))
            return jax.tree.leaves(result)

        # A program that came from JAX's cache loses its kernels when it is serialized again.
        flat.__name__ = f"{self._function.__name__}_{uuid.uuid4().hex}"
        donated = tuple(range(len(jax.tree.leaves(given[: self._donates]))))
        lowered = self._jit(flat, donate_argnums=donated).lower(*leaves)

        def compile() -> Callable[..., Any]:
            with not_caching():
                program = lowered.compile()
            _write(key, (serialize(program), results[0]))
            return _taking_trees(program, results[0])

        return Lowered(results[0], compile)


def traced_once(name: str, fixed: Any, given: Any, trace: Callable[[], T]) -> T:
    """`trace()`, which depends only on `fixed` and on the shapes in `given`."""
    if not (key := _key(name, fixed, given)):
        return trace()
    if (found := _read(key)) is None:
        _write(key, found := trace())
    return found


def _taking_trees(program: Callable[..., Any], like: Any) -> Callable[..., Any]:
    structure = jax.tree.structure(like)
    return lambda *given: jax.tree.unflatten(structure, program(*jax.tree.leaves(given)))


def _read(key: str) -> Any:
    with suppress(OSError, zlib.error):  # absent or damaged
        return pickle.loads(zlib.decompress((cache_folder("programs") / key).read_bytes()))
    return None


def _write(key: str, value: Any) -> None:
    if not runs_only_installed_code():  # tracing may have imported more
        return
    with suppress(OSError, InputError), replacing(cache_folder("programs") / key) as temporary:
        temporary.write_bytes(zlib.compress(pickle.dumps(value), 1))


class _ForeignCode(Exception):
    pass


class _KeyPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        owner = value if isinstance(value, type | FunctionType) else type(value)
        if owner.__module__.partition(".")[0] not in _KNOWN:
            raise _ForeignCode
        return NotImplemented


def _pickled(value: Any) -> bytes:
    """A pickle's memo tells equal objects from identical ones, so only a cycle gets one."""
    pickler = _KeyPickler(stream := io.BytesIO())
    pickler.fast = True
    try:
        pickler.dump(value)
    except (ValueError, RecursionError):
        _KeyPickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def _key(name: str, fixed: Any, given: Any) -> str | None:
    """None where the trace could depend on code that the key does not cover.

    That is a class of the user's, or any module of theirs, which may have patched offbeat.
    """
    if not (runs_only_installed_code() and on_cpu()):
        return None
    leaves, structure = jax.tree.flatten(given)
    shapes = [(x.shape, str(x.dtype), getattr(x, "weak_type", False)) for x in leaves]
    try:
        pickled = _pickled((fixed, structure))
    except (_ForeignCode, pickle.PicklingError):
        return None
    machine = __cpu_features__, len(cores()), [os.environ.get(name) for name in _VARIABLES]
    options = sorted(item for item in jax.config.values.items() if "_cache" not in item[0])
    rest = repr((_code_digest(), shapes, options, machine))
    return f"{name}-{hashlib.sha256(pickled + rest.encode()).hexdigest()}"


@functools.cache
def _code_digest() -> str:
    """Of offbeat's source, and the libraries' versions."""
    digest = hashlib.sha256(sys.version.encode())
    for file in sorted(SOURCE.rglob("*.py")):
        digest.update(file.read_bytes())
    for name in _LIBRARIES:
        if name == "optax":  # which is slow to import, and has its version in this file
            digest.update(Path(importlib.util.find_spec(name).origin).read_bytes())  # type: ignore[arg-type, union-attr]
        else:
            digest.update(importlib.import_module(name).__version__.encode())
    return digest.hexdigest()
