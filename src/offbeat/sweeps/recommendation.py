"""Ranking `tune`'s candidates, and saying why."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offbeat.base.csv_escaping import write_csv
from offbeat.base.errors import DivergedError, RunsFailedError
from offbeat.base.formatting import number, span
from offbeat.evaluation.ope.results import Estimate
from offbeat.policy.io import POLICY_FILE
from offbeat.policy.load import load_policy
from offbeat.policy.policy import Policy
from offbeat.reports.page import Conclusion, Page, Section, with_bars
from offbeat.runs.folder import REPORT_FILE, read_json
from offbeat.sweeps.ope import ESTIMATE_FILE
from offbeat.sweeps.results import FORECAST_COLUMNS, RESULTS_FILE, interval_columns
from offbeat.sweeps.trials import TrialResult

_METHOD = (
    "Each candidate is judged on episodes that none was trained on. They are ranked by their "
    "verdict, and then by the low end of their gain. "
)
_BY_MODEL = "A value is the reward a step, and a gain is over the present controller. "
_BY_FQE = "A value is discounted, and a gain is over the logs' own value. "
_KEEP = "Nothing credibly beats the logs. Keep the present controller."


@dataclass(frozen=True)
class Recommendation:
    """What `tune` found."""

    path: Path  # the best candidate's policy, which is fit for a plant only if `beats_logs`
    recommended: str  # the name of its run, in the same folder
    beats_logs: bool  # its verdict is `better`
    verdict: str
    candidates: list[dict[str, Any]]  # the rows of results.csv, the best one first

    @property
    def policy(self) -> Policy:
        return load_policy(self.path)


def recommend(
    results: Mapping[str, TrialResult], out: Path, source: Mapping[str, Any], episodes: int
) -> Recommendation:
    estimates = {
        name: Estimate(**read_json(out / name / ESTIMATE_FILE))
        for name, result in results.items()
        if result.status == "finished"
    }
    ranked = sorted(results, key=lambda name: _sort_key(name, estimates.get(name)), reverse=True)
    rows = [_row(name, results[name], estimates.get(name)) for name in ranked]
    if not estimates:
        write_csv(out / RESULTS_FILE, rows)
        diverged = all(result.status == "diverged" for result in results.values())
        raise (DivergedError if diverged else RunsFailedError)(
            f"no candidate could be judged. {out / RESULTS_FILE} has the reasons. The first: "
            f"{rows[0]['why']}"
        )
    chosen, best = ranked[0], estimates[ranked[0]]
    beats, conclusion = best.verdict == "better", _conclusion(chosen, best)

    policy = load_policy(out / chosen)
    policy.provenance["data"] |= source
    if not beats:
        policy.provenance["caution"] = (
            "tune did not find this policy better than the present controller. Do not deploy it."
        )
    policy.save(out / POLICY_FILE)
    write_csv(out / RESULTS_FILE, rows)
    facts: dict[str, object] = {"candidates judged": f"{len(estimates)} of {len(results)}"}
    if by_model := best.reward_per_step is not None:
        facts["the present controller's reward a step"] = number(best.present_reward_per_step)
    else:
        facts["episodes held out"] = f"{best.episodes:,} of {episodes:,}"
        facts |= {"logs' value": number(best.logged_value), "discount": best.discount}
    method = _METHOD + (_BY_MODEL if by_model else _BY_FQE) + best.caveat
    drawn = with_bars(table(rows), [_gain(row) for row in rows], zero=0)
    sections = [Section("Candidates", method, table=drawn)]
    Page(f"tune · {out}", conclusion, sections, facts, best.warnings).write(out / REPORT_FILE)
    words = f"{conclusion.headline} {conclusion.details}"
    return Recommendation(out / POLICY_FILE, chosen, beats, words, rows)


def table(rows: list[dict[str, Any]]) -> list[list[str]]:
    """The rows as people read them, under a header."""
    by_model = rows[0]["reward_per_step"] is not None
    value, extra = ("reward a step", "travel") if by_model else ("value", "unsupported")
    lines = [["candidate", value, "gain", "95% interval", extra, "verdict", ""]]
    for row in rows:
        own = row["value"] if row["reward_per_step"] is None else row["reward_per_step"]
        gain, ends = _gain(row)
        figure = None if row[extra] is None else format(row[extra], ".2f" if by_model else ".0%")
        cells = row["candidate"], number(own), number(gain), span(ends), figure, row["verdict"]
        lines.append([*(cell or "" for cell in cells), row["why"].partition(":")[0]])
    return lines


def _gain(row: Mapping[str, Any]) -> tuple[float | None, tuple[float, float] | None]:
    """The gain that the verdict rests on, and its confidence interval."""
    name, gain = "gain", row["gain"]
    if row["reward_per_step"] is not None:
        name, gain = "gain_per_step", row["reward_per_step"] - row["present_reward_per_step"]
    return gain, None if row[f"{name}_low"] is None else (row[f"{name}_low"], row[f"{name}_high"])


def _sort_key(name: str, estimate: Estimate | None) -> tuple[int, bool, float]:
    """Among those without a verdict, behaviour cloning comes last: it only looks safe."""
    if estimate is None:
        return -1, False, 0
    gain = estimate.gain_per_step_interval or estimate.gain_interval
    unclear = 0 if _blocking_warning(estimate) else 2
    rank = {"better": 3, "unclear": unclear, "worse": 1}[estimate.verdict]
    return rank, rank > 0 or not name.startswith("bc"), gain[0] if gain else -math.inf


def _blocking_warning(estimate: Estimate) -> str | None:
    """The warning that keeps it from having a verdict, if one does."""
    return estimate.reason if estimate.reason in estimate.warnings else None


def _row(name: str, result: TrialResult, estimate: Estimate | None) -> dict[str, Any]:
    why = "out of time" if result.status == "unfinished" else f"{result.status}: {result.reason}"
    if estimate:
        words = {"better": "beats", "worse": "worse than", "unclear": "not told apart from"}
        baseline = "the logs" if estimate.reward_per_step is None else "the present controller"
        why = _blocking_warning(estimate) or f"{words[estimate.verdict]} {baseline}"
    known = vars(estimate) if estimate else {}
    value, logged = known.get("value"), known.get("logged_value")
    row = {"candidate": name, "status": result.status, "trusted": known.get("trusted")}
    row |= {"value": value} | interval_columns("value", known.get("interval"))
    row["gain"] = None if value is None else value - logged
    row |= interval_columns("gain", known.get("gain_interval"))
    row |= {"logged_value": logged, "unsupported": known.get("unsupported"), "why": why}
    row |= {key: known.get(key) for key in FORECAST_COLUMNS}
    return row | interval_columns("gain_per_step", known.get("gain_per_step_interval"))


def _conclusion(name: str, estimate: Estimate) -> Conclusion:
    if estimate.verdict == "better":
        beaten = "the logs" + " and the present controller" * (estimate.reward_per_step is not None)
        headline = f"{name} is recommended, and credibly beats {beaten}."
        return Conclusion(headline, estimate.reason, "good")
    details = f"The policy left here, {name}, only ranks first, and is not for the plant."
    return Conclusion(_KEEP, f"{details} {estimate.reason}", "bad")
