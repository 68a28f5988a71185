"""The page that compares runs."""

import functools
from collections.abc import Sequence

import numpy as np

from offbeat.base.errors import count
from offbeat.base.formatting import number, span, spelled
from offbeat.evaluation.statistics import MIN_RUNS, interquartile_mean
from offbeat.reports.charts import Chart, Series
from offbeat.reports.page import Conclusion, Page, Section, with_bars
from offbeat.reports.ranking import Problem, Ranking, RunRecord, differing
from offbeat.reports.run import curve
from offbeat.runs.folder import read_metrics

_MAX_CURVES, _MAX_PROBLEMS = 8, 24
_METHOD = (
    "IQM is the interquartile mean: that of the middle half of the runs' final scores. The "
    "bootstrap confidence intervals resample the seeds within each problem, and need "
    f"{MIN_RUNS} on each. P is the probability that one run beats one of the first setting's."
)


def comparison_page(title: str, ranking: Ranking, warnings: Sequence[str] = ()) -> Page:
    runs = [run for row in ranking.rows for run in row.runs]
    varied = differing([run.config for run in runs])
    shared = {k: spelled(v) for k, v in runs[0].config.items() if v is not None and k not in varied}
    table = with_bars(ranking.table(), [(row.iqm, row.iqm_interval) for row in ranking.rows])
    lines = "Each line is a setting's IQM over its seeds, and its band spans them all."
    lines += f" These are the best {_MAX_CURVES}." * (len(ranking.rows) > _MAX_CURVES)
    spread = "The mean and standard deviation over seeds."
    sections = [
        Section("Ranking", _METHOD, table=table),
        Section("By problem", spread, table=ranking.by_problem()),
        Section("Learning", lines, _charts(ranking)),
        Section("Runs", table=_runs_table(runs, varied), folded=len(runs) > 30),
        Section("Shared config", settings=shared),
    ]
    problems = {run.problem for run in runs}
    counts = {"runs": len(runs), "settings": len(ranking.rows), "problems": len(problems)}
    facts = {name: f"{amount:,}" for name, amount in counts.items()}
    return Page(title, _conclusion(ranking), sections, facts, [*warnings, *ranking.warnings])


def _runs_table(runs: Sequence[RunRecord], varied: Sequence[str]) -> list[list[object]]:
    keys = [key for key in varied if all(key in run.config for run in runs)]
    table: list[list[object]] = [["run", "return", "logs' return", *keys]]
    if forecast := any(run.summary.get("verdict") for run in runs):
        table[0] += ["verdict from logs", "reward a step", "travel"]
    for run in runs:
        get, values = run.summary.get, (spelled(run.config[key]) for key in keys)
        score = number(get("return_mean")) if run.summary else "unfinished"
        table.append([str(run.path), score, number(get("logged_return_mean")), *values])
        if forecast:
            table[-1] += [get("verdict"), number(get("reward_per_step")), number(get("travel"))]
    return table


def _conclusion(ranking: Ranking) -> Conclusion:
    scored = [row for row in ranking.rows if row.iqm is not None]
    if ranking.baseline and not scored:
        headline = f"{ranking.baseline} ran on several problems."
        return Conclusion(headline, "Each has its own return, below.")
    if not scored:
        return Conclusion(
            "None of these runs has been measured.",
            "That needs a finished run with --env. From logs alone, offbeat tune ranks policies.",
        )
    best = scored[0]
    details = f"Its IQM of {ranking.unit} is {number(best.iqm)} over {count(best.scored, 'run')}"
    details += f" (95%: {span(best.iqm_interval)})" if best.iqm_interval else ""
    if len(scored) == 1:
        return Conclusion(f"{best.setting} scores {number(best.iqm)}.", f"{details}.")
    details += f". Next is {scored[1].setting}, with {number(scored[1].iqm)}."
    reaches = [row.iqm_interval[1] for row in scored[1:] if row.iqm_interval]
    if not best.iqm_interval or len(reaches) < len(scored) - 1:
        return Conclusion(f"{best.setting} leads, on too few seeds to be sure.", details)
    if ranking.warnings:
        return Conclusion(f"{best.setting} leads, but the comparison is uneven.", details)
    if best.iqm_interval[0] > max(reaches):
        return Conclusion(f"{best.setting} is clearly the best.", details, "good")
    return Conclusion(f"{best.setting} leads, but its interval overlaps another's.", details)


def _charts(ranking: Ranking) -> list[Chart]:
    """Returns for each problem. With one problem, also the metrics that all its runs have."""
    rows = ranking.rows[:_MAX_CURVES]
    metrics = {run.path: read_metrics(run.path) for row in rows for run in row.runs}
    examples = {run.problem: run for row in rows for run in row.runs}

    def lines(problem: Problem, name: str) -> list[Series]:
        series = []
        for colour, row in enumerate(rows):
            curves = [curve(metrics[run.path], name) for run in row.runs if run.problem == problem]
            # A run that stopped early would cut the others short.
            longest = max((len(steps) for steps, _ in curves), default=0)
            curves = [(steps, values) for steps, values in curves if len(steps) == longest]
            steps = functools.reduce(np.intersect1d, [s for s, _ in curves] or [np.zeros(0)])
            if len(steps):
                table = np.column_stack([values[np.isin(own, steps)] for own, values in curves])
                middle, band = interquartile_mean([table]), (table.min(axis=1), table.max(axis=1))
                series.append(Series(steps, middle, row.setting, "line", colour, band))
        return series

    charts = []
    for problem, run in list(examples.items())[:_MAX_PROBLEMS]:
        logged = run.summary.get("logged_return_mean")
        levels = {} if logged is None else {"the logs": logged}
        title = f"Return: {run.problem_name}" if len(examples) > 1 else "Return"
        charts.append(Chart(title, lines(problem, "return_mean"), "step", levels=levels))
    names = dict.fromkeys(name for table in metrics.values() for row in table for name in row)
    for name in names if len(examples) == 1 else ():
        if name.endswith("loss") or name == "mean_q":
            charts.append(Chart(name, lines(problem, name), "step"))
    return [chart for chart in charts if chart.series]
