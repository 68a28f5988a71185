"""How large data may be. Each limit lies far above real use, and is checked before allocating."""

import itertools
import math
import os
import zipfile
from pathlib import Path

import numpy as np

from offbeat.base.errors import InputError

MOST_STEPS = 1_000_000_000  # steps and their successors are counted in 32 bits
MOST_COLUMNS = 20_000
DEEPEST = 16
LONGEST_ROW = 16 << 20  # bytes
# Real logs shrink by up to about 100. Small files may do as they like.
MOST_EXPANSION, ALWAYS_ALLOWED = 500, 128 << 20


def check_size(rows: int, size: int, stored: int | None = None) -> None:
    """Refuse `rows` rows that will take `size` bytes in memory, from a file of `stored` bytes."""
    if rows > MOST_STEPS:
        raise InputError(
            f"it has {rows:,} rows, over the limit of {MOST_STEPS:,}. Use a part of it."
        )
    if stored is not None:
        check_expansion(size, stored)
    if size > (memory := _memory()):
        raise InputError(
            f"it needs {_amount(size)}, over the limit of this machine's memory, "
            f"{_amount(memory)}. Use fewer rows or columns."
        )


def check_grid(steps: float, size: float, mend: str) -> None:
    """Refuse a resampled table before any of it is made."""
    if steps > MOST_STEPS or size > _memory():
        raise InputError(
            f"it would be resampled to {steps:.3g} steps, over the limit of what this machine's "
            f"memory holds. {mend}"
        )


def check_network(hidden: tuple[int, ...], batch_rows: int) -> None:
    """The least that one network takes: weights, gradients, Adam's moments and activations."""
    size = 16 * sum(a * b for a, b in itertools.pairwise(hidden)) + 4 * batch_rows * sum(hidden)
    if size > (memory := _memory()):
        raise InputError(
            f"a network of this size needs over {_amount(size)}, and this machine has "
            f"{_amount(memory)}. Lower --hidden or --batch-size."
        )


def check_replay(size: int) -> None:
    """A replay buffer of `size` bytes. Even one on a GPU is copied here for each checkpoint."""
    if size > (memory := _memory()):
        raise InputError(
            f"the replay buffer needs {_amount(size)}, and this machine has {_amount(memory)}. "
            "Lower --replay-size."
        )


def check_expansion(size: int, stored: int) -> None:
    if size > max(ALWAYS_ALLOWED, MOST_EXPANSION * stored):
        raise InputError(
            f"its {_amount(stored)} would unpack to {_amount(size)} or more, over the limit of "
            f"{MOST_EXPANSION} times its size. If it is sound, store it without compression."
        )


def check_width(name: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{name} has {width:,} values in a row, over the limit of {MOST_COLUMNS:,}. "
            "Keep those that matter."
        )


def check_depth(name: str, depth: int) -> None:
    if depth > DEEPEST:
        raise InputError(f"{name:.60} is nested over the limit of {DEEPEST} levels. Flatten it.")


def check_row_shape(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuse images, which are told from matrices by their size, channels and type."""
    sides = sorted(shape)[-2:]
    channels, pixels = len(shape) > 2 and min(shape) <= 4, dtype == np.uint8
    if len(sides) == 2 and sides[0] >= (64, 28, 8)[channels + pixels]:
        raise InputError(
            f"{name} holds images, of shape {shape}. offbeat learns from vectors: encode them "
            "first."
        )
    check_width(name, math.prod(shape))


def check_array(name: str, shape: tuple[int, ...], dtype: np.dtype, stored: int) -> None:
    """Check an array by what its file declares."""
    check_row_shape(name, shape[1:], dtype)
    check_size(shape[0] if shape else 1, math.prod(shape) * dtype.itemsize, stored)


def check_archive(path: Path) -> None:
    """A zip file never gives more than the sizes that it declares."""
    with zipfile.ZipFile(path) as archive:
        check_size(0, sum(member.file_size for member in archive.infolist()), path.stat().st_size)


def _memory() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # Windows cannot say
        return math.inf


def _amount(size: float) -> str:
    unit, factor = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / factor:,.1f} {unit}"
