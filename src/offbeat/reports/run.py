"""The page of one run."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offbeat.base.errors import count
from offbeat.base.formatting import number, quoted, spelled
from offbeat.evaluation.rollout import IN_MODEL
from offbeat.reports.charts import Chart, Series
from offbeat.reports.evidence import evidence_conclusion, evidence_facts, evidence_sections
from offbeat.reports.page import Conclusion, Page, Section
from offbeat.runs import folder
from offbeat.runs.folder import REPORT_FILE, Run

Rows = Sequence[Mapping[str, Any]]
_DRAWN = "step", "updates", "epoch", "mean_q", "min_q", "max_q", "normalized_score"


def run_page(run: Run, summary: Mapping[str, Any] | None) -> Page:
    """`summary` is empty, or None, for a run that has not finished."""
    rows, config, known = run.metrics, run.config, summary or {}
    figures = folder.read_json(run.path / folder.FIGURES_FILE, missing_ok=True)
    names = list(dict.fromkeys(name for row in rows for name in row))
    losses = [name for name in names if name.endswith("loss")]
    rest = [n for n in names if n not in (*losses, *_DRAWN) and not n.startswith("return_")]
    learning = [
        _returns(rows, known),
        _adaptation(known.get("adaptation")),
        _paths(figures.get("paths")),
        _rewards(figures.get("rewards")),
        _values(rows, figures.get("value_range")),
        *(_metric(rows, name) for name in losses),
    ]
    evidence = folder.read_json(run.path / folder.EVIDENCE_FILE, missing_ok=True) if summary else {}
    # A measurement in a simulator outranks a forecast.
    forecast = evidence and (known["return_mean"] is None or known.get("in_model"))
    warnings = [*known.get("warnings", ()), *evidence.get("estimate", {}).get("warnings", ())]
    return Page(
        f"{config['algorithm']} · {run.path}",
        evidence_conclusion(evidence) if forecast else _conclusion(run, known),
        [
            *(evidence_sections(evidence) if evidence else ()),
            Section("Learning", charts=[chart for chart in learning if chart]),
            Section(
                "The policy against the logs",
                "Each dot is a logged state. On the dashed line, the policy does what was done.",
                [_actions(action) for action in figures.get("actions", ())],
            ),
            Section("Other metrics", charts=[_metric(rows, name) for name in rest], folded=True),
            Section("Config", settings={k: spelled(v) for k, v in config.items() if v is not None}),
        ],
        (evidence_facts(evidence) if evidence else {}) | (_facts(known) if known else {}),
        list(dict.fromkeys(warnings)),
    )


def keep_evidence(run: Run, evidence: Mapping[str, Any]) -> None:
    """Store a finished run's latest estimate, and show it in the run's report."""
    folder.write_json(run.path / folder.EVIDENCE_FILE, evidence)
    if not (page := run.path / REPORT_FILE).exists() or folder.is_report(page):
        run_page(run, run.summary).write(page)


def curve(rows: Rows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A metric's steps and values."""
    points = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
    steps, values = np.array(points, float).reshape(-1, 2).T
    return steps[np.isfinite(values)], values[np.isfinite(values)]


