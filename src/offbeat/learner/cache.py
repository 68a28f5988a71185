"""Keeping compiled programs between runs."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
import platformdirs


def _folder() -> Any:
    return jax.config.values["jax_compilation_cache_dir"]


def enable_compilation_cache() -> None:
    """Turn on JAX's cache, unless the user has chosen a folder for it already.

    A cached program is code that will run, so the folder is the user's own, and private.
    """
    if _folder() is not None:
        return
    folder = Path(os.environ.get("OFFBEAT_CACHE_DIR") or platformdirs.user_cache_dir("offbeat"))
    with suppress(OSError):  # without a cache, runs only start more slowly
        (folder / "jax").mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


@contextmanager
def healing_cache() -> Iterator[None]:
    """Drop entries that JAX cannot read.

    JAX writes entries in place and never replaces one, so a process killed in mid-write would
    cost every later run a warning and a compilation.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Error reading persistent compilation cache")
        yield
    for warning in caught:
        found = re.match(r"Error reading persistent .* entry for '(\w+)'", str(warning.message))
        if not found:
            warnings.warn(warning.message, stacklevel=1)
            continue
        with suppress(OSError):
            for entry in Path(_folder()).glob(f"{found[1]}-*"):
                entry.unlink()
