"""Runs in processes on this machine, each pinned to its own cores."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import cloudpickle

from offbeat.base.errors import InputError, count
from offbeat.learner.device import cores, gpu_ids
from offbeat.sweeps.checking import Checker
from offbeat.sweeps.executors.base import TICK, Crew, CrewSettings, limits
from offbeat.sweeps.trials import Event, Order, Outcome


class _Worker:
    """It lives from one run to the next, so that it imports and compiles only once.

    It is no `multiprocessing` child: those run a user's script again, and outlive a killed parent.
    """

    def __init__(self, own_cores: Sequence[int], environment: dict[str, str]) -> None:
        self._command = [
            sys.executable,
            "-P",
            "-m",
            "offbeat.sweeps.executors.worker",
            *map(str, own_cores),
        ]
        self._environment = environment
        self._start()

    def _start(self) -> None:
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,  # Ctrl-C is for the driver, which passes it on once
        )

    def run(self, order: Order, request: bytes, stop: threading.Event) -> Iterator[Event]:
        assert self.process.stdin and self.process.stdout
        with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            while True:
                yield (event := pickle.load(self.process.stdout))
                if event.outcome:
                    return
        self.dismiss()
        status = self.process.wait()
        if not stop.is_set():
            self.process.stdout.close()
            cause = f"signal {-status}" if status < 0 else f"status {status}"
            reason = f"Its process ended with {cause}: it crashed, or ran out of memory."
            yield Event(order.name, outcome=Outcome("failed", reason))
            self._start()

    def dismiss(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()


class LocalCrew(Crew):
    def __init__(self, settings: CrewSettings, runs: int, on_cpu: bool) -> None:
        """The workers start at once, and import their libraries while the orders are checked."""
        own, cpus = cores(), settings.cpus_per_run
        cards = [] if on_cpu or settings.gpus_per_run == 0 else gpu_ids()
        if cpus > len(own):
            raise InputError(f"--cpus-per-run is {cpus}, of {count(len(own), 'core')}. Lower it.")
        if settings.gpus_per_run and not cards:
            raise InputError("--gpus-per-run is given, but no run has a GPU. Leave it out.")
        fit = len(own) // cpus
        if cards:
            fit = min(fit, len(cards) * int(1 / (settings.gpus_per_run or 1)))
        workers = min(settings.workers or fit, runs)
        share = settings.gpus_per_run or (1 / -(-workers // len(cards)) if cards else 0)
        # A script's own modules, such as an environment's, must be found as they are here.
        path = {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}  # noqa: PTH100
        self.place = f"on the CPU, {workers} at a time with {count(cpus, 'core')} each"
        if cards:
            self.place = f"on {count(len(cards), 'GPU')}, {workers} at a time"
        self._stop, self._workers = threading.Event(), []
        for number in range(workers):
            environment = os.environ | limits(cpus, share) | path
            if cards or settings.gpus_per_run == 0:
                environment["CUDA_VISIBLE_DEVICES"] = cards[number % len(cards)] if cards else ""
            pinned = [own[(number * cpus + core) % len(own)] for core in range(cpus)]
            self._workers.append(_Worker(pinned, environment))

    def run(
        self, orders: Sequence[Order], out: Path, checker: Checker, stop: threading.Event
    ) -> Iterator[Event | None]:
        self._stop, waiting = stop, iter(orders)
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()

        def serve(worker: _Worker) -> None:
            try:
                while not stop.is_set() and (order := next(waiting, None)):
                    try:
                        # Unlike pickle, it takes a lambda, or a class from a script.
                        request = cloudpickle.dumps((order, out.absolute() / order.name))
                    except Exception as error:
                        reason = f"It cannot be sent to another process: {error}"
                        events.put(Event(order.name, outcome=Outcome("failed", reason)))
                        continue
                    for event in worker.run(order, request, stop):
                        events.put(event)
            finally:  # the driver must not wait for a worker that could not be started again
                events.put(None)

        for worker in self._workers:
            threading.Thread(target=serve, args=[worker], daemon=True).start()
        serving = len(self._workers)
        while serving:
            for worker in self._workers if stop.is_set() else ():
                worker.dismiss()
            try:
                event = events.get(timeout=TICK)
                serving -= event is None
            except queue.Empty:
                event = None
            yield event

    def close(self) -> None:
        """By now a worker has saved, or has no run, or the user will not wait for it."""
        self._stop.set()
        for worker in self._workers:
            worker.process.kill()
            worker.process.wait()
            worker.dismiss()
