"""One message for a file that cannot be read, whichever library finds that out."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from offbeat.base.errors import InputError

# What the libraries underneath raise for a file that is truncated or corrupt.
_CORRUPT = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Put the file's name before any error. An InputError keeps its class."""
    try:
        yield
    except InputError as error:
        named = str(error).startswith(f"{name}")
        error.args = (str(error) if named else f"{name}: {error}",)
        raise
    except PermissionError:
        raise InputError(f"{name}: permission denied. Make it readable.") from None
    except MemoryError:
        raise InputError(f"{name}: it is too large for the memory. Use a part of it.") from None
    except _CORRUPT as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{name}: it is cut off or damaged ({cause}). Copy or export it again."
        ) from error


@contextmanager
def polars_errors() -> Iterator[None]:
    """Report what Polars finds wrong with a file as a corrupt file."""
    import polars as pl  # slow to import, and most formats do not need it

    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise OSError(str(error).partition("\n")[0]) from error
