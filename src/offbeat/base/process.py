"""What offbeat may do in a process of its own, as a command or a sweep's worker, and its cache."""

import atexit
import gc
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

_own = False


def collect_less() -> None:
    """Importing and tracing JAX make many small objects, and little garbage."""
    gc.set_threshold(50_000, 20)


def own_process() -> None:
    global _own
    _own = True
    collect_less()
    atexit.register(gc.freeze)  # or the last collection would walk through all those objects


def is_own_process() -> bool:
    return _own


def cache_folder(name: str) -> Path:
    """What is cached is code that will run, so the folder is the user's own, and private."""
    root = Path(os.environ.get("OFFBEAT_CACHE_DIR") or platformdirs.user_cache_dir("offbeat"))
    with suppress(OSError):  # without a cache, commands only start more slowly
        (root / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    return root / name
