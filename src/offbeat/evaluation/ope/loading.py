"""Reading logs for a policy as its own run read them, so that no flag need be given twice."""

import dataclasses
import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from offbeat.base.errors import InputError, listing
from offbeat.base.settings import flag
from offbeat.data.episodes import Episodes
from offbeat.data.load import load
from offbeat.data.options import COLUMN_OPTIONS, DataOptions, UnknownRolesError
from offbeat.policy.policy import Policy
from offbeat.spaces.kinds import Box

logger = logging.getLogger(__name__)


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


def load_for(policy: Policy, source: Any, given: DataOptions, progress: bool) -> Episodes:
    """Other files take only the time limit, and a table's roles if they have those columns.

    The other options describe a file, and would misread one that was saved in another way.
    """
    saved, same = saved_options(policy, source)
    if limit := policy.provenance.get("data", {}).get("time_limit"):
        saved["time_limit"] = limit
    chosen = given.changes()

    def read(*names: str) -> Episodes:
        taken = {name: saved[name] for name in names if name in saved and name not in chosen}
        options, space = DataOptions.pick(taken | chosen), policy.action_space
        if options.normalized_actions and not options.action_bounds and isinstance(space, Box):
            bounds = list(zip(space.low or (), space.high or (), strict=True))
            options = dataclasses.replace(options, action_bounds=bounds)  # type: ignore[arg-type]
        data = load(source, options, None, progress)
        if taken.keys() - {"time_limit"}:
            return data.with_note(f"Read with the policy's own {listing(map(flag, taken), 20)}.")
        return data

    if same:
        return read(*saved)
    warn_of_unused(saved, chosen, "normalized_actions", "reward_shift", "cut_at_jumps")
    # Whoever names the columns anew is not helped by a part of the old roles.
    if not saved.keys() & COLUMN_OPTIONS or {"observations", "actions"} <= chosen.keys():
        data = read("time_limit")
    else:
        try:
            return read("time_limit", "max_gap", *COLUMN_OPTIONS)
        except InputError as misfit:
            try:
                data = read("time_limit")
            except UnknownRolesError:
                raise misfit from None
    if data.rewards is not None:
        warn_of_unused(saved, chosen, "reward")
    return data
