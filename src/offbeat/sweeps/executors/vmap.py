"""The executor that runs seeds in this process, as one program under `vmap`."""

import functools
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from offbeat.learner.device import choose, describe
from offbeat.learner.vmap import VmapLearner
from offbeat.sweeps.executors.base import EventQueue, Events, Executor, poll
from offbeat.sweeps.trials import Trial, TrialChecker, TrialEvent, run_trial
from offbeat.training.context import RunContext


class VmapExecutor(Executor):
    def __init__(self, device: str) -> None:
        self.description = f"as one program on {describe(choose(device))}"

    def run(
        self, trials: Sequence[Trial], out: Path, checker: TrialChecker, stop: threading.Event
    ) -> Events:
        learner, logs, events = VmapLearner(), checker.logs(trials[0]), EventQueue()

        def work(trial: Trial) -> None:
            context = RunContext(
                False, lambda row: events.put(TrialEvent(trial.name, row["step"])), learner=learner
            )
            result = run_trial(checker.resolved(trial), out / trial.name, context, logs)
            events.put(TrialEvent(trial.name, result=result))

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(learner.run, [functools.partial(work, trial) for trial in trials])
            running.add_done_callback(lambda _: events.put(None))
            try:
                yield from poll(events, threads=1)
            except BaseException:
                stop.set()
                raise
            running.result()
