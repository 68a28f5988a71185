"""The garbage collector's pace, for processes that are offbeat's own."""

import gc


def collect_less() -> None:
    """Importing and tracing JAX make many small objects, and little garbage."""
    gc.set_threshold(50_000, 20)
