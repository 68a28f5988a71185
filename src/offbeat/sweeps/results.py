"""The results of many trials: `results.csv`, the comparison page, and the error if any failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offbeat.base.csv_escaping import write_csv
from offbeat.base.errors import DivergedError, RunsFailedError, listing
from offbeat.base.formatting import spelled
from offbeat.reports.comparison import comparison_page
from offbeat.reports.ranking import Ranking, RunRecord, differing, rank, with_online_defaults
from offbeat.runs.folder import REPORT_FILE, Run
from offbeat.sweeps.trials import Trial, TrialResult

RESULTS_FILE = "results.csv"
_SCORES = "return_mean", "return_std", "normalized_score", "logged_return_mean", "train_seconds"
FORECAST_COLUMNS = "verdict", "reward_per_step", "present_reward_per_step", "travel"  # dpc's


@dataclass(frozen=True)
class SweepResults:
    out: Path
    rows: list[dict[str, Any]]  # one for each trial
    ranking: Ranking

    def raise_failures(self) -> None:
        lost = [row for row in self.rows if row["status"] != "finished"]
        if lost:
            diverged = all(row["status"] == "diverged" for row in lost)
            raise (DivergedError if diverged else RunsFailedError)(
                f"{len(lost):,} of {len(self.rows):,} runs {'diverged' if diverged else 'failed'}: "
                f"{listing((row['run'] for row in lost), 3)}. {self.out / RESULTS_FILE} has the "
                f"reasons. The first: {lost[0]['reason']}"
            )


def write_results(
    trials: Sequence[Trial], results: Mapping[str, TrialResult], out: Path
) -> SweepResults:
    runs = []
    for trial in trials:
        summary = Run(out / trial.name).summary if results[trial.name].status == "finished" else {}
        runs.append(RunRecord(out / trial.name, trial.config.to_dict(), summary))
    runs = with_online_defaults(runs)
    ranking, configs = rank(runs), [run.config for run in runs]
    stats_of = {run.path: stats for stats in ranking.rows for run in stats.runs}
    # A key that only one of the algorithms has does not vary just because of that.
    keys = [k for k in differing(configs) if len({spelled(c[k]) for c in configs if k in c}) > 1]
    forecast: tuple[str, ...] = (
        FORECAST_COLUMNS if any(run.summary.get("verdict") for run in runs) else ()
    )
    forecast += ("in_model",) * any(run.summary.get("in_model") for run in runs)
    rows, failures = [], []
    for trial, run in zip(trials, runs, strict=True):
        (status, reason, _), stats = results[trial.name], stats_of[run.path]
        row: dict[str, Any] = {"run": trial.name, "status": status, "setting": stats.setting}
        for key in "algorithm", "seed", *keys:
            value = run.config.get(key)
            row[key] = spelled(value) if isinstance(value, list | dict | bool) else value
        row |= {key: run.summary.get(key) for key in _SCORES}
        row |= {"iqm": stats.iqm} | interval_columns("iqm", stats.iqm_interval)
        row["probability_of_improvement"] = stats.improvement
        row |= interval_columns("probability_of_improvement", stats.improvement_interval)
        rows.append(row | {key: run.summary.get(key) for key in forecast} | {"reason": reason})
        if status in ("failed", "diverged"):
            failures.append(f"{trial.name} {status}: {reason}")
    write_csv(out / RESULTS_FILE, rows)
    comparison_page(str(out), ranking, failures[:20]).write(out / REPORT_FILE)
    return SweepResults(out, rows, ranking)


def interval_columns(name: str, interval: Sequence[float] | None) -> dict[str, float | None]:
    low, high = interval or (None, None)
    return {f"{name}_low": low, f"{name}_high": high}
