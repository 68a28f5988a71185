"""What drives what in a log: its exogenous columns, its set points, and how far back to look."""

from __future__ import annotations

import fnmatch
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, listing, suggest
from offbeat.base.names import name_key
from offbeat.base.settings import is_none
from offbeat.base.shapes import Float
from offbeat.data.episodes import Episodes
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.regression import (
    prediction_errors,
    regressors,
    residuals,
    t_statistic,
    with_random_features,
)
from offbeat.dynamics.trajectories import Scaler, Trajectories, sample

LAGS = 0, 1, 2, 5, 10, 15, 20, 30, 45, 60
HORIZONS = 1, 2, 3, 5, 10, 20, 40, 80
MOST_COLUMNS, MOST_REGRESSORS, SAMPLE = 300, 300, 20_000
ROWS_A_REGRESSOR = 10
# A column responds if an action moves it by this many standard errors, or if the readings and
# actions explain this share of what its own past does not.
_RESPONDS, _EXPLAINED = 6, 0.15
_CONCLUSIVE = 15  # unless some column responds this clearly, a missing response proves nothing
_STEPWISE, _JUMP = 0.1, 0.2  # a share of the steps, and a mean change in standard deviations
_DRIVES = 0.1  # the share of a reading's error that a set point must explain to be an input
# A shorter history is preferred while its error is within this share of the best, or within the
# second share of the variance, which no noise-free log should be chased below.
_AS_GOOD, _NEGLIGIBLE = 0.01, 2e-3


@dataclass(frozen=True)
class Structure:
    """Columns are numbered as in a row of `Trajectories`."""

    width: int
    readings: tuple[int, ...]  # the observations that the model predicts
    exogenous: tuple[int, ...]  # those that are replayed from the log
    set_points: tuple[tuple[int, int], ...]  # each with the reading that follows it
    inputs: tuple[int, ...]  # the columns that the prediction is made from
    lags: int
    angles: tuple[tuple[int, int], ...]  # pairs of readings that are a cosine and a sine

    def shared_scaler(self, scaler: Scaler) -> Scaler:
        """With each set point in its reading's units, so that their difference is the error."""
        source = np.arange(self.width)
        for set_point, reading in self.set_points:
            source[set_point] = reading
        return Scaler(scaler.mean[source], scaler.scale[source])

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Structure:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        return cls(**{name: frozen(value) for name, value in values.items()})

    def errors(self, lags: int) -> Float[np.ndarray, "window loops"]:
        """It turns a window in `shared_scaler`'s units into each set point less its reading."""
        matrix = np.zeros(((lags + 1) * self.width, len(self.set_points)))
        for loop, (set_point, reading) in enumerate(self.set_points):
            matrix[[set_point, reading], loop] = 1, -1
        return matrix


def can_diagnose(data: Episodes) -> bool:
    narrow = data.observations.shape[1] + data.actions.shape[1] <= MOST_COLUMNS
    # Squares of larger values would overflow.
    sane = (
        max(max(-float(x.min()), float(x.max())) for x in (data.observations, data.actions)) < 1e100
    )
    return bool(narrow and sane and (data.successors >= 0).any())


def find_structure(
    logs: Trajectories, exogenous: Sequence[str] | None = None, lags: int | None = None
) -> Structure:
    """`exogenous` and `lags` overrule what the logs show."""
    if logs.width > MOST_COLUMNS:
        raise InputError(
            f"a plant model takes at most {MOST_COLUMNS} observations and actions, and the data "
            f"has {logs.width:,}. Name fewer with --observations."
        )
    if not logs.known.any():
        raise InputError(
            "the data has no transitions: no step has a known next observation. Log next "
            "observations or longer episodes."
        )
    observations = range(logs.observation_size)
    if exogenous is None:
        readings = _responding(logs)
    else:
        readings = sorted(set(observations) - _named(logs, exogenous))
        if not readings:
            raise InputError("--exogenous names every observation, so none is left to predict.")
    outside = [column for column in observations if column not in readings]
    pairs = _set_points(logs, readings, outside)
    inputs = [c for c in range(logs.width) if logs.varies[c] and c not in dict(pairs)]
    lags = _lags(logs, readings, inputs) if lags is None else lags
    if lags >= (logs.last - logs.first).max():
        raise InputError(
            f"--history {lags} is as long as the longest unbroken stretch of the logs. Lower it."
        )
    inputs += [c for c, _ in pairs if logs.varies[c] and _drives(logs, readings, inputs, c, lags)]
    return Structure(
        logs.width,
        tuple(readings),
        tuple(outside),
        tuple(pairs),
        tuple(sorted(set(inputs))),
        lags,
        _angles(logs, readings),
    )


