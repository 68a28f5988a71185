"""`offbeat sweep`."""

from collections import Counter

from offbeat.base.errors import count, listing
from offbeat.base.files import as_path
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_grid, print_json, print_table, say
from offbeat.runs.config import RunSettings
from offbeat.runs.folder import REPORT_FILE
from offbeat.sweeps.api import run_sweep
from offbeat.sweeps.executors.base import ExecutorSettings
from offbeat.sweeps.results import RESULTS_FILE, SweepResults
from offbeat.sweeps.runner import check_out_folder
from offbeat.sweeps.spec import read_sweep
from offbeat.sweeps.trials import TrialChecker


def make_parser() -> Parser:
    parser = Parser("sweep", "Run a hyperparameter sweep. Run it again to resume or extend it.")
    parser.add_argument("file", metavar="FILE.yaml", help="The file that describes the sweep.")
    parser.add_argument("--out", metavar="DIR", help="The folder for the trials. Required to run.")
    parser.add_switch("--dry-run", "Check the sweep and list its trials, but start none.")
    parser.add_switch("--overwrite", "Start every trial anew, even those that have finished.")
    parser.add_json()
    device = {"device": RunSettings.fields()["device"]}
    parser.add_settings("executor", ExecutorSettings.fields() | device)
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    if "out" not in values and not values["dry_run"]:
        make_parser().error("--out DIR is required")
    file, executor = as_path(values["file"], "the sweep file"), ExecutorSettings.pick(values)
    out = as_path(values.get("out", file / "runs"), "--out")  # a place that holds nothing
    trials = read_sweep(file, out, values.get("device"))
    if not values["dry_run"]:
        results = run_sweep(trials, out, {"crew": executor.to_dict()}, values["overwrite"], True)
        return print_results(results, values["json"])

    check_out_folder(out)
    checked = TrialChecker(trials, out, executor.ray is not None, progress=True).checked
    for warning in dict.fromkeys(w for trial in trials for w in checked[trial.name].warnings):
        say("warning", warning)
    if values["json"]:
        runs = [
            {"run": t.name, "status": t.status(out), "steps": checked[t.name].steps}
            | {"config": t.config.to_dict()}
            for t in trials
        ]
        return print_json({"runs": runs})
    rows = [[t.name, t.status(out), f"{checked[t.name].steps:,} steps"] for t in trials]
    print_grid(rows, gap=False)
    say("note", f"{count(len(rows), 'run')}, all checked. None was started.")


def print_results(results: SweepResults, as_json: bool) -> None:
    """Then raise if a trial has failed, so that the exit status says so."""
    ranking = results.ranking
    for warning in ranking.warnings:
        say("warning", warning)
    if as_json:
        stats = [{k: v for k, v in vars(row).items() if k != "runs"} for row in ranking.rows]
        print_json({"runs": results.rows, "settings": stats, "baseline": ranking.baseline or None})
    else:
        for table in filter(None, (ranking.by_problem(), ranking.table())):
            print_grid(table, gap=False)
            print()
        finished = sum(row["status"] == "finished" for row in results.rows)
        verdicts = Counter(row["verdict"] for row in results.rows if row.get("verdict"))
        measured = ranking.baseline or verdicts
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