def _conclusion(run: Run, summary: Mapping[str, Any]) -> Conclusion:
    config, path = run.config, quoted(run.path)
    if not summary:
        step = run.metrics[-1]["step"] if run.metrics else 0
        details = f"Its metrics reach step {step:,}. If it was stopped: offbeat resume {path}"
        return Conclusion("This run has not finished.", details, "bad")
    mean, logged = summary["return_mean"], summary["logged_return_mean"]
    if mean is None:
        flags = "--data DATA" if config.get("data") else "--env ID"
        return Conclusion(
            "The policy is trained, but has not been measured.",
            f"Losses cannot show how good it is. To find out: offbeat evaluate {path} {flags}",
        )
    if summary.get("in_model"):
        return Conclusion(f"The policy scores {number(mean)} in the plant model.", IN_MODEL)
    if (accuracy := summary.get("skill_accuracy")) is not None:
        skills = config["num_skills"]
        details = f"One state tells which of the {skills} it is {accuracy:.0%} of the time."
        if accuracy >= 0.8:
            return Conclusion("The skills are distinct.", details, "good")
        details += " Try more steps or fewer skills."
        return Conclusion("The skills overlap.", details, "bad")
    if len(adaptation := summary.get("adaptation") or []) > 1:
        details = (
            f"On held-out tasks, its return goes from {number(adaptation[0])} in the first episode "
            f"to {number(mean)} in episode {len(adaptation)}."
        )
        if mean - adaptation[0] > _margin(summary, config["num_test_tasks"]):
            return Conclusion("The policy adapts to new tasks.", details, "good")
        return Conclusion("The policy does not clearly adapt to new tasks.", details, "bad")

    episodes, peak = count(config["eval_episodes"], "episode"), ""
    margin, best = _margin(summary, config["eval_episodes"]), summary["best_return_mean"]
    if best is not None and best - mean > margin:
        peak = (
            f" It did better at step {summary['best_step']:,}, with {number(best)}: that policy is "
            "checkpoints/best.safetensors."
        )
    details = f"Its mean return is {number(mean)} over {episodes} in the simulator"
    if logged is None:
        return Conclusion(f"The policy scores {number(mean)}.", f"{details}.{peak}")
    logs = "demonstrations" if summary["algorithm"] == "airl" else "logs"
    details += f", and that of the {logs} {number(logged)}.{peak}"
    if abs(mean - logged) <= margin:
        return Conclusion(f"The policy cannot be told apart from the {logs}.", details)
    if mean > logged:
        return Conclusion(f"The policy beats the {logs}.", details, "good")
    return Conclusion(f"The policy does worse than the {logs}.", details, "bad")


def _margin(summary: Mapping[str, Any], episodes: int) -> float:
    """About half the width of Student's 95% confidence interval for the mean return."""
    if episodes < 2:
        return math.inf
    return (2 + 3 / (episodes - 1)) * summary["return_std"] / math.sqrt(episodes - 1)


def _facts(summary: Mapping[str, Any]) -> dict[str, object]:
    mean, in_model = summary["return_mean"], summary.get("in_model", False)
    return {
        "return" + " in the model" * in_model: None
        if mean is None
        else f"{number(mean)} ± {number(summary['return_std'])}",
        "logs' return": None if in_model else number(summary["logged_return_mean"]),
        "D4RL score": number(summary["normalized_score"]),
        "updates": f"{summary.get('updates', summary['steps']):,}",
        "steps in the simulator": f"{summary['env_steps']:,}" if summary.get("env_steps") else None,
        "training time": f"{summary['train_seconds']:,.0f} s on {summary['device']}",
    }


def _metric(rows: Rows, name: str) -> Chart:
    return Chart(name, [Series(*curve(rows, name))], "step")


def _returns(rows: Rows, summary: Mapping[str, Any]) -> Chart | None:
    (steps, means), (_, spreads) = curve(rows, "return_mean"), curve(rows, "return_std")
    if not len(steps):
        return None
    series = Series(steps, means, band=(means - spreads, means + spreads))
    in_model = summary.get("in_model")
    where, logged = (
        ("plant model", None) if in_model else ("simulator", summary.get("logged_return_mean"))
    )
    caption = f"In the {where}. The band is one standard deviation over episodes."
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


def _actions(action: Mapping[str, Any]) -> Chart:
    series, names = Series(action["logged"], action["policy"], kind="dots"), {}
    if action["discrete"]:  # equal pairs would hide each other, so a dot's area counts them
        pairs = Counter(zip(series.x, series.y, strict=True))
        sizes = 2 + 16 * np.sqrt(np.array(list(pairs.values())) / max(pairs.values()))
        (logged, policy), labels = np.transpose(list(pairs)), action["labels"]
        series = Series(logged, policy, kind="dots", sizes=sizes)
        values = sorted({*action["logged"], *action["policy"]})
        names = {value: labels[int(value)] if labels else f"{value:.4g}" for value in values}
    return Chart(
        action["name"], [series], "logged", "policy", diagonal=True, x_names=names, y_names=names
    )
