"""`offbeat collect`."""

import dataclasses

from offbeat.base.formatting import number
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table
from offbeat.data.output import DESTINATION_HELP
from offbeat.evaluation.collect import CollectSettings, collect


def make_parser() -> Parser:
    fields = dict(CollectSettings.fields())
    parser = Parser("collect", "Record a policy's episodes in a simulator as a dataset.")
    parser.add_argument(
        "policy", metavar="POLICY", help="A policy file, checkpoint or run folder, or: random"
    )
    parser.add_required("env", "ID", "A Gymnasium id, or MODULE:ID.")
    parser.add_required("steps", "N", fields.pop("steps").help)
    parser.add_required("out", "DATA", DESTINATION_HELP)
    parser.add_switch("--overwrite", "Replace the dataset at --out.")
    parser.add_json()
    parser.add_settings("episodes", fields)
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)

    as_json = values.pop("json")
    result = collect(**values)
    if as_json:
        print_json(dataclasses.asdict(result) | {"path": str(result.path)})
        return
    print_table(
        {
            "episodes": f"{result.episodes:,}",
            "steps": f"{result.steps:,}",
            "return": f"mean {number(result.return_mean)}",
            "dataset": result.path,
        }
    )
