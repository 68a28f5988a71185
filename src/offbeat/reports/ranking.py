"""Runs, grouped by their settings and ranked over their seeds and problems.

A problem is what a return is measured on: an environment, with any logs that were learned from.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.formatting import number, span, spelled
from offbeat.evaluation import statistics
from offbeat.runs.config import LoggerSettings, OnlineSettings

_PROBLEM_KEYS = "data", "env", "env_kwargs", "max_episode_steps"
# These do not tell one setting of an algorithm from another.
_IGNORED = "algorithm", "seed", "device", "log_every", "checkpoint_every", *LoggerSettings.fields()
_D4RL, _RELATIVE = "D4RL score", "score (0: a problem's worst run, 100: its best)"
_MAX_COLUMNS = 8

Problem = tuple[str, ...]


@dataclass(frozen=True)
class RunRecord:
    path: Path
    config: Mapping[str, Any]
    summary: Mapping[str, Any]  # empty unless it has finished

    @property
    def problem(self) -> Problem:
        return tuple(spelled(self.config.get(key)) for key in _PROBLEM_KEYS)

    @property
    def problem_name(self) -> str:
        data = self.config.get("data") or ()
        files = [Path(name).name for name in ([data] if isinstance(data, str) else data)]
        words = self.config.get("env"), *files[:2], self.config.get("env_kwargs")
        return ", ".join(spelled(word) for word in words if word)


@dataclass(frozen=True)
class SettingStats:
    setting: str
    runs: list[RunRecord]
    scored: int
    iqm: float | None = None
    iqm_interval: tuple[float, float] | None = None
    # The probability that one of its runs beats one of the baseline's.
    improvement: float | None = None
    improvement_interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Ranking:
    rows: list[SettingStats]  # the best first
    baseline: str  # the first setting that was given and has a score
    unit: str
    warnings: list[str]

    def by_problem(self) -> list[list[Any]]:
        """The best settings' mean and standard deviation on each problem. Empty for only one."""
        unit = _D4RL if self.unit == _D4RL else "return"
        rows = [row for row in self.rows if row.scored][:_MAX_COLUMNS]
        names = {run.problem: run.problem_name for row in rows for run in row.runs}
        columns = [_scores(row.runs, unit) for row in rows]

        def cell(scores: np.ndarray | None) -> str:
            return "" if scores is None else f"{number(scores.mean())} ± {number(scores.std())}"

        lines = [[names[problem], *(cell(c.get(problem)) for c in columns)] for problem in names]
        return [[unit, *(row.setting for row in rows)], *lines] if len(names) > 1 else []

    def table(self) -> list[list[Any]]:
        """Empty if no setting has an IQM."""
        if self.rows[0].iqm is None:
            return []
        header = ["setting", "runs", f"IQM of {self.unit}", "95% interval"]
        rows = [[*header, f"P(beats {self.baseline})", "95% interval"]]
        for row in self.rows:
            lost = f" of {len(row.runs)}" * (row.scored < len(row.runs))
            cells = number(row.iqm), span(row.iqm_interval)
            odds = number(row.improvement), span(row.improvement_interval)
            rows.append([row.setting, f"{row.scored}{lost}", *(c or "" for c in (*cells, *odds))])
        return rows if len(self.rows) > 1 else [row[:4] for row in rows]


def rank(runs: Sequence[RunRecord]) -> Ranking:
    groups, unit = _by_setting(with_online_defaults(runs)), _common_unit(runs)
    scores = {setting: _scores(group, unit) for setting, group in groups.items()}
    if unit == _RELATIVE:
        ranges = {p: (r.min(), np.ptp(r) / 100 or 1) for p, r in _scores(runs, unit).items()}
        for returns in scores.values():
            returns |= {p: (r - ranges[p][0]) / ranges[p][1] for p, r in returns.items()}
    scored = [setting for setting in groups if scores[setting]]
    baseline, rows = scored[0] if scored else "", []
    for setting, group in groups.items():
        own = list(scores[setting].values())
        figures: dict[str, Any] = {}
        # Alone on a scale from its own worst run to its best, a setting would always score 50.
        if own and (unit != _RELATIVE or len(scored) > 1):
            figures["iqm"] = float(statistics.interquartile_mean(own))
            figures["iqm_interval"] = statistics.bootstrap_ci(statistics.interquartile_mean, own)
        shared = [problem for problem in scores[setting] if problem in scores[baseline]]
        if shared and setting != baseline:
            pair = [[scores[name][problem] for problem in shared] for name in (setting, baseline)]
            figures["improvement"] = float(statistics.probability_of_improvement(*pair))
            figures["improvement_interval"] = statistics.improvement_ci(*pair)
        rows.append(SettingStats(setting, group, sum(map(len, own)), **figures))
    rows.sort(key=lambda row: (row.iqm is None, -(row.iqm or 0)))
    warnings = []
    if any(0 < row.scored < len(row.runs) for row in rows):
        warnings.append("Runs that have no score are left out, which flatters their settings.")
    if len({frozenset(scores[setting]) for setting in scored}) > 1:
        warnings.append(
            "The settings were not all run on the same problems, so their IQMs differ in kind."
        )
    if any(run.summary.get("in_model") for run in runs):
        warnings.append(
            "Runs whose env is a plant model are scored in the model, not on the plant."
        )
    return Ranking(rows, baseline, unit, warnings)


def with_online_defaults(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """A config omits the online settings if all are defaults. Put them in, if any has them."""
    defaults = OnlineSettings(updates_per_step=1).to_dict()
    if not any(defaults.keys() & run.config.keys() for run in runs):
        return list(runs)
    return [dataclasses.replace(r, config={**r.config, **defaults, **r.config}) for r in runs]


def differing(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({spelled(config.get(key)) for config in configs}) > 1]


def _by_setting(runs: Sequence[RunRecord]) -> dict[str, list[RunRecord]]:
    """A setting is named by its algorithm, and the keys that vary among its runs on one problem.

    A key that only follows the problem, such as a width, does not split a setting in two.
    """
    alike, groups = defaultdict(list), defaultdict(list)
    for run in runs:
        alike[run.config["algorithm"], run.problem].append(run.config)
    varied: dict[str, dict[str, None]] = defaultdict(dict)
    for (algorithm, _), configs in alike.items():
        varied[algorithm] |= dict.fromkeys(k for k in differing(configs) if k not in _IGNORED)
    for run in runs:
        algorithm = run.config["algorithm"]
        words = (f"{key}={spelled(run.config.get(key))}" for key in varied[algorithm])
        groups[" ".join([algorithm, *words])].append(run)
    return groups


def _common_unit(runs: Sequence[RunRecord]) -> str:
    """Returns on different problems are pooled only once they are on one scale."""
    measured = [run for run in runs if run.summary.get("return_mean") is not None]
    if len({run.problem for run in measured}) <= 1:
        return "return"
    normalized = all(run.summary.get("normalized_score") is not None for run in measured)
    return _D4RL if normalized else _RELATIVE


def _scores(runs: Sequence[RunRecord], unit: str) -> dict[Problem, np.ndarray]:
    """The measured runs' D4RL scores if that is the unit, and else their returns."""
    key, scores = "normalized_score" if unit == _D4RL else "return_mean", defaultdict(list)
    for run in runs:
        if run.summary.get(key) is not None:
            scores[run.problem].append(run.summary[key])
    return {problem: np.array(values, float) for problem, values in scores.items()}
