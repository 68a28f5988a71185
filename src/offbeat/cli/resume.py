"""`offbeat resume`."""

from pathlib import Path

from offbeat.base.files import as_path
from offbeat.cli.flags import Parser
from offbeat.cli.output import say
from offbeat.cli.summary import print_summary
from offbeat.runs.folder import RUNS_FILE, Run, is_complete, is_run


def make_parser() -> Parser:
    parser = Parser("resume", "Finish an interrupted run as if it had never stopped.")
    parser.add_argument(
        "run", metavar="RUN", help="A run's folder, or that of several seeds, a sweep or tune."
    )
    parser.add_argument("--device", metavar="auto|cpu|gpu", help="By default, the one it began on.")
    parser.add_json()
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    path, device = as_path(values["run"], "the run"), values.get("device")
    if (path / RUNS_FILE).exists() and not is_run(path):
        return _resume_many(path, device, values["json"])
    run = Run(path)
    if is_complete(run):
        say("note", f"{run.path} is already finished.")
    else:
        from offbeat.training.api import resume

        resume(run, device=device)
    print_summary(run, values["json"])


def _resume_many(path: Path, device: str | None, as_json: bool) -> None:
    from offbeat.cli.sweep import print_results
    from offbeat.cli.tune import print_recommendation
    from offbeat.sweeps.api import resume_sweep
    from offbeat.sweeps.runner import read_manifest
    from offbeat.sweeps.tune import resume_search

    if "tune" in read_manifest(path):
        print_recommendation(resume_search(path, device), as_json)
    else:
        print_results(resume_sweep(path, device), as_json)
