"""Guessing the roles of columns from their names. Where those do not tell, there is no guess."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from offbeat.base.names import name_key
from offbeat.data.tables.clocks import is_time_name
from offbeat.data.tables.names import is_set_point_name, words_of
from offbeat.data.tables.quality import is_quality_name
from offbeat.data.tables.roles import usual_role

Column = Mapping[str, Any]  # as a preview describes it

_EPISODE = re.compile(r"(episode|run|batch|trial|cycle|session)([ _]?(id|no|number))?")
# Words in the names of actions. Only the surest kind that a table has is taken.
_ACTIONS = (
    {"action", "actions", "command", "cmd", "op", "mv", "co", "u", "stellgrösse"},
    {"heater", "valve", "pump", "fan", "damper", "input", "power", "torque", "throttle", "steer"}
    | {"steering", "force", "duty", "pwm", "ventil", "pumpe"},
    {"output", "out", "control"},
)
# Building controllers end an output's name in -O, and laboratories number their heaters' Q.
_ACTION_NAME = re.compile(r".*-o|[qa][ _]?[0-9]+")
_MEASURED = {
    "temp",
    "temperature",
    "t",
    "pressure",
    "level",
    "flow",
    "pv",
    "feedback",
    "fb",
    "sensor",
}
_MEASURED |= {
    "current",
    "voltage",
    "energy",
    "consumption",
    "hours",
    "runtime",
    "measured",
    "actual",
}
_STATES = {
    "mode",
    "auto",
    "manual",
    "man",
    "status",
    "state",
    "alarm",
    "fault",
    "enable",
    "enabled",
}
_STATES |= {"override", "running", "modus", "betriebsart", "quality", "flag", "valid"}
_STATES |= {"remote", "local", "hand", "hoa", "cascade", "am"}
_MODES = re.compile(r"auto|man(ual)?$|cas(cade)?$|hand$|remote$|local$", re.IGNORECASE)
_REMARKS = {"comment", "comments", "note", "notes", "remark", "remarks", "description", "message"}
_REMARKS |= {"operator", "user", "unit", "units", "kommentar", "bemerkung", "annotation", "id"}


def guess_roles(columns: Sequence[Column], given: Mapping[str, Any]) -> dict[str, Any]:
    """The episode, observations and actions, beside the options that are `given`."""
    named = (c["name"] for c in columns if c["kind"] in ("numbers", "labels", "text"))
    episode = [name for name in named if _EPISODE.fullmatch(name_key(name))][:1]
    taken = {*episode, *(given.get("time") or ()), *(given.get("quality") or ())}
    usable = [column for column in columns if column["name"] not in taken and _is_usable(column)]
    free = [column for column in usable if column["name"] not in given.get("observations", ())]
    kinds = [[column for column in free if _action_kind(column) == k] for k in range(len(_ACTIONS))]
    surest = next(filter(None, kinds), [])
    # Actions are all continuous or all discrete.
    surest = [column for column in surest if column["kind"] != "labels"] or surest
    actions = given.get("actions") or [column["name"] for column in surest]
    # A controller's own output would give the action away.
    hidden = {
        *actions,
        *(column["name"] for column in kinds[-1] if "control" in words_of(column["name"])),
    }
    others = [column["name"] for column in usable if column["name"] not in hidden]
    return {
        "episode": next(iter(episode), None),
        "observations": given.get("observations") or others,
        "actions": actions,
    }


def _is_usable(column: Column) -> bool:
    name = column["name"]
    if column["kind"] not in ("numbers", "labels", "lists", "outage") or usual_role(name):
        return False
    if column["kind"] != "numbers" and (is_time_name(name) or _REMARKS & set(words_of(name))):
        return False
    if len(column.get("labels", "..")) == 1 and _action_kind(column) is None:
        return False  # the name of the site or the unit
    codes = column["kind"] == "labels" or column.get("max") in (0, 1, 192)
    return not (codes and is_quality_name(name) and "status" not in words_of(name))


def _action_kind(column: Column) -> int | None:
    name, labels = column["name"], column.get("labels", ())
    words = set(words_of(re.sub("(?i)a/m", "am", name)))
    if words & (_MEASURED | _STATES | _REMARKS) or is_set_point_name(name) or is_quality_name(name):
        return None
    if is_time_name(name) or any(map(_MODES.match, labels)):
        return None
    if _ACTION_NAME.fullmatch(name_key(name)):
        return 0
    return next((kind for kind, usual in enumerate(_ACTIONS) if words & usual), None)
