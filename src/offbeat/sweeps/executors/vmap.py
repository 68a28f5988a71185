"""Seeds in this process, as one program under `vmap`."""

import functools
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from offbeat.learner.device import choose, describe
from offbeat.learner.vmap import VmapLearner
from offbeat.sweeps.checking import Checker
from offbeat.sweeps.executors.base import TICK, Crew
from offbeat.sweeps.trials import Event, Order, carry_out
from offbeat.training.context import RunContext


class TroopCrew(Crew):
    def __init__(self, device: str) -> None:
        self.place = f"as one program on {describe(choose(device))}"

    def run(
        self, orders: Sequence[Order], out: Path, checker: Checker, stop: threading.Event
    ) -> Iterator[Event | None]:
        troop, logs = VmapLearner(), checker.logs(orders[0])
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()

        def work(order: Order) -> None:
            order = checker.resolved(order)
            host = RunContext(
                False, lambda row: events.put(Event(order.name, row["step"])), learner=troop
            )
            events.put(Event(order.name, outcome=carry_out(order, out / order.name, host, logs)))

        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(troop.run, [functools.partial(work, order) for order in orders])
            try:
                while not (running.done() and events.empty()):
                    try:
                        yield events.get(timeout=TICK)
                    except queue.Empty:
                        yield None
            except BaseException:
                stop.set()
                raise
            running.result()
