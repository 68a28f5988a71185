"""Runs, grouped by their settings and ranked over their seeds and tasks."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.formatting import number, span, spelled
from offbeat.evaluation.statistics import (
    improvement_interval,
    interquartile_mean,
    interval,
    probability_of_improvement,
)
from offbeat.runs.config import LoggerSettings, OnlineSettings

# What a run's return is measured on, and what has no bearing on that return.
_TASK = "data", "env", "env_kwargs", "max_episode_steps"
_IDLE = "algorithm", "seed", "device", "log_every", "checkpoint_every", *LoggerSettings.fields()
_RELATIVE = "score (0: a task's worst run, 100: its best)"
_MOST_COLUMNS = 8


@dataclass(frozen=True)
class Entry:
    path: Path
    config: Mapping[str, Any]
    summary: Mapping[str, Any] | None  # None unless it has finished

    @property
    def task(self) -> tuple[str, ...]:
        return tuple(spelled(self.config.get(key)) for key in _TASK)

    @property
    def task_name(self) -> str:
        data = self.config.get("data") or ()
        files = [Path(name).name for name in ([data] if isinstance(data, str) else data)]
        words = self.config.get("env"), *files[:2], self.config.get("env_kwargs")
        return ", ".join(spelled(word) for word in words if word)

    def score(self, key: str) -> float | None:
        return self.summary.get(key) if self.summary else None


@dataclass(frozen=True)
class Standing:
    setting: str
    entries: list[Entry]
    scored: int
    iqm: float | None = None
    iqm_interval: tuple[float, float] | None = None
    # The probability that one of its runs beats one of the baseline's.
    improvement: float | None = None
    improvement_interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Standings:
    rows: list[Standing]  # the best first
    baseline: str  # the first setting that was given and has a score
    unit: str
    warnings: list[str]

    def by_task(self) -> list[list[Any]]:
        """The best settings' mean and standard deviation on each task. Empty for a single task."""
        key = "normalized_score" if self.unit == "D4RL score" else "return_mean"
        rows = [row for row in self.rows if row.scored][:_MOST_COLUMNS]
        tasks = {entry.task: entry.task_name for row in rows for entry in row.entries}

        def cell(row: Standing, task: tuple[str, ...]) -> str:
            found = [e.score(key) for e in row.entries if e.task == task]
            scores = np.array([score for score in found if score is not None])
            return f"{number(scores.mean())} ± {number(scores.std())}" if len(scores) else ""

        header = [self.unit if key == "normalized_score" else "return", *(r.setting for r in rows)]
        lines = [[name, *(cell(row, task) for row in rows)] for task, name in tasks.items()]
        return [header, *lines] if len(tasks) > 1 else []

    def table(self) -> list[list[Any]]:
        """The ranking. Empty if no setting has an IQM."""
        if self.rows[0].iqm is None:
            return []
        header = ["setting", "runs", f"IQM of {self.unit}", "95% interval"]
        rows = [[*header, f"P(beats {self.baseline})", "95% interval"]]
        for row in self.rows:
            lost = f" of {len(row.entries)}" * (row.scored < len(row.entries))
            cells = number(row.iqm), span(row.iqm_interval)
            odds = number(row.improvement), span(row.improvement_interval)
            rows.append([row.setting, f"{row.scored}{lost}", *(c or "" for c in (*cells, *odds))])
        return rows if len(self.rows) > 1 else [row[:4] for row in rows]