def longest_history(logs: Trajectories, columns: int, most: int = LAGS[-1]) -> int:
    """The most lags that leave two thirds of the transitions, and enough of those for a fit."""
    total, columns = logs.known.sum(), max(columns, 1)
    room = min(MOST_REGRESSORS, total // ROWS_A_REGRESSOR) // columns - 1
    return max(
        lags
        for lags in LAGS
        if not lags or (lags <= min(room, most) and 3 * logs.with_history(lags).sum() >= 2 * total)
    )


def _named(logs: Trajectories, words: Sequence[str]) -> set[int]:
    names, found = logs.names[: logs.observation_size], set()
    for word in words:
        keys = [name_key(name) for name in names]
        exact = [i for i, key in enumerate(keys) if name_key(word) in (key, key.partition("[")[0])]
        matches = exact or [
            i for i, key in enumerate(keys) if fnmatch.fnmatchcase(key, name_key(word))
        ]
        if not matches and not is_none(word):
            raise InputError(
                f"--exogenous {word!r} is not among the observations, which are "
                f"{listing(map(repr, names), 30)}.{suggest(word, names) or ' Name one of those.'}"
            )
        found.update(matches)
    return found


def _responding(logs: Trajectories) -> list[int]:
    """The observations that the actions move, directly or through others."""
    varying = np.flatnonzero(logs.varies)
    columns = varying[varying < logs.observation_size]
    lags = longest_history(logs, len(varying), 10)
    rows = sample(logs.with_history(lags), SAMPLE, (lags + 1) * logs.width)
    windows = logs.windows(rows, lags).reshape(len(rows), lags + 1, logs.width)
    changes = np.stack([logs.changes(rows, ahead)[:, columns] for ahead in HORIZONS], axis=-1)
    # A set point is held, and then jumps. A coarsely rounded reading is held too, but creeps.
    moved = changes[:, :, 0] != 0
    jump = np.abs(changes[:, :, 0]).sum(axis=0) / np.maximum(moved.sum(axis=0), 1)
    stepwise = (moved.mean(axis=0) < _STEPWISE) & ((jump > _JUMP) | (jump == 0))

    # An action's innovation is independent of the future of all that it does not cause.
    past = np.hstack(
        [windows[:, 1:, varying].reshape(len(rows), -1), windows[:, 0, columns[~stepwise]]]
    )
    actions, present = windows[:, 0, varying[len(columns) :]], windows[:, 0, columns]
    left = residuals(past, np.hstack([actions, present, changes.reshape(len(rows), -1)]))
    innovations, levels, futures = np.split(
        left, np.cumsum([actions.shape[1], len(columns)]), axis=1
    )
    futures = futures.reshape(changes.shape)
    responses = np.zeros(len(columns))
    for index in range(len(columns)):
        both = residuals(levels[:, [index]], np.hstack([innovations, futures[:, index]]))
        responses[index] = t_statistic(*np.split(both, [actions.shape[1]], axis=1))
    # In doubt it is a reading, since predicting an exogenous column does little harm.
    doubtful = responses.max(initial=0) < _CONCLUSIVE
    responds = (responses > _RESPONDS) | (~stepwise & doubtful)

    # That test misses an alarm, wear, and an effect whose sign depends on the state.
    readings, rest = columns[responds].tolist(), columns[~responds].tolist()
    set_points = dict(_set_points(logs, readings, rest)) if readings else {}
    causes = [*readings, *varying[len(columns) :]]
    for index in np.flatnonzero(~responds & (jump > 0) & ~np.isin(columns, [*set_points])).tolist():
        others = [c for c in columns[~responds & ~stepwise] if c != columns[index]]
        share = _explained(windows, changes[:, index], columns[index], others, causes)
        responds[index] = share > _EXPLAINED
    return columns[responds].tolist() or columns.tolist() or list(range(logs.observation_size))


def _explained(
    windows: Float[np.ndarray, "rows lags columns"],
    changes: Float[np.ndarray, "rows horizons"],
    column: int,
    others: list[int],
    causes: list[int],
) -> float:
    """A nonlinear Granger test: what `causes` add to a column's own past and to `others`."""
    known = with_random_features(np.hstack([windows[:, :, column], windows[:, 0, others]]), 30)
    moves = windows[:, 0, causes] - windows[:, min(1, windows.shape[1] - 1), causes]
    curved = with_random_features(windows[:, 0, [column, *causes]])
    inputs = np.hstack([known, curved, moves, np.abs(moves), np.square(moves)])
    # Further ahead, the plant's memory would tell the time of day, and so a tariff.
    near = np.array(HORIZONS) <= 10
    alone, helped = prediction_errors(inputs, changes[:, near], [known.shape[1], inputs.shape[1]])
    chance = (np.array(HORIZONS)[near] - 1) * inputs.shape[1] / len(inputs)  # the targets overlap
    return float((1 - (helped + 1e-9) / (alone + 1e-9) - chance).max())


def _set_points(
    logs: Trajectories, readings: list[int], outside: list[int]
) -> list[tuple[int, int]]:
    """The exogenous columns that the reward compares with a reading, or that a reading follows."""
    formula, rows = RewardFormula.of(logs), sample(logs.known, 2000)
    table, pairs = logs.table[rows], []

    for column in (c for c in outside if not logs.discrete[c]):
        own = table[:, column]
        gaps = np.sqrt(np.square(table[:, readings] - own[:, None]).mean(axis=0))
        nearest = [readings[i] for i in np.argsort(gaps)[:8]]
        if formula and formula.depends_on(logs, [column]):
            compared = (r for r in nearest if not formula.depends_on(logs, [r, column]))
            if (reading := next(compared, None)) is not None:
                pairs.append((column, reading))
                continue
        if logs.varies[column] and gaps.min() < 0.9 * own.std():
            pairs.append((column, nearest[0]))
    return pairs


def _angles(logs: Trajectories, readings: list[int]) -> tuple[tuple[int, int], ...]:
    squares = np.square(logs.table[sample(logs.known, 200)])
    turning = [column for column in readings if logs.varies[column] and not logs.discrete[column]]
    pairs = itertools.combinations([c for c in turning if squares[:, c].max() < 1.001], 2)
    return tuple((a, b) for a, b in pairs if np.abs(squares[:, a] + squares[:, b] - 1).max() < 1e-3)


def _lags(logs: Trajectories, readings: list[int], inputs: list[int]) -> int:
    """The shortest history that predicts every reading about as well as any does."""
    longest = longest_history(logs, len(inputs))
    rows = sample(logs.with_history(longest), SAMPLE, (longest + 1) * logs.width)
    table = logs.windows(rows, longest) @ regressors(logs.width, longest, inputs)
    # Without curved terms, history would stand in for a nonlinearity.
    present = with_random_features(table[:, : len(inputs)])
    choices = [lags for lags in LAGS if lags <= longest]
    sizes = [present.shape[1] + lags * len(inputs) for lags in choices]
    changes = logs.changes(rows)[:, readings]
    errors = prediction_errors(np.hstack([present, table[:, len(inputs) :]]), changes, sizes)
    enough = (1 + _AS_GOOD) * errors.min(axis=0) + _NEGLIGIBLE * changes.var(axis=0)
    return choices[int((errors <= enough).argmax(axis=0).max())]


def _drives(
    logs: Trajectories, readings: list[int], inputs: list[int], column: int, lags: int
) -> bool:
    """Whether a set point also acts on the plant directly, as an inner loop's does."""
    rows = sample(logs.with_history(lags), SAMPLE, (lags + 1) * logs.width)
    windows = logs.windows(rows, lags)
    known = windows @ regressors(logs.width, lags, inputs)
    known = np.hstack([with_random_features(known[:, : len(inputs)]), known[:, len(inputs) :]])
    table = np.hstack([known, windows @ regressors(logs.width, lags, [column])])
    changes = logs.changes(rows)[:, readings]
    without, with_it = prediction_errors(table, changes, [known.shape[1], table.shape[1]])
    return bool((with_it < (1 - _DRIVES) * without - _NEGLIGIBLE * changes.var(axis=0)).any())
