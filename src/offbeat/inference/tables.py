"""Reading a table for a policy to act on, with those of its run's options that suit the table."""

import dataclasses
from contextlib import suppress
from typing import Any

from offbeat.base.errors import InputError
from offbeat.base.settings import flag
from offbeat.data.episodes import same_period
from offbeat.data.formats.detect import TABLES, Input, with_named_arrays
from offbeat.data.load import find_inputs
from offbeat.data.options import FILE_OPTIONS, DataOptions
from offbeat.data.read_errors import reading
from offbeat.data.tables.clocks import sampled_period
from offbeat.data.tables.files import open_table
from offbeat.data.tables.names import has_column
from offbeat.evaluation.ope.alignment import check_period
from offbeat.evaluation.ope.loading import (
    check_logged_period,
    for_layout,
    saved_options,
    warn_of_unused,
)
from offbeat.inference.actions import Predictions, predict
from offbeat.inference.output import OutputTable
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.policy import Policy

ORDER_OPTIONS = "episode", "terminated", "truncated", "time", "max_gap", "date_order", "time_zone"
_COMPLETE = 0.9  # the share of rows with every value, below which they hold only changes


def act_on_table(policy: Policy, values: dict[str, Any]) -> tuple[Predictions, OutputTable]:
    """`values` has the `table`, and the options that the user gave."""
    inputs = find_inputs(values["table"], as_table=True, notes=[])[0]
    files = policy.provenance.get("data", {}).get("files", ())
    if "observations" in values or (
        policy.observation_names and any(f.endswith(".npz") for f in files)
    ):
        inputs = with_named_arrays(inputs)
    if inputs[0].kind not in TABLES:
        raise _not_one_table(values["table"])
    with reading(values["table"]):
        return _act(policy, inputs, values)


def _not_one_table(source: str) -> InputError:
    return InputError(
        f"{source} is not one table. Give a CSV, Parquet, JSON lines or .xlsx file, or tags with "
        "--long or --file-per-tag; offbeat convert writes other logs as Parquet."
    )


def _act(
    policy: Policy, inputs: list[Input], values: dict[str, Any]
) -> tuple[Predictions, OutputTable]:
    saved, same = saved_options(policy, values["table"])
    saved = saved if same else for_layout(policy, saved, inputs, values)
    chosen = _file_options(policy, saved, same, values) | values
    tagged = any(chosen.get(name, saved.get(name)) for name in ("long", "file_per_tag"))
    if len(inputs) > 1 and not tagged:
        raise _not_one_table(values["table"])
    files = {name: chosen[name] for name in FILE_OPTIONS if name in chosen}
    names = chosen.get("observations", policy.observation_names)  # they help to find the header
    reader = open_table(inputs[0], DataOptions(observations=names, **files))
    if tagged or "period" in chosen or "period" in saved or isinstance(policy, HistoryPolicy):
        chosen = _saved_order(saved, same, reader.columns, values, tagged) | chosen
    elif idle := [name for name in (*ORDER_OPTIONS, "normalized_actions") if name in values]:
        raise InputError(
            f"{flag(idle[0])} does nothing, since the policy has no history. Leave it out."
        )
    options = DataOptions.pick(chosen)
    if "period" in saved and "period" not in values and options.time and not tagged:
        # A table that has a row for each step already keeps its own rows.
        with suppress(InputError):
            plain = predict(policy, inputs, dataclasses.replace(options, period=None))
            logged, complete = plain.table.logged_period, plain.whole.mean() > _COMPLETE
            if (
                logged
                and same_period(logged, saved["period"])
                and complete
                and not plain.table.joined
            ):
                return plain, OutputTable.of(reader, plain)
    predictions = predict(policy, inputs, options)
    table = predictions.table
    if options.period and "period" not in values:
        check_logged_period(policy, table.logged_period)
    period = table.period or table.logged_period
    if policy.period and not options.time and not tagged:
        period = sampled_period(reader, table.decimal)
    try:
        check_period(policy, period)
    except InputError as error:
        # Without a history, each row's action is right by itself.
        if isinstance(policy, HistoryPolicy) or options.period or "period" in saved:
            raise
        table.notes.append(f"The actions suit another rate: {error}")
    if table.joined:
        return predictions, OutputTable.of_steps(predictions, options.time_zone)
    return predictions, OutputTable.of(reader, predictions)


def _file_options(
    policy: Policy, saved: dict[str, Any], same: bool, values: dict[str, Any]
) -> dict[str, Any]:
    """Most of those that the policy's run read its table with suit that table alone."""
    taken = ["missing_values", "quality", *(["missing", "decimal", *FILE_OPTIONS] if same else [])]
    if isinstance(policy, HistoryPolicy) and same:
        taken.append("normalized_actions")
    elif isinstance(policy, HistoryPolicy):
        warn_of_unused(saved, values, "normalized_actions")
    return {name: saved[name] for name in taken if name in saved}


def _saved_order(
    saved: dict[str, Any], same: bool, columns: list[str], values: dict[str, Any], tagged: bool
) -> dict[str, Any]:
    """The times and episodes that the policy's run followed, if the table has them."""
    taken: dict[str, Any] = {
        name: saved[name] for name in ("long", "file_per_tag") if name in saved
    }
    for name in "episode", "terminated", "truncated", "time":
        words = saved.get(name, ()) if name == "time" else [saved.get(name, "")]
        if name in saved and (tagged or all(has_column(word, columns) for word in words)):
            taken[name] = saved[name]
    if tagged or "time" in taken or "time" in values:
        timed = ["period", "time_zone"]
        timed += [] if "time" in values else ["max_gap", *["date_order"] * same]
        taken |= {name: saved[name] for name in timed if name in saved}
    return taken