def rank(entries: Sequence[Entry]) -> Standings:
    groups: dict[str, list[Entry]] = defaultdict(list)
    entries = comparable(entries)
    for entry, setting in zip(entries, setting_names(entries), strict=True):
        groups[setting].append(entry)
    unit, scale = _scale([entry for entry in entries if entry.score("return_mean") is not None])
    scores = {setting: _by_task(group, scale) for setting, group in groups.items()}
    baseline = next((setting for setting in groups if scores[setting]), "")
    rows = []
    for setting, group in groups.items():
        own = list(scores[setting].values())
        figures: dict[str, Any] = {}
        # Alone on a scale from its own worst run to its best, a setting would always score 50.
        if own and (unit != _RELATIVE or sum(map(bool, scores.values())) > 1):
            figures["iqm"] = float(interquartile_mean(own))
            figures["iqm_interval"] = interval(interquartile_mean, own)
        shared = [task for task in scores[setting] if task in scores[baseline]]
        if shared and setting != baseline:
            pair = [[scores[name][task] for task in shared] for name in (setting, baseline)]
            figures["improvement"] = float(probability_of_improvement(*pair))
            figures["improvement_interval"] = improvement_interval(*pair)
        rows.append(Standing(setting, group, sum(map(len, own)), **figures))
    rows.sort(key=lambda row: (row.iqm is None, -(row.iqm or 0)))
    return Standings(rows, baseline, unit, _warnings(rows, scores))


def comparable(entries: Sequence[Entry]) -> list[Entry]:
    """A config omits the online settings if all are defaults. Put them in, if any has them."""
    defaults = OnlineSettings().to_dict()
    if not any(defaults.keys() & entry.config.keys() for entry in entries):
        return list(entries)
    return [dataclasses.replace(e, config={**e.config, **defaults, **e.config}) for e in entries]


def setting_names(entries: Sequence[Entry]) -> list[str]:
    """The algorithm, and the keys that vary among its runs on one task.

    A key that only follows the task, such as a width, does not split a setting in two.
    """
    alike: dict[tuple[Any, ...], list[Mapping[str, Any]]] = defaultdict(list)
    for entry in entries:
        alike[entry.config["algorithm"], entry.task].append(entry.config)
    varied: dict[str, dict[str, None]] = defaultdict(dict)
    for (algorithm, _), configs in alike.items():
        varied[algorithm] |= dict.fromkeys(k for k in differing(configs) if k not in _IDLE)
    return [
        " ".join(
            [name := entry.config["algorithm"]]
            + [f"{key}={spelled(entry.config.get(key))}" for key in varied[name]]
        )
        for entry in entries
    ]


def differing(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({spelled(config.get(key)) for config in configs}) > 1]


Scale = dict[tuple[str, ...], tuple[str, float, float]]  # a task's key, zero and unit


def _scale(scored: Sequence[Entry]) -> tuple[str, Scale]:
    """Returns on different tasks are pooled only once they are on one scale."""
    returns = defaultdict(list)
    for entry in scored:
        returns[entry.task].append(entry.score("return_mean") or 0.0)
    if len(returns) <= 1:
        return "return", dict.fromkeys(returns, ("return_mean", 0, 1))
    if all(entry.score("normalized_score") is not None for entry in scored):
        return "D4RL score", dict.fromkeys(returns, ("normalized_score", 0, 1))
    spans = {t: ("return_mean", min(r), (max(r) - min(r)) / 100 or 1) for t, r in returns.items()}
    return _RELATIVE, spans


def _by_task(entries: Sequence[Entry], scale: Scale) -> dict[tuple[str, ...], np.ndarray]:
    scores = defaultdict(list)
    for entry in entries:
        if entry.score("return_mean") is not None:
            key, zero, unit = scale[entry.task]
            scores[entry.task].append(((entry.score(key) or 0.0) - zero) / unit)
    return {task: np.array(values) for task, values in scores.items()}


def _warnings(rows: Sequence[Standing], scores: Mapping[str, Mapping[Any, Any]]) -> list[str]:
    scored, warnings = [row for row in rows if row.scored], []
    if any(row.scored < len(row.entries) for row in scored):
        warnings.append("Runs that have no score are left out, which flatters their settings.")
    if len({frozenset(scores[row.setting]) for row in scored}) > 1:
        warnings.append(
            "The settings were not all run on the same tasks, so their IQMs differ in kind."
        )
    return warnings
