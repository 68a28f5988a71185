"""Checking orders as their runs would, before any of them starts."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

from offbeat.base.errors import about
from offbeat.data.episodes import Episodes
from offbeat.learner.device import on_host
from offbeat.runs.config import Config
from offbeat.sweeps.trials import Order
from offbeat.training.setup import set_up


class Findings(NamedTuple):
    config: Config  # with whole paths, and whatever --init-from has brought to them
    steps: int
    fingerprint: str  # of the logs
    warnings: list[str]


class Checker:
    """It checks each setting once, whatever its seeds, and keeps the logs that it read last."""

    def __init__(self, out: Path, remote: bool, progress: bool) -> None:
        self._out, self._remote, self._progress = out, remote, progress
        self._findings: dict[str, Findings] = {}
        self._last: tuple[str, Episodes | None] = "", None

    def findings(self, order: Order) -> Findings:
        key = _text(order.config.with_values(seed=0).to_dict())
        if key not in self._findings:
            self._findings[key] = self._check(order)
        return self._findings[key]

    def resolved(self, order: Order) -> Order:
        """The order for a worker that is handed its `logs`."""
        run = order.config.run
        config = self.findings(order).config.with_values(seed=run.seed, device=run.device)
        return order if order.dataset else dataclasses.replace(order, config=config)

    def logs(self, order: Order) -> Episodes | None:
        if self._last[0] != logs_key(order):
            self._check(order)
        return self._last[1]

    def _check(self, order: Order) -> Findings:
        config = order.config.with_values(device="auto") if self._remote else order.config
        known = (
            self._last[1] if self._last[0] == logs_key(order) and not config.run.init_from else None
        )
        # The driver must leave a GPU's memory to the workers.
        with on_host(), about(order.name.removesuffix(f"/seed-{config.run.seed}")):
            checked = set_up(
                config, self._out / order.name, order.dataset or known, order.env, self._progress
            )
        self._last, job = (logs_key(order), checked.data), checked.job
        return Findings(
            checked.config, job.schedule.steps, job.data_facts.get("sha256", ""), checked.warnings
        )


def logs_key(order: Order) -> str:
    """Equal for orders that read the same logs in the same way."""
    run = order.config.run
    # Fine-tuning may take the logs of the saved run, if the algorithm and the schedule allow.
    saved = order.config.with_values(seed=0).to_dict() if run.init_from else None
    reading = run.env, run.env_kwargs, run.max_episode_steps, order.config.data.to_dict()
    return _text([run.data, *reading, saved])


def _text(values: Any) -> str:
    return json.dumps(values, sort_keys=True)
