"""`offbeat tune`."""

from offbeat.base.files import as_path
from offbeat.cli.data_flags import add_data_flags, read_data
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_grid, print_json, print_paragraph, print_table, say
from offbeat.runs.config import RunSettings
from offbeat.runs.folder import REPORT_FILE
from offbeat.sweeps.executors.base import ExecutorSettings
from offbeat.sweeps.recommendation import Recommendation, table
from offbeat.sweeps.tune import Budget, TuneSettings, search


def make_parser() -> Parser:
    parser = Parser(
        "tune", "Train DPC, IQL, CQL, ReBRAC and BC, and rank them by off-policy evaluation."
    )
    parser.add_settings("logs", {"data": RunSettings.fields()["data"]})
    parser.require("data", "DATA")
    parser.add_required("out", "DIR", "The folder for the search. Give it again to resume.")
    parser.add_settings("search", Budget.fields() | TuneSettings.fields())
    parser.add_settings("executor", ExecutorSettings.fields())
    add_data_flags(parser)
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    out = as_path(values["out"], "--out")
    print_recommendation(search(read_data(values), out, values, progress=True), values["json"])


def print_recommendation(found: Recommendation, as_json: bool) -> None:
    if as_json:
        warnings = [] if found.beats_logs else [found.verdict]
        values = {key: value for key, value in vars(found).items() if key != "path"}
        print_json({"policy": str(found.path), **values, "warnings": warnings})
        for warning in warnings:
            say("warning", warning)
        return
    print_grid(table(found.candidates), gap=False)
    print_paragraph(found.verdict)
    print()
    label = "policy" if found.beats_logs else "best candidate, not for the plant"
    print_table({label: found.path, "report": found.path.parent / REPORT_FILE})
