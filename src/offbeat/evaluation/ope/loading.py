"""Reading logs for a policy as its own run read them, so that no flag need be given twice."""

import dataclasses
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from offbeat.base.errors import InputError, listing
from offbeat.base.settings import flag
from offbeat.data.episodes import Episodes, same_period
from offbeat.data.formats.detect import TABLES, Input
from offbeat.data.load import find_inputs, load, name_of
from offbeat.data.options import (
    COLUMN_OPTIONS,
    FILE_OPTIONS,
    TIMED_OPTIONS,
    DataOptions,
    UnknownRolesError,
)
from offbeat.data.read_errors import reading
from offbeat.evaluation.ope.alignment import check_period
from offbeat.policy.policy import Policy
from offbeat.spaces.kinds import Box

logger = logging.getLogger(__name__)

_LAYOUT = {"long", "file_per_tag", "period", "quality", "time_zone"}


def saved_options(policy: Policy, source: Any) -> tuple[dict[str, Any], bool]:
    """The options of the policy's run, and whether `source` has the names of that run's files."""
    facts = policy.provenance.get("data", {})
    sources = source if isinstance(source, list | tuple) else [source]
    names = [Path(one).name if isinstance(one, str | os.PathLike) else None for one in sources]
    options = {name: value for name, value in facts.get("options", {}).items() if name != "history"}
    return options, set(names) <= set(facts.get("files", ()))


def warn_of_unused(saved: Mapping[str, Any], given: Collection[str], *names: str) -> None:
    if lost := [name for name in names if saved.get(name) and name not in given]:
        logger.warning(
            f"The policy's run read its logs with {listing(map(flag, lost))}. Give that again if "
            "these logs need it too."
        )


def check_logged_period(policy: Policy, logged: float | None) -> None:
    """Other logs are resampled unasked only if they are uneven, or as the policy's own were."""
    own = policy.provenance.get("data", {}).get("logged_period")
    if not (own and logged and same_period(own, logged)):
        check_period(policy, logged)


def for_layout(
    policy: Policy, saved: Mapping[str, Any], inputs: Sequence[Input], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The saved options, less those about a layout that these tables do not have."""
    if not saved.keys() & _LAYOUT or inputs[0].kind not in TABLES:
        return dict(saved)
    from offbeat.data.tables.clocks import find_clock  # Polars is slow to import
    from offbeat.data.tables.files import open_table
    from offbeat.data.tables.names import has_column

    hints = {"observations": policy.observation_names} | dict(given)
    with reading(name_of(inputs[0].source)):
        options = DataOptions.pick(
            {n: hints[n] for n in ("observations", *FILE_OPTIONS) if n in hints}
        )
        reader = open_table(inputs[0], options)

    def fits(words: Sequence[str]) -> bool:
        return all(has_column(word.partition("=")[0], reader.columns) for word in words)

    lacking = {name for name in ("long", "quality", "time") if not fits(saved.get(name, ()))}
    if given.get("long") or fits(policy.observation_names or ()):
        lacking.add("file_per_tag")
    lacking |= {"long"} if given.get("file_per_tag") else set()
    kept = {name: value for name, value in saved.items() if name not in lacking}
    timed = {"time", "file_per_tag"}
    if timed & saved.keys() and not timed & {*kept, *given}:
        if clock := find_clock(reader, given.get("decimal", "point")):
            return kept | {"time": [reader.columns[index] for index in clock]}
        return {name: value for name, value in kept.items() if name not in TIMED_OPTIONS}
    return kept


def load_for(policy: Policy, source: Any, chosen: dict[str, Any], progress: bool) -> Episodes:
    """Other files take only the time limit, and a table's roles if they have those columns.

    The other options describe a file, and would misread one that was saved in another way.
    """
    saved, same = saved_options(policy, source)
    if limit := policy.provenance.get("data", {}).get("time_limit"):
        saved["time_limit"] = limit

    def read(*names: str) -> Episodes:
        taken = {name: saved[name] for name in names if name in saved and name not in chosen}
        options, space = DataOptions.pick(taken | chosen), policy.action_space
        if options.normalized_actions and not options.action_bounds and isinstance(space, Box):
            bounds = list(zip(space.low or (), space.high or (), strict=True))
            options = dataclasses.replace(options, action_bounds=bounds)  # type: ignore[arg-type]
        data = load(source, options, None, progress)
        if "period" in taken:
            check_logged_period(policy, data.origin.logged_period)
        if taken.keys() - {"time_limit"}:
            return data.with_note(f"Read with the policy's own {listing(map(flag, taken), 20)}.")
        return data

    if same:
        return read(*saved)
    saved = for_layout(policy, saved, find_inputs(source, True, [])[0], chosen)
    warn_of_unused(saved, chosen, "normalized_actions", "reward_shift", "cut_at_jumps")
    # Whoever names the columns anew is not helped by a part of the old roles.
    if not saved.keys() & COLUMN_OPTIONS or {"observations", "actions"} <= chosen.keys():
        data = read("time_limit")
        warn_of_unused(saved, chosen, "missing_values", "quality")
    else:
        try:
            return read("time_limit", "max_gap", *COLUMN_OPTIONS)
        except InputError as misfit:
            if saved.keys() & {"long", "file_per_tag", "period"}:
                raise
            try:
                data = read("time_limit")
            except UnknownRolesError:
                raise misfit from None
    if data.rewards is not None:
        warn_of_unused(saved, chosen, "reward")
    return data
