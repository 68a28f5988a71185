"""How much the logged actions vary where the observations are alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from offbeat.data.episodes import Episodes

if TYPE_CHECKING:
    from jaxtyping import Float

_FEWEST, _FITTED, _TESTED, _FEATURES, _WIDEST = 100, 3000, 600, 128, 256
_MOST_ACTIONS = 64  # for the guess that takes them one by one
# The worst guesses are left out, so that a few manual moves do not hide a fixed rule.
_KEPT = 0.97


def unexplained_variance(data: Episodes) -> Float[np.ndarray, "action"] | None:
    """The share of each action's variance that the observations do not predict.

    It is measured on other stretches of the logs than it is fitted on, since an action that is
    held for a while is easy to guess from the rows beside it. None if there are too few steps.
    """
    if data.num_steps < _FEWEST:
        return None
    rng = np.random.default_rng(0)
    rows = rng.integers(data.num_steps, size=8 * _FITTED)
    rows = rng.permutation(np.unique(rows))
    apart = rows * 6 // data.num_steps % 3 == 1
    fitted, tested = rows[~apart][:_FITTED], rows[apart][:_TESTED]
    with np.errstate(all="ignore"):
        known, asked = (data.observations[r, :_WIDEST].astype(float) for r in (fitted, tested))
        given, wanted = (data.actions[r].astype(float) for r in (fitted, tested))
        center, spread = known.mean(axis=0), known.std(axis=0)
        known, asked = ((x - center) / np.where(spread > 0, spread, 1) for x in (known, asked))
        variance = np.concatenate([given, wanted]).var(axis=0)
        if not (
            np.isfinite(spread).all() and np.isfinite(variance).all() and np.abs(asked).max() < 1e9
        ):
            return None
        known, asked = (np.column_stack([x, np.ones(len(x))]) for x in (known, asked))
        guesses = [_curved(known, given, asked, rng)]
        guesses += [_saturating(known, given, asked)] if given.shape[1] <= _MOST_ACTIONS else []
        guesses += [*(_snapped(guess, given) for guess in guesses), given[_nearest(known, asked)]]
        errors = np.sort(np.square(np.array(guesses) - wanted), axis=1)[
            :, : int(_KEPT * len(wanted))
        ]
        return np.where(variance > 0, errors.mean(axis=1).min(axis=0) / variance, 0)


def _snapped(guess: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Each guess moved to the nearest logged value, which suits actions that take only a few."""
    columns = []
    for guessed, logged in zip(guess.T, given.T, strict=True):
        values = np.unique(logged)
        columns.append(values[np.searchsorted((values[1:] + values[:-1]) / 2, guessed)])
    return np.column_stack(columns)


def _nearest(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """It follows a rule of any shape, where the logs are dense."""
    return (np.square(known).sum(axis=1) - 2 * asked @ known.T).argmin(axis=1)


def _saturating(known: np.ndarray, given: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Guesses of a linear rule that is clipped to its bounds. A thermostat's is its steep limit."""
    columns = []
    for logged in given.T:
        low, high, used = logged.min(), logged.max(), np.ones(len(logged), bool)
        for _ in range(6 if np.isin(logged, (low, high)).mean() > 0.02 else 1):
            weights = _ridge(known[used], logged[used])
            fitted = known @ weights
            # A row on a bound says nothing more once the rule puts it beyond that bound.
            used = ~(((logged == high) & (fitted > high)) | ((logged == low) & (fitted < low)))
            used |= used.sum() < known.shape[1]
        columns.append(np.clip(asked @ weights, low, high))
    return np.column_stack(columns)


def _curved(
    known: np.ndarray, given: np.ndarray, asked: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Guesses of a regression on random ReLU features."""
    directions = rng.standard_normal((known.shape[1], _FEATURES)) / np.sqrt(known.shape[1])
    directions[-1] = rng.standard_normal(_FEATURES)
    known, asked = (np.hstack([x, np.maximum(x @ directions, 0)]) for x in (known, asked))
    return np.clip(asked @ _ridge(known, given), given.min(axis=0), given.max(axis=0))


def _ridge(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.linalg.solve(inputs.T @ inputs + 1e-5 * np.eye(inputs.shape[1]), inputs.T @ outputs)
