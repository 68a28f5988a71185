"""Ranking `tune`'s candidates, and saying why."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offbeat.base.errors import DivergedError, RunsFailedError, count
from offbeat.base.sheets import write_csv
from offbeat.base.words import number, span
from offbeat.estimation.results import CAVEAT, Estimate
from offbeat.policy.load import load_policy
from offbeat.policy.policy import POLICY_FILE, Policy
from offbeat.reports.page import Page, Section, Verdict, bars
from offbeat.runs.folder import REPORT_FILE, read_json
from offbeat.sweeps.assessment import ESTIMATE_FILE
from offbeat.sweeps.orders import Outcome
from offbeat.sweeps.results import RESULTS_FILE

_METHOD = (
    "Each value is discounted, from the first states of episodes that no candidate was trained on. "
    "The logs' own is from all episodes, since it has nothing to overfit. "
    "Those whose estimate can be trusted come first, by the low end of their gain over the logs. "
)


@dataclass(frozen=True)
class Recommendation:
    """What `tune` found."""

    path: Path  # the policy's file
    recommended: str  # the name of its run, in the same folder
    beats_logs: bool  # its estimate is trusted, and its gain's whole interval is above zero
    verdict: str
    candidates: list[dict[str, Any]]  # the rows of results.csv, the recommended one first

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
    ranked = sorted(outcomes, key=lambda name: _standing(estimates.get(name)), reverse=True)
    rows = [_row(name, outcomes[name], estimates.get(name)) for name in ranked]
    if not estimates:
        write_csv(out / RESULTS_FILE, rows)
        diverged = all(outcome.status == "diverged" for outcome in outcomes.values())
        raise (DivergedError if diverged else RunsFailedError)(
            f"no candidate could be judged. {out / RESULTS_FILE} has the reasons. The first: "
            f"{rows[0]['why']}"
        )
    best = estimates[ranked[0]]
    beats = bool(best.trusted and best.gain_interval and best.gain_interval[0] > 0)
    # With nothing to go by, the least risk lies in doing what was done.
    chosen = "bc" if not best.trusted and "bc" in estimates else ranked[0]
    rows.sort(key=lambda row: row["candidate"] != chosen)
    verdict = _verdict(chosen, estimates[chosen], beats)

    policy = load_policy(out / chosen)
    policy.provenance["data"] |= source
    policy.save(out / POLICY_FILE)
    write_csv(out / RESULTS_FILE, rows)
    gains = bars([(row["gain"], _ends(row, "gain")) for row in rows], zero=0)
    drawn = [[*row[:4], bar, *row[4:]] for row, bar in zip(table(rows), ["", *gains], strict=True)]
    facts = {
        "candidates judged": f"{len(estimates)} of {len(outcomes)}",
        "episodes held out": f"{best.episodes:,} of {episodes:,}",
        "logs' value": number(best.logged_value),
        "discount": best.discount,
    }
    sections = [Section("Candidates", _METHOD + CAVEAT, table=drawn)]
    Page(f"tune · {out}", verdict, sections, facts, estimates[chosen].warnings).write(
        out / REPORT_FILE
    )
    words = f"{verdict.headline} {verdict.details}"
    return Recommendation(out / POLICY_FILE, chosen, beats, words, rows)


def table(rows: list[dict[str, Any]]) -> list[list[str]]:
    """The rows as people read them, under a header."""
    lines = [["candidate", "value", "gain", "95% interval", "unsupported", ""]]
    for row in rows:
        unsupported = None if row["unsupported"] is None else f"{row['unsupported']:.0%}"
        cells = number(row["value"]), number(row["gain"]), span(_ends(row, "gain")), unsupported
        lines.append(
            [row["candidate"], *(cell or "" for cell in cells), row["why"].partition(":")[0]]
        )
    return lines


def _standing(estimate: Estimate | None) -> tuple[int, float]:
    if estimate is None or estimate.gain_interval is None:
        return -1 - (estimate is None), 0
    return estimate.trusted, estimate.gain_interval[0]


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
        why = (
            "out of time"
            if outcome.status == "unfinished"
            else f"{outcome.status}: {outcome.reason}"
        )
    elif not estimate.trusted:
        why = estimate.warnings[0]
    else:
        low, high = estimate.gain_interval or (0, 0)
        why = (
            "beats the logs" if low > 0 else "worse than the logs" if high < 0 else "like the logs"
        )
    return row | {"logged_value": logged, "unsupported": known.get("unsupported"), "why": why}


def _verdict(name: str, estimate: Estimate, beats: bool) -> Verdict:
    if not estimate.trusted:
        details = (
            f"No estimate can be trusted, so the policy left here, {name}, is only a fallback."
        )
        return Verdict(
            "Nothing credibly beats the logs.", f"{details} Keep the present controller.", "bad"
        )
    details = (
        f"On {count(estimate.episodes, 'held-out episode')}, its estimated value is "
        f"{number(estimate.value)} against the logs' {number(estimate.logged_value)}: a gain of "
        f"{span(estimate.gain_interval)}."
    )
    if beats:
        return Verdict(f"{name} is recommended, and credibly beats the logs.", details, "good")
    details = (
        f"The best is {name}. {details} Keep the present controller, or log more varied actions."
    )
    return Verdict("Nothing credibly beats the logs.", details, "bad")
