"""The options that `inspect` suggests for tables. They are tried before they are shown."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from offbeat.base.errors import InputError
from offbeat.base.settings import flag
from offbeat.data.formats.detect import TABLES, with_named_arrays
from offbeat.data.load import find_inputs, load, name_of
from offbeat.data.options import COLUMN_OPTIONS, DataOptions, NeedsOptionsError
from offbeat.data.read_errors import reading
from offbeat.data.tables.guessing import guess_roles
from offbeat.data.tables.preview import Preview, preview
from offbeat.data.tables.resampling import BriefTagWarning

_MOST_TRIES, _LARGEST_TRIED = 8, 500 << 20  # bytes
_SENTINELS = "missing_values"  # the one option that is added to


class Suggestion(NamedTuple):
    preview: Preview
    options: dict[str, Any]
    unknown: list[str]  # the roles that the names do not show
    guessed: list[str]  # flags whose values the table does not settle
    problem: str | None  # why the options still fail


def suggest(source: Sequence[str], options: DataOptions) -> Suggestion:
    inputs = find_inputs(source, bool(options.changed(*COLUMN_OPTIONS)), [])[0]
    tables = [one for one in with_named_arrays(inputs) if one.kind in TABLES]
    with reading(name_of(source)):
        found = preview(tables, options)
    chosen = found.layout | options.changes()
    chosen = (
        found.layout
        | guess_roles([c for c in found.columns if c["name"] not in found.clocks], chosen)
        | options.changes()
    )
    chosen = {name: value for name, value in chosen.items() if value or value == 0}
    if unknown := [role for role in ("observations", "actions") if role not in chosen]:
        chosen = {n: v for n, v in chosen.items() if n != "observations" or options.observations}
        return Suggestion(found, chosen, unknown, [], None)
    used = {*chosen["observations"], *chosen["actions"]}
    if any(column.get("missing") for column in found.columns if column["name"] in used):
        chosen.setdefault("missing", "split")
    large = sum(table.source.stat().st_size for table in tables) > _LARGEST_TRIED
    problem = None if large else _mend(source, chosen, options.changes())
    chosen = {name: value for name, value in chosen.items() if value is not None}
    guessed = [
        flag(n)
        for n in ("time_zone", "date_order", "period")
        if n in chosen and not options.changed(n)
    ]
    return Suggestion(found, chosen, [], guessed, problem)


def _mend(source: Sequence[str], chosen: dict[str, Any], given: dict[str, Any]) -> str | None:
    """Add what each error asks for, until the data loads. Returns any error that is left."""
    problem = None
    for _ in range(_MOST_TRIES):
        try:
            notes = load(source, DataOptions.pick(chosen), None).origin.notes
            brief = [note.tag for note in notes if isinstance(note, BriefTagWarning)]
            others = [name for name in chosen["observations"] if name not in brief]
            if "observations" in given or others in ([], chosen["observations"]):
                return None
            chosen["observations"] = others
        except InputError as error:
            problem = str(error)
            if not (changes := _changes(error, chosen, given)):
                break
            chosen |= changes
    return problem


def _changes(error: InputError, chosen: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    asked = dict(error.options) if isinstance(error, NeedsOptionsError) else {}
    asked = {
        name: value for name, value in asked.items() if name not in given.keys() - {_SENTINELS}
    }
    if _SENTINELS in asked:
        asked[_SENTINELS] = list(dict.fromkeys([*chosen.get(_SENTINELS, ()), *asked[_SENTINELS]]))
    return {name: value for name, value in asked.items() if value != chosen.get(name)}
