"""`offbeat act`."""

import dataclasses
import sys

from offbeat.base.errors import InputError, count, listing
from offbeat.base.files import output_file
from offbeat.base.formatting import printable
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table, say
from offbeat.data.options import FILE_OPTIONS, DataOptions
from offbeat.evaluation.ope.alignment import check_is_fixed
from offbeat.evaluation.rollout import RolloutSettings, with_skill
from offbeat.inference.tables import ORDER_OPTIONS, act_on_table
from offbeat.policy.load import load_policy
from offbeat.policy.policy import params_of

_SUFFIXES = ".csv", ".tsv", ".parquet"
_OPTIONS = (
    *("observations", "long", "file_per_tag", "period", "missing", "missing_values", "quality"),
    *("decimal", *FILE_OPTIONS, *ORDER_OPTIONS, "normalized_actions"),
)


def make_parser() -> Parser:
    parser = Parser("act", "Compute a policy's action for each row of a table.")
    parser.add_argument("policy", metavar="POLICY", help="A policy file, checkpoint or run folder.")
    parser.add_argument(
        "table", metavar="TABLE", help="One table that has the observations, or a folder of tags."
    )
    parser.add_argument(
        "--out", metavar="FILE", help="Write a .csv, .tsv or .parquet file instead of printing."
    )
    parser.add_switch("--overwrite", "Replace the file at --out.")
    parser.add_json()
    skill = dataclasses.replace(RolloutSettings.fields()["skill"], help="The diayn skill, from 0.")
    parser.add_settings("table", {"skill": skill} | {n: DataOptions.fields()[n] for n in _OPTIONS})
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)

    out = output_file(values["out"], "--out", *_SUFFIXES) if "out" in values else None
    if out and out.exists() and not values["overwrite"]:
        raise InputError(f"{out} exists. Give another name, or replace it with --overwrite.")
    policy = with_skill(load_policy(values["policy"]), RolloutSettings.pick(values).skill)
    check_is_fixed(policy)
    predictions, output = act_on_table(policy, values)
    notes = list(predictions.table.notes)
    if params_of(policy).ood and not (last := predictions.columns[-1]).all():
        notes.append(
            f"{(~last).sum():,} of {count(len(last), 'row')} are unlike the policy's training."
        )
    for note in notes:
        say("warning", note)

    if out:
        output.write(out)
    if values["json"]:
        result = {"rows": len(output.frame), "columns": output.added, "path": out and str(out)}
        if not out:
            result["values"] = output.frame.select(output.added).to_dict(as_series=False)
        print_json(result | {"warnings": notes})
    elif out:
        print_table(
            {"rows": f"{len(output.frame):,}", "added": listing(output.added), "table": out}
        )
    elif sys.stdout.isatty():
        print("\n".join(map(printable, output.text().splitlines())))
    else:
        sys.stdout.buffer.write(output.text().encode())  # UTF-8, whatever the locale
