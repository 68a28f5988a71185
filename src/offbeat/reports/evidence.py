"""What a page shows of an off-policy evaluation: the verdict, trends and step responses."""

from collections.abc import Mapping
from typing import Any

from offbeat.base.errors import listing
from offbeat.base.formatting import number, span
from offbeat.evaluation.ope.limits import limit_rows
from offbeat.evaluation.ope.results import CAVEAT, MODEL_CAVEAT
from offbeat.reports.charts import Chart, Series
from offbeat.reports.model import model_facts, model_sections
from offbeat.reports.page import Conclusion, Section

Evidence = Mapping[str, Any]
_HEADLINES: dict[str, Any] = {
    "better": ("The policy is forecast to beat {}.", "good"),
    "worse": ("The policy is forecast to do worse than {}.", "bad"),
    "unclear": ("The policy is not shown to beat {}: the verdict is unclear.", "neutral"),
}
_RUNAWAY = {True: "runs away", False: "no runaway"}
# Each line's label and colour, in the order of drawing.
_LINES = {
    "logged": ("logged", 3),
    "set_point": ("set point", 2),
    "present": ("present controller", 1),
    "policy": ("policy", 0),
}
_TRENDS = (
    "A logged segment, and the forecast of each controller under the same set points and "
    "disturbances. Of the segments replayed, this one has the median gain."
)
_STEPS = (
    "Each set point rises in turn, in the model, with no noise. The settling time is the number of "
    "steps until the reading stays within 5% of the step around the set point."
)


def evidence_conclusion(evidence: Evidence) -> Conclusion:
    estimate = evidence["estimate"]
    by_fqe = "model" not in evidence["figures"] and estimate["trusted"]
    headline, tone = _HEADLINES[estimate["verdict"]]
    baseline, caveat = ("the logs", CAVEAT) if by_fqe else ("the present controller", MODEL_CAVEAT)
    advice = caveat if estimate["verdict"] == "better" else "Keep the present controller."
    return Conclusion(headline.format(baseline), f"{estimate['reason']} {advice}", tone)


def evidence_facts(evidence: Evidence) -> dict[str, object]:
    estimate = evidence["estimate"]
    facts: dict[str, object] = {"verdict from logs": estimate["verdict"]}
    if estimate["reward_per_step"] is not None:
        facts |= {
            "reward a step": number(estimate["reward_per_step"]),
            "the present controller's": number(estimate["present_reward_per_step"]),
            "travel": estimate["travel"] and f"{estimate['travel']:.2f} × the present",
            "lasting disturbances": _RUNAWAY.get(estimate["runs_away"]),
            **limit_rows(estimate.get("limits")),
        }
    elif estimate.get("trusted"):
        facts |= {"FQE's value": number(estimate["value"]), "gain": span(estimate["gain_interval"])}
    return facts | {"judged on": listing(evidence.get("files", ()), 3) or None}


def evidence_sections(evidence: Evidence) -> list[Section]:
    figures = evidence["figures"]
    if "model" not in figures:
        return []
    steps, rows, charts = figures.get("steps", {}), [], []
    for loop in zip(*steps.values(), strict=True):  # one set point, under each controller
        responses = dict(zip(steps, loop, strict=True))
        for key, one in responses.items():
            settled = one["settling_time"]
            time = f"over {len(one['curve'])}" if settled is None else settled
            rows.append([one["set_point"], _LINES[key][0], f"{one['overshoot']:.0%}", time])
        one, curves = responses["policy"], {key: one["curve"] for key, one in responses.items()}
        curves["set_point"] = [one["start"] + one["size"]] * len(one["curve"])
        charts.append(_chart(f"{one['reading']} after a step in {one['set_point']}", curves))
    table = [["set point", "controller", "overshoot", "settling time"], *rows] if rows else []
    trends = [_chart(trend["name"], trend) for trend in figures.get("trends", ())]
    facts = {name: fact for name, fact in model_facts(figures["model"]).items() if fact}
    return [
        Section("Trends", _TRENDS, trends, wide=True),
        Section("Set-point step responses", _STEPS, charts, table),
        *model_sections(figures["model"]),
        Section("The plant model", settings=facts),
    ]


def _chart(title: str, curves: Mapping[str, Any]) -> Chart:
    series = [
        Series(range(len(curves[key])), curves[key], label, colour=colour)
        for key, (label, colour) in _LINES.items()
        if key in curves
    ]
    return Chart(title, series, "step")
