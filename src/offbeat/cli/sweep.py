"""`offbeat sweep`."""

from collections import Counter

from offbeat.base.errors import count, listing
from offbeat.base.files import as_path
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_grid, print_json, print_table, say
from offbeat.runs.config import RunSettings
from offbeat.runs.folder import CONFIG_FILE, REPORT_FILE
from offbeat.sweeps.api import run_orders
from offbeat.sweeps.executors.base import CrewSettings
from offbeat.sweeps.results import RESULTS_FILE, Results
from offbeat.sweeps.runner import check_all, check_place
from offbeat.sweeps.spec import read_sweep


def make_parser() -> Parser:
    parser = Parser("sweep", "Make many runs. Run it again to skip those done and resume the rest.")
    parser.add_argument("file", metavar="FILE.yaml", help="It has base, grid, random and seeds.")
    parser.add_argument("--out", metavar="DIR", help="The folder for the runs. Required to run.")
    parser.add_switch("--dry-run", "Check the sweep, and list its runs.")
    parser.add_switch("--overwrite", "Start its runs anew, even those that have finished.")
    parser.add_json()
    parser.add_settings(
        "machines", CrewSettings.fields() | {"device": RunSettings.fields()["device"]}
    )
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    if "out" not in values and not values["dry_run"]:
        make_parser().error("--out DIR is required")
    file, crew = as_path(values["file"], "the sweep file"), CrewSettings.pick(values)
    out = as_path(values.get("out", file / "runs"), "--out")  # a place that holds nothing
    orders = read_sweep(file, out, values.get("device"))
    if not values["dry_run"]:
        return print_results(
            run_orders(orders, out, crew, values["overwrite"], True), values["json"]
        )

    check_place(out)
    checker, rows = check_all(orders, out, crew.ray is not None, progress=True), []
    for order in orders:
        begun = "unfinished" if (out / order.name / CONFIG_FILE).exists() else "new"
        status = "finished" if order.is_done(out) else begun
        rows.append({"run": order.name, "status": status, "steps": checker.findings(order).steps})
    for warning in dict.fromkeys(w for order in orders for w in checker.findings(order).warnings):
        say("warning", warning)
    if values["json"]:
        configs = ({"config": order.config.to_dict()} for order in orders)
        print_json({"runs": [row | config for row, config in zip(rows, configs, strict=True)]})
    else:
        print_grid(
            [[row["run"], row["status"], f"{row['steps']:,} steps"] for row in rows], gap=False
        )
        say("note", f"{count(len(rows), 'run')}, all checked. None was started.")


def print_results(results: Results, as_json: bool) -> None:
    """Then raise if a run has failed, so that the exit status says so."""
    standings = results.standings
    for warning in standings.warnings:
        say("warning", warning)
    if as_json:
        settings = [
            {k: v for k, v in vars(row).items() if k != "entries"} for row in standings.rows
        ]
        print_json(
            {"runs": results.rows, "settings": settings, "baseline": standings.baseline or None}
        )
    else:
        for table in filter(None, (standings.by_task(), standings.table())):
            print_grid(table, gap=False)
            print()
        finished = sum(row["status"] == "finished" for row in results.rows)
        verdicts = Counter(row["verdict"] for row in results.rows if row.get("verdict"))
        measured = standings.baseline or verdicts
        print_table(
            {
                "finished": f"{finished:,} of {count(len(results.rows), 'run')}",
                "verdicts": listing(f"{n} {name}" for name, n in verdicts.items()) or None,
                "returns": None if measured else "not measured; that needs an env",
                "results": results.out / RESULTS_FILE,
                "report": results.out / REPORT_FILE,
            }
        )
    results.raise_failures()
