"""A worker process: trials come on standard input, and events go back on standard output.

It saves its run and ends when its input closes, and so also when the driver is killed.
"""

import os
import pickle
import queue
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from offbeat.base.errors import naming_flags
from offbeat.base.process import own_process
from offbeat.base.signals import stop_requests

GRACE_SECONDS = 20  # in which to write a checkpoint


@naming_flags()  # the driver shows its own caller the right names
def main() -> None:
    own_process()
    if sys.argv[1:] and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, map(int, sys.argv[1:]))  # before any library starts its threads
    # An environment may print or read, and must not do so in the driver's pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    inbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    input_closed = threading.Event()

    def send(event: Any) -> None:
        with suppress(OSError):
            replies.write(pickle.dumps(event))

    with stop_requests() as stop:

        def listen() -> None:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    inbox.put(pickle.load(requests))
            input_closed.set()
            stop.set()
            inbox.put(None)
            time.sleep(GRACE_SECONDS)
            os._exit(1)  # a simulator hangs

        threading.Thread(target=listen, daemon=True).start()
        from offbeat.sweeps.trials import TrialEvent, run_trial
        from offbeat.training.context import RunContext

        while (request := inbox.get()) is not None:
            trial, path = pickle.loads(request)
            context = RunContext(False, lambda row: send(TrialEvent(trial.name, row["step"])))  # noqa: B023
            send(TrialEvent(trial.name, result=run_trial(trial, path, context)))
            stop.clear()  # a signal to this worker alone stops one run, not all that follow
            if input_closed.is_set():
                stop.set()


if __name__ == "__main__":
    main()
