"""The page of one run."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offbeat.base.formatting import number, spelled
from offbeat.reports.charts import Chart, Series
from offbeat.reports.evidence import evidence_facts, evidence_sections, evidence_verdict
from offbeat.reports.page import Page, Section
from offbeat.reports.verdict import verdict
from offbeat.runs.folder import (
    REPORT_FILE,
    Run,
    is_report,
    read_evidence,
    read_figures,
    write_evidence,
)

Rows = Sequence[Mapping[str, Any]]
_DRAWN = "step", "updates", "epoch", "mean_q", "min_q", "max_q", "normalized_score"


def run_page(run: Run, summary: Mapping[str, Any] | None) -> Page:
    """`summary` is None for a run that has not finished."""
    rows, figures, config, known = run.metrics, read_figures(run.path), run.config, summary or {}
    names = list(dict.fromkeys(name for row in rows for name in row))
    losses = [name for name in names if name.endswith("loss")]
    rest = [n for n in names if n not in (*losses, *_DRAWN) and not n.startswith("return_")]
    learning = [
        _returns(rows, known.get("logged_return_mean")),
        _adaptation(known.get("adaptation")),
        _paths(figures.get("paths")),
        _rewards(figures.get("rewards")),
        _values(rows, figures.get("value_range")),
        *(_metric(rows, name) for name in losses),
    ]
    evidence = read_evidence(run.path) if summary else {}
    # A measurement in a simulator outranks a forecast.
    forecast = evidence and known["return_mean"] is None
    warnings = [*known.get("warnings", ()), *evidence.get("estimate", {}).get("warnings", ())]
    return Page(
        f"{config['algorithm']} · {run.path}",
        evidence_verdict(evidence) if forecast else verdict(run, summary),
        [
            *(evidence_sections(evidence) if evidence else ()),
            Section("Learning", charts=[chart for chart in learning if chart]),
            Section(
                "The policy against the logs",
                "Each dot is a logged state. On the dashed line, the policy does what was done.",
                [_actions(knob) for knob in figures.get("actions", ())],
            ),
            Section("Other metrics", charts=[_metric(rows, name) for name in rest], folded=True),
            Section("Config", settings={k: spelled(v) for k, v in config.items() if v is not None}),
        ],
        (evidence_facts(evidence) if evidence else {}) | (_facts(known) if known else {}),
        list(dict.fromkeys(warnings)),
    )


def keep_evidence(run: Run, evidence: Mapping[str, Any]) -> None:
    """Store a finished run's latest estimate, and show it in the run's report."""
    write_evidence(run.path, evidence)
    if not (page := run.path / REPORT_FILE).exists() or is_report(page):
        run_page(run, run.summary).write(page)


def curve(rows: Rows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A metric's steps and values."""
    points = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
    steps, values = np.array(points, float).reshape(-1, 2).T
    return steps[np.isfinite(values)], values[np.isfinite(values)]


def _facts(summary: Mapping[str, Any]) -> dict[str, object]:
    mean = summary["return_mean"]
    return {
        "return": None if mean is None else f"{number(mean)} ± {number(summary['return_std'])}",
        "logs' return": number(summary["logged_return_mean"]),
        "D4RL score": number(summary["normalized_score"]),
        "updates": f"{summary.get('updates', summary['steps']):,}",
        "steps in the simulator": f"{summary['env_steps']:,}" if summary.get("env_steps") else None,
        "training time": f"{summary['train_seconds']:,.0f} s on {summary['device']}",
    }


def _metric(rows: Rows, name: str) -> Chart:
    return Chart(name, [Series(*curve(rows, name))], "step")


def _returns(rows: Rows, logged: float | None) -> Chart | None:
    (steps, means), (_, spreads) = curve(rows, "return_mean"), curve(rows, "return_std")
    if not len(steps):
        return None
    series = Series(steps, means, band=(means - spreads, means + spreads))
    caption = "In the simulator. The band is one standard deviation over episodes."
    levels = {} if logged is None else {"the logs": logged}
    return Chart("Return", [series], "step", caption=caption, levels=levels)


def _values(rows: Rows, bounds: Sequence[float] | None) -> Chart | None:
    (steps, means), (_, lows), (_, highs) = (curve(rows, f"{n}_q") for n in ("mean", "min", "max"))
    if not len(steps):
        return None
    caption, levels = "Their mean and extremes, in units of the scaled rewards.", {}
    if bounds:
        caption += " No policy could earn a value outside the dashed lines."
        levels = {"lowest possible": bounds[0], "highest possible": bounds[1]}
    band = (lows, highs) if len(lows) == len(highs) == len(steps) else None
    return Chart("Q-values", [Series(steps, means, band=band)], "step", "", caption, levels)


def _adaptation(returns: Sequence[float] | None) -> Chart | None:
    if not returns:
        return None
    episodes = range(1, len(returns) + 1)
    caption, names = "The mean return on held-out tasks.", {float(n): str(n) for n in episodes}
    return Chart("Adaptation", [Series(episodes, returns)], "episode", "", caption, x_names=names)


def _paths(paths: Mapping[str, Any] | None) -> Chart | None:
    if not paths:
        return None
    series = [
        Series(x, y, f"skill {skill}" * (skill < 8), colour=skill)
        for skill, x, y in paths["episodes"]
    ]
    across, up = paths["axes"]
    return Chart("The skills' paths", series, across, up, "The last evaluation's episodes.")


def _rewards(rewards: Mapping[str, Any] | None) -> Chart | None:
    if not rewards:
        return None
    true, learned = rewards["true"], rewards["learned"]
    caption = "Each dot is a step of the last evaluation. Scale and offset do not matter."
    if np.ptp(true) and np.ptp(learned):
        caption += f" Their correlation is {np.corrcoef(true, learned)[0, 1]:.2f}."
    series = Series(true, learned, kind="dots")
    return Chart("Learned against true reward", [series], "true", "learned", caption)


def _actions(knob: Mapping[str, Any]) -> Chart:
    series, names = Series(knob["logged"], knob["policy"], kind="dots"), {}
    if knob["discrete"]:  # equal pairs would hide each other, so a dot's area counts them
        pairs = Counter(zip(series.x, series.y, strict=True))
        sizes = 2 + 16 * np.sqrt(np.array(list(pairs.values())) / max(pairs.values()))
        (logged, policy), labels = np.transpose(list(pairs)), knob["labels"]
        series = Series(logged, policy, kind="dots", sizes=sizes)
        values = sorted({*knob["logged"], *knob["policy"]})
        names = {value: labels[int(value)] if labels else f"{value:.4g}" for value in values}
    return Chart(
        knob["name"], [series], "logged", "policy", diagonal=True, x_names=names, y_names=names
    )
