"""Which column is what: by the user's names and patterns, or else by convention."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from offbeat.base.errors import InputError, listing
from offbeat.base.files import in_number_order
from offbeat.base.names import name_key
from offbeat.base.settings import flag
from offbeat.data.options import DataOptions, UnknownRolesError
from offbeat.data.raw_steps import DONE_NAMES
from offbeat.data.tables.expression import Expression
from offbeat.data.tables.names import index_of, named_columns, one_column, pattern_of, quoted

_SUFFIX = (
    r"([ _.\[/-]*[0-9]+\]?|[_./](?!.*(next|prob|logp|dist_|mask|space))(?!(?<=\.)images?\b).+)?"
)
# For observations and actions, the first spelling that the table has gives them all.
_VECTOR_NAMES = {
    "observations": [re.compile(stem + _SUFFIX) for stem in ("obs", "observations?", "states?")],
    "actions": [re.compile(stem + _SUFFIX) for stem in ("actions?", "acts?")],
}
# These flags are set at a truncation too.
DONE = *DONE_NAMES, "next.done", "is_last"
_SCALAR_NAMES = {
    "reward": ("reward", "rewards", "rew", "rews", "next.reward"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index", "eps_id", "trajectory_id"),
    "terminated": (
        *("terminated", "terminateds", "terminal", "terminals", "termination", "terminations"),
        *("is_terminal", "next.terminated", *DONE[:-1]),
    ),
    "truncated": (
        *("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
        *("next.truncated", "is_last"),
    ),
}
# What tells a faulty formula from a misspelt name.
_FORMULA = re.compile(r" [-+*/^<>=]+ |^[a-z0-9]+\(")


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
    formulas: Mapping[str, Expression] = field(default_factory=dict)  # of computed observations
    partial: bool = False  # a policy needs fewer columns than its options may speak of

    @property
    def observed(self) -> list[str]:
        """The columns that the observations are, or are computed from."""
        return _inputs(self.observations, self.formulas)

    @property
    def values(self) -> list[str]:
        """The columns that every step needs a value in."""
        inputs = self.reward.columns if self.reward else []
        return list(dict.fromkeys([*self.observed, *self.actions, *inputs]))

    @property
    def flags(self) -> list[str]:
        return [name for name in (self.terminated, self.truncated) if name]


def _convention(name: str) -> str:
    return re.sub(r"[ -]", "_", name_key(name))


# It takes the columns' names, the options, and those of them that are settled.
FindRoles = Callable[[list[str], DataOptions, Collection[str]], Roles]


def has_role(name: str, options: DataOptions) -> bool:
    """Whether a cell with this text would name a column that has a role."""
    key, (names, patterns) = name_key(name), _given(options.observations, options.actions)
    names_it = key in names or key in map(name_key, (*(options.time or ()), *(options.long or ())))
    return names_it or any(p.fullmatch(key) for p in patterns) or usual_role(name) is not None


@functools.lru_cache(maxsize=4)
def _given(*roles: tuple[str, ...] | None) -> tuple[set[str], list[re.Pattern[str]]]:
    words = [word for role in roles for word in role or ()]
    patterns = [pattern_of(word) for word in words if "*" in word or "?" in word]
    return set(map(name_key, words)), [*patterns, *itertools.chain(*_VECTOR_NAMES.values())]


def usual_role(name: str) -> str | None:
    """The role that a single column has by its name alone."""
    key = _convention(name)
    return next((role for role, names in _SCALAR_NAMES.items() if key in names), None)


def refuse_late(names: Iterable[str], first: Iterable[str], options: DataOptions) -> None:
    """Roles are settled by the `first` columns, so a flag that only comes later would be lost."""
    settled = {None, *map(usual_role, first), *options.changed(*_SCALAR_NAMES)}
    if late := [name for name in names if usual_role(name) not in settled]:
        raise InputError(
            f"it has {late[0]!r}, which the first rows that were read lack, so it would be passed "
            "over. Give the first row that column too, or rename it."
        )


def usual_columns(role: str, columns: Sequence[str]) -> list[str]:
    """The observations or the actions, by their names alone."""
    spellings = ([c for c in columns if p.fullmatch(name_key(c))] for p in _VECTOR_NAMES[role])
    found = next(filter(None, spellings), [])
    numbered = all(re.search(r"[0-9]\]?$", name) for name in found)
    return sorted(found, key=lambda c: in_number_order(name_key(c))) if numbered else found


def find_roles(columns: list[str], options: DataOptions, settled: Collection[str] = ()) -> Roles:
    """The options that are `settled` name no column among these, as a long table's time."""
    usual, one = {}, dict[str, str | None]()
    by_name = {_convention(column): column for column in reversed(columns)}
    for role, names in _SCALAR_NAMES.items():
        word = getattr(options, role)
        if word is None and role not in settled:
            usual[role] = [by_name[name] for name in names if name in by_name][:1]
            one[role] = next(iter(usual[role]), None)
        else:
            one[role] = None if role in ("reward", *settled) else one_column(role, word, columns)
    if usual.get("terminated") and not one["truncated"]:
        # Beside a flag of terminations, `done` marks every end.
        others = (by_name.get(name) for name in DONE)
        usual["truncated"] = [name for name in others if name and name != one["terminated"]][:1]
        one["truncated"] = next(iter(usual["truncated"]), None)
    time = [] if "time" in settled else named_columns("time", options.time, columns)

    taken = {*time, *filter(None, one.values())}
    actions = named_columns("actions", options.actions, columns, taken)
    if not actions:
        actions = usual["actions"] = usual_columns("actions", _without(columns, taken))
    taken.update(actions)
    observations, formulas = find_observations(options.observations or (), columns, taken)
    if not observations:
        observations = usual_columns("observations", _without(columns, taken))
        usual["observations"] = observations
    if lacking := ["observations"] * (not observations) + ["actions"] * (not actions):
        raise UnknownRolesError(
            f"nothing says which columns are the {' and the '.join(lacking)}. Give "
            f"{' and '.join(f'{flag(role)} COLUMN...' for role in lacking)}; offbeat inspect "
            f"suggests them. The columns are {quoted(columns)}."
        )
    observed = _inputs(observations, formulas)
    taken.update(observed)
    if both := sorted(set(actions) & set(observed)):
        raise InputError(
            f"{both[0]!r} is both an observation and an action, so the policy would be shown its "
            "own answer. To show it the actions before, give --history 1."
        )
    for role in "episode", "terminated", "truncated":
        if one[role] in (*observed, *actions) and usual.get(role):
            one[role], usual[role] = None, []  # the user has given it another use

    formula = one["reward"] if options.reward is None else options.reward
    reward = None if formula is None else Expression(formula, columns)
    # A logged next value is one row ahead, however long a step is.
    following = {} if options.period else _next_columns(observed, _without(columns, taken))
    categorical = named_columns("categorical", options.categorical, columns)
    used = {*taken, *following.values(), *(reward.columns if reward else ())}
    if idle := [name for name in categorical if name not in used]:
        raise InputError(f"--categorical {idle[0]!r} is no observation or action. Leave it out.")

    notes = []
    usual["next observations"] = list(following.values())
    # A table that follows the conventions throughout needs no word about them.
    if assumed := [f"{r}: {listing(c)}" for r, c in usual.items() if c and options.observations]:
        notes.append(f"Taken by their names, {'; '.join(assumed)}.")
    if formulas:
        notes.append(f"Computed as formulas: {listing(map(repr, formulas))}.")
    singles = one["episode"], one["terminated"], one["truncated"]
    return Roles(
        observations, actions, *singles, time, reward, following, categorical, notes, (), formulas
    )


