"""Progress on standard error: a bar in a terminal, and plain lines anywhere else."""

import sys
import time
from datetime import timedelta

SECONDS_BETWEEN_LINES = 10.0


class ProgressBar:
    def __init__(self, name: str, unit: str, step: int, steps: int, shown: bool) -> None:
        self._name, self._first, self._steps, self._shown = name, step, steps, shown
        self._unit = unit
        self._started = self._printed = time.monotonic()
        self._return_mean: float | None = None
        self._bar = None
        if shown and sys.stderr.isatty():
            from rich.console import Console  # slow to import, and only a terminal needs it
            from rich.progress import BarColumn, Progress, TextColumn

            columns = (
                TextColumn(name, markup=False),
                BarColumn(24),
                TextColumn("{task.description}"),
            )
            self._bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
            self._task = self._bar.add_task("", total=steps, completed=step)

    def __enter__(self) -> "ProgressBar":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, step: int, return_mean: float | None = None, in_model: bool = False) -> None:
        now = time.monotonic()
        if return_mean is not None:
            self._return_mean = return_mean
        # Evaluating and saving are counted in, so that the time left is honest.
        rate = (step - self._first) / max(now - self._started, 1e-9)
        left = timedelta(seconds=round((self._steps - step) / rate) if rate else 0)
        text = f"{step:,}/{self._steps:,} {self._unit}, {rate:,.0f}/s, {left} left"
        if self._return_mean is not None:
            text += f", return {self._return_mean:,.1f}" + " in the model" * in_model
        due = now - self._printed >= SECONDS_BETWEEN_LINES
        if self._bar:
            self._bar.update(self._task, completed=step, description=text)
        elif self._shown and (due or return_mean is not None or step == self._steps):
            print(f"{self._name}: {text}", file=sys.stderr, flush=True)
            self._printed = now
