"""`offbeat convert`."""

from offbeat.base.errors import InputError
from offbeat.base.files import as_path
from offbeat.cli.data_flags import DATA_HELP, add_data_flags, read_data
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table, say
from offbeat.data.checks import find_warnings
from offbeat.data.output import DESTINATION_HELP, check_free, save


def make_parser() -> Parser:
    parser = Parser("convert", "Convert a dataset to Minari's format, D4RL's or Parquet.")
    parser.add_argument("data", metavar="SRC", nargs="+", help=DATA_HELP)
    parser.add_argument("out", metavar="DST", help=DESTINATION_HELP)
    parser.add_switch("--overwrite", "Replace the dataset at DST.")
    parser.unlisted = ["history"]
    add_data_flags(parser)
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)

    out = as_path(values["out"], "DST")
    if "history" in values:
        raise InputError("--history is no part of a dataset. Give it when you train.")
    check_free(out, values["overwrite"])
    data = read_data(values)
    for warning in find_warnings(data):
        say("warning", warning)
    save(data, out, values["overwrite"])
    if "minari" in data.origin.format or "d4rl" in data.origin.format:
        say("note", "any infos that the source has are not copied.")
    written = {"episodes": data.num_episodes, "steps": data.num_steps}
    if values["json"]:
        print_json(written | {"path": str(out)})
    else:
        print_table({name: f"{number:,}" for name, number in written.items()} | {"dataset": out})
