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
from offbeat.reports.page import Page, Section, Verdict, bars
from offbeat.runs.folder import REPORT_FILE, read_json
from offbeat.sweeps.assessment import ESTIMATE_FILE
from offbeat.sweeps.results import RESULTS_FILE
from offbeat.sweeps.trials import Outcome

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
    outcomes: Mapping[str, Outcome], out: Path, source: Mapping[str, Any], episodes: int
) -> Recommendation:
    estimates = {
        name: Estimate(**read_json(out / name / ESTIMATE_FILE))
        for name, outcome in outcomes.items()
        if outcome.status == "finished"
    }
    ranked = sorted(outcomes, key=lambda name: _standing(name, estimates.get(name)), reverse=True)
    rows = [_row(name, outcomes[name], estimates.get(name)) for name in ranked]
    if not estimates:
        write_csv(out / RESULTS_FILE, rows)
        diverged = all(outcome.status == "diverged" for outcome in outcomes.values())
        raise (DivergedError if diverged else RunsFailedError)(
            f"no candidate could be judged. {out / RESULTS_FILE} has the reasons. The first: "
            f"{rows[0]['why']}"
        )
    chosen, best = ranked[0], estimates[ranked[0]]
    beats, verdict = best.verdict == "better", _verdict(chosen, best)

    policy = load_policy(out / chosen)
    policy.provenance["data"] |= source
    if not beats:
        policy.provenance["caution"] = (
            "tune did not find this policy better than the present controller. Do not deploy it."
        )
    policy.save(out / POLICY_FILE)
    write_csv(out / RESULTS_FILE, rows)
    gains = bars([_compared(row)[1:] for row in rows], zero=0)
    drawn = [[*row[:4], bar, *row[4:]] for row, bar in zip(table(rows), ["", *gains], strict=True)]
    facts: dict[str, object] = {"candidates judged": f"{len(estimates)} of {len(outcomes)}"}
    if by_model := best.reward_per_step is not None:
        facts["the present controller's reward a step"] = number(best.present_reward_per_step)
    else:
        facts["episodes held out"] = f"{best.episodes:,} of {episodes:,}"
        facts |= {"logs' value": number(best.logged_value), "discount": best.discount}
    method = _METHOD + (_BY_MODEL if by_model else _BY_FQE) + best.caveat
    sections = [Section("Candidates", method, table=drawn)]
    Page(f"tune · {out}", verdict, sections, facts, best.warnings).write(out / REPORT_FILE)
    words = f"{verdict.headline} {verdict.details}"
    return Recommendation(out / POLICY_FILE, chosen, beats, words, rows)


def table(rows: list[dict[str, Any]]) -> list[list[str]]:
    """The rows as people read them, under a header."""
    by_model = rows[0]["reward_per_step"] is not None
    value, extra = ("reward a step", "travel") if by_model else ("value", "unsupported")
    lines = [["candidate", value, "gain", "95% interval", extra, "verdict", ""]]
    for row in rows:
        own, gain, ends = _compared(row)
        figure = None if row[extra] is None else format(row[extra], ".2f" if by_model else ".0%")
        cells = number(own), number(gain), span(ends), figure, row["verdict"]
        lines.append(
            [row["candidate"], *(cell or "" for cell in cells), row["why"].partition(":")[0]]
        )
    return lines


def _compared(
    row: Mapping[str, Any],
) -> tuple[float | None, float | None, tuple[float, float] | None]:
    """The figure that the verdict rests on, its gain, and the gain's interval."""
    if (reward := row["reward_per_step"]) is None:
        return row["value"], row["gain"], _ends(row, "gain")
    return reward, reward - row["present_reward_per_step"], _ends(row, "gain_per_step")


def _standing(name: str, estimate: Estimate | None) -> tuple[int, bool, float]:
    """Where nothing can be told, a clone comes last: it only looks safe."""
    if estimate is None:
        return -1, False, 0
    gain = estimate.gain_per_step_interval or estimate.gain_interval
    rank = {"better": 3, "unclear": 0 if _doubt(estimate) else 2, "worse": 1}[estimate.verdict]
    return rank, rank > 0 or not name.startswith("bc"), gain[0] if gain else -math.inf


def _doubt(estimate: Estimate) -> str | None:
    """The warning that keeps it from having a verdict, if one does."""
    return estimate.reason if estimate.reason in estimate.warnings else None


def _ends(row: Mapping[str, Any], name: str) -> tuple[float, float] | None:
    return None if row[f"{name}_low"] is None else (row[f"{name}_low"], row[f"{name}_high"])


def _row(name: str, outcome: Outcome, estimate: Estimate | None) -> dict[str, Any]:
    known = vars(estimate) if estimate else {}
    value, logged = known.get("value"), known.get("logged_value")
    row = {"candidate": name, "status": outcome.status, "trusted": known.get("trusted")}
    for key, middle, ends in (
        ("value", value, known.get("interval")),
        ("gain", None if value is None else value - logged, known.get("gain_interval")),
    ):
        low, high = ends or (None, None)
        row |= {key: middle, f"{key}_low": low, f"{key}_high": high}
    if estimate is None:
        unfinished = outcome.status == "unfinished"
        why = "out of time" if unfinished else f"{outcome.status}: {outcome.reason}"
    else:
        words = {"better": "beats", "worse": "worse than", "unclear": "like"}[estimate.verdict]
        why = _doubt(estimate) or f"{words} {_baseline(estimate)}"
    row |= {"logged_value": logged, "unsupported": known.get("unsupported"), "why": why}
    low, high = known.get("gain_per_step_interval") or (None, None)
    forecast = "verdict", "reward_per_step", "present_reward_per_step", "travel"
    return (
        row
        | {key: known.get(key) for key in forecast}
        | {"gain_per_step_low": low, "gain_per_step_high": high}
    )


def _baseline(estimate: Estimate) -> str:
    return "the logs" if estimate.reward_per_step is None else "the present controller"


def _verdict(name: str, estimate: Estimate) -> Verdict:
    if estimate.verdict == "better":
        beaten = "the logs" + " and the present controller" * (estimate.reward_per_step is not None)
        headline = f"{name} is recommended, and credibly beats {beaten}."
        return Verdict(headline, estimate.reason, "good")
    details = f"The policy left here, {name}, only ranks first, and is not for the plant."
    return Verdict(_KEEP, f"{details} {estimate.reason}", "bad")