def find_observations(
    words: Sequence[str], columns: Sequence[str], taken: Collection[str] = ()
) -> tuple[list[str], dict[str, Expression]]:
    """Their names, and the formulas of those that are no column."""
    names, formulas = [], {}
    for word in words:
        index_of(word, columns)  # which refuses a name that two columns have
        try:
            names += named_columns("observations", [word], columns, taken)
        except InputError as no_column:
            names.append(name := " ".join(word.split()))
            try:
                formula = formulas[name] = Expression(name, columns, "--observations")
            except InputError as no_formula:
                raise (no_formula if _FORMULA.search(word) else no_column) from None
            if not formula.columns:
                raise
            if formula.looks_ahead or formula.looks_back:
                raise InputError(
                    f"--observations {word!r}: an observation is computed from its own row, so it "
                    "cannot have next or prev. To show the policy earlier rows, give --history."
                ) from None
    return list(dict.fromkeys(names)), formulas


def _inputs(observations: Sequence[str], formulas: Mapping[str, Expression]) -> list[str]:
    columns = (formulas[name].columns if name in formulas else [name] for name in observations)
    return list(dict.fromkeys(itertools.chain.from_iterable(columns)))


def _without(columns: Sequence[str], taken: Collection[str]) -> list[str]:
    return [column for column in columns if column not in taken]


def _next_columns(observations: list[str], columns: list[str]) -> dict[str, str]:
    """The column of each observation's next value, if the table has one for all of them."""
    by_key = {_convention(column): column for column in columns}
    keys = [_convention(name) for name in observations]
    spellings = [(f"next_{k}", f"new_{k}", f"{k}_next", k.replace("_", "_next_", 1)) for k in keys]
    for spelled in zip(*spellings, strict=True):
        if all(name in by_key and name != key for name, key in zip(spelled, keys, strict=True)):
            return dict(zip(observations, map(by_key.__getitem__, spelled), strict=True))
    return {}
