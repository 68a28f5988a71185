"""The executor that runs trials in processes on this machine, each pinned to its own cores."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import cloudpickle

from offbeat.base.errors import InputError, count
from offbeat.learner.device import cores, gpu_ids
from offbeat.sweeps.executors.base import (
    EventQueue,
    Events,
    Executor,
    ExecutorSettings,
    limits,
    poll,
    unless_chosen,
)
from offbeat.sweeps.trials import Trial, TrialChecker, TrialEvent, TrialResult


class _Worker:
    """It lives from one trial to the next, so that it imports and compiles only once.

    It is no `multiprocessing` child: those run a user's script again, and outlive a killed parent.
    """

    def __init__(self, own_cores: Sequence[int], environment: dict[str, str]) -> None:
        module = "offbeat.sweeps.executors.worker"
        self._command = [sys.executable, "-P", "-m", module, *map(str, own_cores)]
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

    def run(self, trial: Trial, path: Path, stop: threading.Event) -> Iterator[TrialEvent]:
        assert self.process.stdin and self.process.stdout
        try:
            # Unlike pickle, it takes a lambda, or a class from a script.
            request = cloudpickle.dumps((trial, path))
        except Exception as error:
            reason = f"It cannot be sent to another process: {error}"
            yield TrialEvent(trial.name, result=TrialResult("failed", reason))
            return
        with suppress(OSError, EOFError, ValueError, pickle.UnpicklingError):
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            while True:
                yield (event := pickle.load(self.process.stdout))
                if event.result:
                    return
        self.close_input()
        status = self.process.wait()
        if not stop.is_set():
            self.process.stdout.close()
            cause = f"signal {-status}" if status < 0 else f"status {status}"
            reason = f"Its process ended with {cause}: it crashed, or ran out of memory."
            yield TrialEvent(trial.name, result=TrialResult("failed", reason))
            self._start()

    def close_input(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()


class ProcessExecutor(Executor):
    def __init__(self, settings: ExecutorSettings, trials: int, on_cpu: bool) -> None:
        """The workers start at once, and import their libraries while the trials are checked."""
        own, cpus = cores(), settings.cpus_per_run
        gpus = [] if on_cpu or settings.gpus_per_run == 0 else gpu_ids()
        if cpus > len(own):
            raise InputError(f"--cpus-per-run is {cpus}, of {count(len(own), 'core')}. Lower it.")
        if settings.gpus_per_run and not gpus:
            raise InputError("--gpus-per-run is given, but no run has a GPU. Leave it out.")
        fit = len(own) // cpus
        if gpus:
            fit = min(fit, len(gpus) * int(1 / (settings.gpus_per_run or 1)))
        workers = min(settings.workers or fit, trials)
        share = settings.gpus_per_run or (1 / -(-workers // len(gpus)) if gpus else 0)
        # A script's own modules, such as an environment's, must be found as they are here.
        path = {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}  # noqa: PTH100
        self.description = f"on the CPU, {workers} at a time with {count(cpus, 'core')} each"
        if gpus:
            self.description = f"on {count(len(gpus), 'GPU')}, {workers} at a time"
        self._stop, self._workers = threading.Event(), []
        for number in range(workers):
            environment = os.environ | unless_chosen(limits(cpus, share)) | path
            if gpus or settings.gpus_per_run == 0:
                environment["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)] if gpus else ""
            pinned = [own[(number * cpus + core) % len(own)] for core in range(cpus)]
            self._workers.append(_Worker(pinned, environment))

    def run(
        self, trials: Sequence[Trial], out: Path, checker: TrialChecker, stop: threading.Event
    ) -> Events:
        self._stop, waiting, events = stop, iter(trials), EventQueue()

        def serve(worker: _Worker) -> None:
            try:
                while not stop.is_set() and (trial := next(waiting, None)):
                    for event in worker.run(trial, out.absolute() / trial.name, stop):
                        events.put(event)
            finally:  # the driver must not wait for a worker that could not be started again
                events.put(None)

        for worker in self._workers:
            threading.Thread(target=serve, args=[worker], daemon=True).start()
        for event in poll(events, threads=len(self._workers)):
            yield event
            for worker in self._workers if stop.is_set() else ():
                worker.close_input()

    def close(self) -> None:
        """By now a worker has saved, or has no trial, or the user will not wait for it."""
        self._stop.set()
        for worker in self._workers:
            worker.process.kill()
            worker.process.wait()
            worker.close_input()
