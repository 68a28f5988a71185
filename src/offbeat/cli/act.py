"""`offbeat act`."""

import dataclasses
import sys
from typing import Any

from offbeat.base.errors import InputError, count, listing
from offbeat.base.files import output_file
from offbeat.base.formatting import printable
from offbeat.base.settings import flag
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table, say
from offbeat.data.formats.detect import TABLES
from offbeat.data.load import find_inputs
from offbeat.data.options import FILE_OPTIONS, DataOptions
from offbeat.data.read_errors import reading
from offbeat.data.tables.roles import index_of
from offbeat.data.tables.table import open_table
from offbeat.evaluation.ope.alignment import check_is_fixed
from offbeat.evaluation.ope.loading import saved_options, warn_of_unused
from offbeat.evaluation.rollout import RolloutSettings, with_skill
from offbeat.inference.actions import predict
from offbeat.inference.output import OutputTable
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.load import load_policy
from offbeat.policy.policy import Policy, params_of

_SUFFIXES = ".csv", ".tsv", ".parquet"
_ORDER = "episode", "terminated", "truncated", "time", "max_gap", "date_order"
_OPTIONS = "observations", "missing", "decimal", *FILE_OPTIONS, *_ORDER, "normalized_actions"


def make_parser() -> Parser:
    parser = Parser("act", "Compute a policy's action for each row of a table.")
    parser.add_argument("policy", metavar="POLICY", help="A policy file, checkpoint or run folder.")
    parser.add_argument(
        "table", metavar="TABLE", help="One table that has the observation columns."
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
    # The order is settled once the columns are known, since the run may bring its --time.
    options = _options(policy, {k: v for k, v in values.items() if k not in _ORDER})
    inputs = find_inputs(values["table"], as_table=True, notes=[])[0]
    if len(inputs) > 1 or inputs[0].kind not in TABLES:
        raise InputError(
            f"{values['table']} is not one table. Give a CSV, Parquet, JSON lines or .xlsx file; "
            "offbeat convert writes other logs as Parquet."
        )
    with reading(values["table"]):
        names = options.observations or policy.observation_names  # they help to find the header
        reader = open_table(inputs[0], dataclasses.replace(options, observations=names))
        options = _with_order(policy, options, reader.columns, values)
        predictions = predict(policy, inputs[0], reader.columns, options)
        output = OutputTable.of(reader, predictions)
    notes = list(predictions.notes)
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


def _options(policy: Policy, values: dict[str, Any]) -> DataOptions:
    saved, same = saved_options(policy, values["table"])
    taken = ["missing", "decimal", *FILE_OPTIONS] if same else []
    if isinstance(policy, HistoryPolicy) and same:
        taken.append("normalized_actions")
    elif isinstance(policy, HistoryPolicy):
        warn_of_unused(saved, values, "normalized_actions")
    return DataOptions.pick({name: saved[name] for name in taken if name in saved} | values)


def _with_order(
    policy: Policy, options: DataOptions, columns: list[str], values: dict[str, Any]
) -> DataOptions:
    """A history follows the times and episodes that the policy's run did, if the table has them."""
    if not isinstance(policy, HistoryPolicy):
        if idle := [name for name in (*_ORDER, "normalized_actions") if name in values]:
            raise InputError(
                f"{flag(idle[0])} does nothing, since the policy has no history. Leave it out."
            )
        return options
    saved, same = saved_options(policy, values["table"])
    taken = {name: values[name] for name in _ORDER if name in values}
    for name in _ORDER:
        if name in saved and name not in values:
            if name in ("max_gap", "date_order"):
                fits = "time" in taken and "time" not in values and (same or name == "max_gap")
            else:
                words = saved[name] if name == "time" else [saved[name]]
                fits = all(index_of(word, columns) is not None for word in words)
            taken |= {name: saved[name]} if fits else {}
    return dataclasses.replace(options, **taken)
