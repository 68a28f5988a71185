"""The page of a plant model, and the tables that a run's page shares with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from offbeat.base.errors import count, listing
from offbeat.base.formatting import number
from offbeat.reports.charts import Chart, Series
from offbeat.reports.page import Conclusion, Page, Section

if TYPE_CHECKING:
    from offbeat.dynamics.model import FittedModel

Summary = Mapping[str, Any]
_MAX_CHARTS = 12
_FIT = (
    "The model predicts held-out segments from the logged actions alone. A fit of 100% is exact, "
    "and 0% is no better than the reading's mean. The last column is the share of the response "
    "to the largest set-point steps and manual moves that it explains."
)
_RESPONSES = (
    "Each reading's answer to a step in each action, in open loop near the usual operating point. "
    "The gain is in the reading's units for one of the action's, with the members' spread. "
    "Check the signs and sizes against what you know of the plant."
)
_RELIABLE = Conclusion(
    "The model can be relied on.",
    "The logs identify the plant, and the model predicts the part of them that was held out.",
    "good",
)
_UNRELIABLE = Conclusion("The model cannot be relied on.", "The reasons follow.", "bad")


def model_page(title: str, model: FittedModel) -> Page:
    summary, charts = model.summary, []
    for one in sorted(model.responses, key=lambda one: -one.strength)[:_MAX_CHARTS]:
        series = Series(range(len(one.curve)), one.curve)
        charts.append(Chart(f"{one.action} → {one.reading}", [series], "step", one.reading))
    responses = Section("Responses to a step of 1 in an action", charts=charts)
    sections, facts = [*model_sections(summary), responses], model_facts(summary)
    conclusion = _RELIABLE if summary["reliable"] else _UNRELIABLE
    return Page(f"plant model · {title}", conclusion, sections, facts, summary["warnings"])


def model_sections(summary: Summary) -> list[Section]:
    return [
        Section("The plant's gains and lags", _RESPONSES, table=response_table(summary)),
        Section("How well the model predicts", _FIT, table=fit_table(summary)),
    ]


def model_facts(summary: Summary) -> dict[str, object]:
    tracked = summary["set_points"]
    outside = (
        f"{name} (set point of {tracked[name]})" if name in tracked else name
        for name in summary["exogenous"]
    )
    return {
        "exogenous": listing(outside, 12) or "none",
        "history": count(summary["history"], "step"),
        "reward": summary["reward"],
    }


def fit_table(summary: Summary) -> list[list[str]]:
    horizon = count(summary["horizon"], "step")
    table = [["reading", "fit at 1 step", f"fit at {horizon}", "moves explained"]]
    for one in summary["readings"]:
        fits = f"{one['one_step_fit']:.0f}%", f"{one['fit']:.0f}%"
        table.append([one["name"], *fits, f"{one['moves_explained']:.0%}"])
    return table if summary["readings"] else []


def response_table(summary: Summary) -> list[list[str]]:
    table = [["action", "reading", "gain", "dead time, steps", "time constant, steps"]]
    for one in summary["responses"]:
        lag = str(one["time_constant"]) if one["settles"] else "does not settle"
        unclear = abs(one["gain"]) <= 2 * one["gain_spread"]
        times = ("", "no clear gain") if unclear else (str(one["dead_time"]), lag)
        gain = f"{number(one['gain'])} ± {one['gain_spread']:.2g}"
        table.append([one["action"], one["reading"], gain, *times])
    return table if summary["responses"] else []
