"""Which column is what: by the user's names and patterns, or else by convention."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from offbeat.base.errors import InputError, listing, suggest
from offbeat.base.files import in_number_order
from offbeat.base.names import name_key
from offbeat.base.settings import flag
from offbeat.data.options import DataOptions, UnknownRolesError
from offbeat.data.tables.expression import Expression

_SUFFIX = r"([ _.\[/-]*[0-9]+\]?|[_./](?!.*(next|prob|logp|dist_|mask|space)).+)?"
# For observations and actions, the first spelling that the table has gives them all.
_VECTOR_NAMES = {
    "observations": [re.compile(stem + _SUFFIX) for stem in ("obs", "observations?", "states?")],
    "actions": [re.compile(stem + _SUFFIX) for stem in ("actions?", "acts?")],
}
_SCALAR_NAMES = {
    "reward": ("reward", "rewards", "rew", "rews"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index", "eps_id", "trajectory_id"),
    "terminated": (
        *("terminated", "terminateds", "terminal", "terminals", "termination", "terminations"),
        *("done", "dones"),
    ),
    "truncated": ("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
}


@dataclass(frozen=True)
class Roles:
    """Columns by their names in the first file."""

    observations: list[str]
    actions: list[str]
    episode: str | None
    terminated: str | None
    truncated: str | None
    time: list[str]
    reward: Expression | None = None
    # For each observation, the column of its next value; or for none of them.
    next: dict[str, str] = field(default_factory=dict)
    categorical: Sequence[str] = ()
    notes: Sequence[str] = ()
    labelled: Sequence[str] = ()  # those known to hold labels, whatever their cells look like

    @property
    def values(self) -> list[str]:
        """The columns that every step needs a value in."""
        inputs = self.reward.columns if self.reward else []
        return list(dict.fromkeys([*self.observations, *self.actions, *inputs]))

    @property
    def flags(self) -> list[str]:
        return [name for name in (self.terminated, self.truncated) if name]


def quoted(columns: Sequence[str]) -> str:
    """A table's column names, for a message."""
    return listing(map(repr, filter(None, columns)), 30)


def _pattern(word: str) -> re.Pattern[str]:
    """Only * and ? are special, since units come in brackets."""
    first, *rest = (re.escape(part).replace(r"\?", ".") for part in name_key(word).split("*"))
    # Atomic groups, so that many stars cannot make it slow.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""))


def _convention(name: str) -> str:
    return re.sub(r"[ -]", "_", name_key(name))


def has_role(name: str, options: DataOptions) -> bool:
    """Whether a cell with this text would name a column that has a role."""
    given = [*(options.observations or ()), *(options.actions or ()), *(options.time or ())]
    patterns = itertools.chain(map(_pattern, given), *_VECTOR_NAMES.values())
    return any(p.fullmatch(name_key(name)) for p in patterns) or usual_role(name) is not None


def usual_role(name: str) -> str | None:
    """The role that a single column has by its name alone."""
    return next((role for role, names in _SCALAR_NAMES.items() if _convention(name) in names), None)


def refuse_late(names: Iterable[str], first: Iterable[str], options: DataOptions) -> None:
    """Roles are settled by the `first` columns, so a flag that only comes later would be lost."""
    settled = {None, *map(usual_role, first), *options.changed(*_SCALAR_NAMES)}
    if late := [name for name in names if usual_role(name) not in settled]:
        raise InputError(
            f"it has {late[0]!r}, which the first rows that were read lack, so it would be passed "
            "over. Give the first row that column too, or rename it."
        )


def index_of(name: str, columns: Sequence[str]) -> int | None:
    """The one column with this name. Its case counts only where two differ in nothing else."""
    key = name_key(name)
    found = [i for i, column in enumerate(columns) if column == name.strip()]
    found = found or [i for i, column in enumerate(columns) if name_key(column) == key]
    if len(found) > 1 and key:
        raise InputError(
            f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}. Rename one."
        )
    return found[0] if found and key else None


