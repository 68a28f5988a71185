"""How JAX compiles for offbeat: with its cache, and with products in full float32."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax

from offbeat.base.process import cache_folder
from offbeat.nn.discrete import on_cpu

_SHORTEST_CACHED = "jax_persistent_cache_min_compile_time_secs"


def _folder() -> Any:
    return jax.config.values["jax_compilation_cache_dir"]


@contextmanager
def compiling() -> Iterator[None]:
    """For the code that traces and compiles.

    A GPU would otherwise round a product's factors to 10 bits, and a policy would act otherwise
    in training than once it is deployed. A CPU never does.
    """
    _enable_cache()
    chosen = jax.config.values["jax_default_matmul_precision"]
    with (
        _healing_cache(),
        jax.default_matmul_precision(chosen or (None if on_cpu() else "highest")),
    ):
        yield


def _enable_cache() -> None:
    """Turn on JAX's cache, unless the user has chosen a folder for it already."""
    if _folder() is None and os.path.isdir(folder := cache_folder("jax")):  # noqa: PTH112
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update(_SHORTEST_CACHED, 0.0)


@contextmanager
def not_caching() -> Iterator[None]:
    usual = jax.config.values[_SHORTEST_CACHED]
    jax.config.update(_SHORTEST_CACHED, float("inf"))
    try:
        yield
    finally:
        jax.config.update(_SHORTEST_CACHED, usual)


@contextmanager
def _healing_cache() -> Iterator[None]:
    """Drop entries that JAX cannot read.

    JAX writes entries in place and never replaces one, so a process killed in mid-write would
    cost every later run a warning and a compilation.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Error reading persistent compilation cache")
        warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
        yield
    for warning in caught:
        found = re.match(r"Error reading persistent .* entry for '(\w+)'", str(warning.message))
        if not found:
            warnings.warn(warning.message, stacklevel=1)
            continue
        with suppress(OSError):
            for entry in Path(_folder()).glob(f"{found[1]}-*"):
                entry.unlink()
