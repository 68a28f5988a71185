"""Libraries that only some features need."""

import importlib
from types import ModuleType

from offbeat.base.errors import InputError


def need(module: str, extra: str, feature: str, packages: str | None = None) -> ModuleType:
    """Import the module, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{feature} needs {module}. Install offbeat's {extra} extra, or run: "
            f"pip install {packages or module}"
        ) from None
