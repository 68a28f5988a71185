"""Turning Ctrl-C and SIGTERM into a request to stop at the end of a block."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_active: list[threading.Event] = []
# `timeout` and other wrappers send one request as two SIGTERMs.
_ECHO_SECONDS = 1.0


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second one interrupts at once."""
    requested = threading.Event()
    if _active:  # a run inside or beside another must not use up the request
        yield _active[0]
        return
    if threading.current_thread() is not threading.main_thread():
        yield requested  # only the main thread can handle signals
        return

    first = math.inf  # the time of the signal that made the request

    def handle(number: int, _: FrameType | None) -> None:
        nonlocal first
        now = time.monotonic()
        first = min(first, now) if requested.is_set() else now
        if requested.is_set() and (number == signal.SIGINT or now > first + _ECHO_SECONDS):
            raise KeyboardInterrupt
        requested.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    _active.append(requested)
    try:
        yield requested
    finally:
        _active.clear()
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def own_handlers_kept() -> Iterator[None]:
    """For starting a library that puts a handler of its own on SIGTERM."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)
