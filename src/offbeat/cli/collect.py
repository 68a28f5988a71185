"""`offbeat collect`."""

from offbeat.base.formatting import number
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table
from offbeat.data.output import DESTINATION_HELP
from offbeat.evaluation.collect import CollectSettings, collect


def make_parser() -> Parser:
    fields = dict(CollectSettings.fields())
    parser = Parser("collect", "Record a policy's episodes in a simulator as a dataset.")
    policy = "The behaviour policy: a policy file, a checkpoint, a run folder, or the word random."
    parser.add_argument("policy", metavar="POLICY", help=policy)
    parser.add_required("env", "ID", "The simulator: a Gymnasium id, or MODULE:ID.")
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
        return print_json(vars(result) | {"path": str(result.path)})
    print_table(
        {
            "episodes": f"{result.episodes:,}",
            "steps": f"{result.steps:,}",
            "return" + " in the model" * result.in_model: f"mean {number(result.return_mean)}",
            "dataset": result.path,
        }
    )