def named_columns(
    option: str, words: Sequence[str] | None, columns: list[str], taken: Sequence[str] = ()
) -> list[str]:
    """A pattern gives its columns in the table's order, without those that are `taken`."""
    chosen: list[str] = []
    for word in words or ():
        if (index := index_of(word, columns)) is not None:
            found = [columns[index]]
        else:
            pattern = _pattern(word)
            found = [c for c in columns if c and pattern.fullmatch(name_key(c)) and c not in taken]
        if not found and len(parts := [part for part in word.split(",") if part.strip()]) > 1:
            found = named_columns(option, parts, columns, taken)
        if not found:
            raise InputError(
                f"{flag(option)} {word!r} names no column.{suggest(word, map(str, columns))} "
                f"The columns are {quoted(columns)}."
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def usual_columns(role: str, columns: Sequence[str]) -> list[str]:
    """The observations or the actions, by their names alone."""
    spellings = ([c for c in columns if p.fullmatch(name_key(c))] for p in _VECTOR_NAMES[role])
    found = next(filter(None, spellings), [])
    numbered = all(re.search(r"[0-9]\]?$", name) for name in found)
    return sorted(found, key=lambda c: in_number_order(name_key(c))) if numbered else found


def find_roles(columns: list[str], options: DataOptions) -> Roles:
    usual, one = {}, {}
    for role, names in _SCALAR_NAMES.items():
        word = getattr(options, role)
        if word is None:
            found = [c for name in names for c in columns if _convention(c) == name][:1]
            usual[role] = found
        else:
            found = [] if role == "reward" else named_columns(role, [word], columns)
        if len(found) > 1:
            raise InputError(f"{flag(role)} {word!r} names {listing(found)}. Name one of them.")
        one[role] = found[0] if found else None
    time = named_columns("time", options.time, columns)

    many, taken = {}, [*time, *filter(None, one.values())]
    for role in "actions", "observations":
        many[role] = named_columns(role, getattr(options, role), columns, taken)
        if not many[role]:
            usual[role] = many[role] = usual_columns(role, [c for c in columns if c not in taken])
        taken += many[role]
    if lacking := [role for role in ("observations", "actions") if not many[role]]:
        raise UnknownRolesError(
            f"nothing says which columns are the {' and the '.join(lacking)}. Give "
            f"{' and '.join(f'{flag(role)} COLUMN...' for role in lacking)}; offbeat inspect "
            f"suggests them. The columns are {quoted(columns)}."
        )
    observations, actions = many["observations"], many["actions"]
    if both := [name for name in actions if name in observations]:
        raise InputError(
            f"{both[0]!r} is both an observation and an action, so the policy would be shown its "
            "own answer. To show it the actions before, give --history 1."
        )
    for role in "episode", "terminated", "truncated":
        if one[role] in (*observations, *actions) and usual.get(role):
            one[role], usual[role] = None, []  # the user has given it another use

    formula = one["reward"] if options.reward is None else options.reward
    reward = None if formula is None else Expression(formula, columns)
    following = _next_columns(observations, [c for c in columns if c not in taken])
    categorical = named_columns("categorical", options.categorical, columns)
    used = {*taken, *following.values(), *(reward.columns if reward else ())}
    if idle := [name for name in categorical if name not in used]:
        raise InputError(f"--categorical {idle[0]!r} is no observation or action. Leave it out.")

    notes = []
    usual["next observations"] = list(following.values())
    # A table that follows the conventions throughout needs no word about them.
    if assumed := [f"{r}: {listing(c)}" for r, c in usual.items() if c and options.observations]:
        notes.append(f"Taken by their names, {'; '.join(assumed)}.")
    if unused := [column for column in columns if column and column not in used]:
        notes.append(f"Columns that are not used: {listing(unused)}.")
    singles = one["episode"], one["terminated"], one["truncated"]
    return Roles(observations, actions, *singles, time, reward, following, categorical, notes)


def _next_columns(observations: list[str], columns: list[str]) -> dict[str, str]:
    """The column of each observation's next value, if the table has one for all of them."""
    by_key = {_convention(column): column for column in columns}
    keys = [_convention(name) for name in observations]
    spellings = [(f"next_{k}", f"new_{k}", f"{k}_next", k.replace("_", "_next_", 1)) for k in keys]
    for spelled in zip(*spellings, strict=True):
        if all(name in by_key and name != key for name, key in zip(spelled, keys, strict=True)):
            return dict(zip(observations, map(by_key.__getitem__, spelled), strict=True))
    return {}
