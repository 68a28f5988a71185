"""What came of many runs: `results.csv`, the comparison page, and the error if any failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from offbeat.base.csv_escaping import write_csv
from offbeat.base.errors import DivergedError, Interrupted, RunsFailedError, listing
from offbeat.base.formatting import quoted, spelled
from offbeat.reports.comparison import comparison_page
from offbeat.reports.standings import Entry, Standings, comparable, differing, rank
from offbeat.runs.folder import REPORT_FILE, Run
from offbeat.sweeps.trials import Order, Outcome

RESULTS_FILE = "results.csv"
_SCORES = "return_mean", "return_std", "normalized_score", "logged_return_mean", "train_seconds"
_FORECAST = "verdict", "reward_per_step", "present_reward_per_step", "travel"  # dpc's


@dataclass(frozen=True)
class Results:
    out: Path
    rows: list[dict[str, Any]]  # one for each run
    standings: Standings

    def raise_failures(self) -> None:
        lost = [row for row in self.rows if row["status"] != "finished"]
        if lost:
            diverged = all(row["status"] == "diverged" for row in lost)
            raise (DivergedError if diverged else RunsFailedError)(
                f"{len(lost):,} of {len(self.rows):,} runs {'diverged' if diverged else 'failed'}: "
                f"{listing((row['run'] for row in lost), 3)}. {self.out / RESULTS_FILE} has the "
                f"reasons. The first: {lost[0]['reason']}"
            )


def write_results(orders: Sequence[Order], outcomes: Mapping[str, Outcome], out: Path) -> Results:
    entries, configs = [], [order.config.to_dict() for order in orders]
    for order, config in zip(orders, configs, strict=True):
        finished = outcomes[order.name].status == "finished"
        summary = Run(out / order.name).summary if finished else None
        entries.append(Entry(out / order.name, config, summary))
    entries = comparable(entries)
    standings, configs = rank(entries), [dict(entry.config) for entry in entries]
    standing_of = {entry.path: row for row in standings.rows for entry in row.entries}
    # A setting that only one of the algorithms has does not vary just because of that.
    keys = [
        key
        for key in differing(configs)
        if len({spelled(config[key]) for config in configs if key in config}) > 1
    ]
    rows = []
    for order, entry in zip(orders, entries, strict=True):
        outcome, standing = outcomes[order.name], standing_of[entry.path]
        row: dict[str, Any] = {
            "run": order.name,
            "status": outcome.status,
            "setting": standing.setting,
        }
        for key in dict.fromkeys(["algorithm", "seed", *keys]):
            value = entry.config.get(key)
            row[key] = spelled(value) if isinstance(value, list | dict | bool) else value
        row |= {key: entry.score(key) for key in _SCORES}
        for name, value, ends in (
            ("iqm", standing.iqm, standing.iqm_interval),
            ("probability_of_improvement", standing.improvement, standing.improvement_interval),
        ):
            low, high = ends or (None, None)
            row |= {name: value, f"{name}_low": low, f"{name}_high": high}
        if any(one.score("verdict") for one in entries):
            row |= {key: entry.score(key) for key in _FORECAST}
        rows.append(row | {"reason": outcome.reason})
    write_csv(out / RESULTS_FILE, rows)
    lost = [
        f"{r['run']} {r['status']}: {r['reason']}"
        for r in rows
        if r["status"] in ("failed", "diverged")
    ]
    comparison_page(str(out), standings, lost[:20]).write(out / REPORT_FILE)
    return Results(out, rows, standings)


def interruption(outcomes: Mapping[str, Outcome], out: Path) -> Interrupted:
    done = sum(outcome.status == "finished" for outcome in outcomes.values())
    return Interrupted(
        f"Stopped with {done:,} of {len(outcomes):,} runs finished. Run the same again to go on, "
        f"or: offbeat resume {quoted(out)}"
    )
