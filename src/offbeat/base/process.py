"""What offbeat may do in a process of its own, as a command or a sweep's worker, and its cache."""

import atexit
import gc
import os
import site
import sys
import sysconfig
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

SOURCE = Path(__file__).parents[1]
_STARTED = time.time()
_own = False


def collect_less() -> None:
    """Importing and tracing JAX make many small objects, and little garbage."""
    gc.set_threshold(50_000, 20)


def own_process() -> None:
    global _own
    _own = True
    collect_less()
    atexit.register(gc.freeze)  # or the last collection would walk through all those objects


def runs_only_installed_code() -> bool:
    """Whether all that runs here is offbeat, as its files now stand, and installed packages."""
    if not _own:
        return False
    folders = SOURCE, sysconfig.get_path("stdlib"), site.USER_SITE, *site.getsitepackages()
    installed = tuple(f"{folder}{os.sep}" for folder in folders)
    command = sys.modules["__main__"]  # which multiprocessing lists under a second name
    modules = (module for module in list(sys.modules.values()) if module is not command)
    files = filter(None, (getattr(module, "__dict__", {}).get("__file__") for module in modules))
    edited = max(file.stat().st_ctime for file in SOURCE.rglob("*.py"))
    return edited < _STARTED and all(file.startswith(installed) for file in files)


def cache_folder(name: str) -> Path:
    """What is cached is code that will run, so the folder is the user's own, and private."""
    root = Path(os.environ.get("OFFBEAT_CACHE_DIR") or platformdirs.user_cache_dir("offbeat"))
    with suppress(OSError):  # without a cache, commands only start more slowly
        (root / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    return root / name
