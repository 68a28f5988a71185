"""The page that compares runs."""

import functools
from collections.abc import Sequence

import numpy as np

from offbeat.base.errors import count
from offbeat.base.formatting import number, span, spelled
from offbeat.evaluation.statistics import FEWEST_RUNS, interquartile_mean
from offbeat.reports.charts import Chart, Series
from offbeat.reports.page import Page, Section, Verdict, bars
from offbeat.reports.run import curve
from offbeat.reports.standings import Entry, Standings, differing
from offbeat.runs.folder import read_metrics

_MOST_CURVES, _MOST_TASKS = 8, 24
_METHOD = (
    "IQM is the mean of the middle half of the runs' final scores. The intervals resample the "
    f"seeds within each task, and need {FEWEST_RUNS} on each. P is the chance that one run beats "
    "one of the first setting's."
)


def comparison_page(title: str, standings: Standings, warnings: Sequence[str] = ()) -> Page:
    entries = [entry for row in standings.rows for entry in row.entries]
    drawn = ["", *bars([(row.iqm, row.iqm_interval) for row in standings.rows])]
    ranking = [
        [*row[:4], bar, *row[4:]] for row, bar in zip(standings.table(), drawn, strict=False)
    ]
    configs = [entry.config for entry in entries]
    varied = differing(configs)
    keys = [key for key in varied if all(key in config for config in configs)]
    runs: list[list[object]] = [["run", "return", "logs' return", *keys]]
    for entry in entries:
        score = number(entry.score("return_mean")) if entry.summary else "unfinished"
        values = (spelled(entry.config[key]) for key in keys)
        runs.append([str(entry.path), score, number(entry.score("logged_return_mean")), *values])
    if any(entry.score("verdict") for entry in entries):
        runs[0] += ["verdict from logs", "reward a step", "travel"]
        for row, entry in zip(runs[1:], entries, strict=True):
            row += [
                entry.score("verdict"),
                *(number(entry.score(k)) for k in ("reward_per_step", "travel")),
            ]
    shared = {
        key: spelled(value)
        for key, value in configs[0].items()
        if value is not None and key not in varied
    }
    lines = "Each line is a setting's IQM over its seeds, and its band spans them all."
    lines += f" These are the best {_MOST_CURVES}." * (len(standings.rows) > _MOST_CURVES)
    return Page(
        title,
        _verdict(standings),
        [
            Section("Ranking", _METHOD, table=ranking),
            Section(
                "By task", "The mean and standard deviation over seeds.", table=standings.by_task()
            ),
            Section("Learning", lines, _charts(standings)),
            Section("Runs", table=runs, folded=len(entries) > 30),
            Section("Shared config", settings=shared),
        ],
        {
            "runs": f"{len(entries):,}",
            "settings": f"{len(standings.rows):,}",
            "tasks": f"{len({entry.task for entry in entries}):,}",
        },
        [*warnings, *standings.warnings],
    )


def _verdict(standings: Standings) -> Verdict:
    scored = [row for row in standings.rows if row.iqm is not None]
    if standings.baseline and not scored:
        return Verdict(
            f"{standings.baseline} ran on several tasks.", "Each has its own return, below."
        )
    if not scored:
        return Verdict(
            "None of these runs has been measured.",
            "That needs a finished run with --env. From logs alone, offbeat tune ranks policies.",
        )
    best = scored[0]
    details = f"Its IQM of {standings.unit} is {number(best.iqm)} over {count(best.scored, 'run')}"
    details += f" (95%: {span(best.iqm_interval)})" if best.iqm_interval else ""
    if len(scored) == 1:
        return Verdict(f"{best.setting} scores {number(best.iqm)}.", f"{details}.")
    details += f". Next is {scored[1].setting}, with {number(scored[1].iqm)}."
    reaches = [row.iqm_interval[1] for row in scored[1:] if row.iqm_interval]
    if not best.iqm_interval or len(reaches) < len(scored) - 1:
        return Verdict(f"{best.setting} leads, on too few seeds to be sure.", details)
    if standings.warnings:
        return Verdict(f"{best.setting} leads, but the comparison is uneven.", details)
    if best.iqm_interval[0] > max(reaches):
        return Verdict(f"{best.setting} is clearly the best.", details, "good")
    return Verdict(f"{best.setting} leads, but its interval overlaps another's.", details)


def _charts(standings: Standings) -> list[Chart]:
    """Returns for each task. With one task, also the metrics that all its runs have."""
    rows = standings.rows[:_MOST_CURVES]
    metrics = {entry.path: read_metrics(entry.path) for row in rows for entry in row.entries}
    tasks = {entry.task: entry for row in rows for entry in row.entries}

    def lines(example: Entry, name: str) -> list[Series]:
        series = []
        for colour, row in enumerate(rows):
            curves = [curve(metrics[e.path], name) for e in row.entries if e.task == example.task]
            # A run that stopped early would cut the others short.
            longest = max((len(steps) for steps, _ in curves), default=0)
            curves = [(steps, values) for steps, values in curves if len(steps) == longest]
            steps = functools.reduce(np.intersect1d, [s for s, _ in curves] or [np.zeros(0)])
            if len(steps):
                table = np.column_stack([values[np.isin(own, steps)] for own, values in curves])
                band = table.min(axis=1), table.max(axis=1)
                series.append(
                    Series(steps, interquartile_mean([table]), row.setting, "line", colour, band)
                )
        return series

    charts = []
    for example in list(tasks.values())[:_MOST_TASKS]:
        logged = example.score("logged_return_mean")
        levels = {} if logged is None else {"the logs": logged}
        title = f"Return: {example.task_name}" if len(tasks) > 1 else "Return"
        charts.append(Chart(title, lines(example, "return_mean"), "step", levels=levels))
    names = dict.fromkeys(name for table in metrics.values() for row in table for name in row)
    for name in names if len(tasks) == 1 else ():
        if name.endswith("loss") or name == "mean_q":
            charts.append(Chart(name, lines(example, name), "step"))
    return [chart for chart in charts if chart.series]
