"""Finding resets that nothing marks: steps that the plant's usual motion cannot explain."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.data.episodes import Episodes
from offbeat.spaces.kinds import column_choices

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_SAMPLE, _FEWEST, _WIDEST, _MOST_PRODUCTS = 5000, 30, 64, 120
# A column jumps if it misses its forecast by this many times what nine steps in ten stay within,
# and by the least share of its standard deviation. One column must miss by the larger share.
_SURPRISE, _LEAST, _SIZE = 12.0, 0.02, 0.5
# A reset moves many columns at once. A collision, or an angle that wraps, moves a few.
_SHARE = 0.5


def find_reset_rows(data: Episodes) -> Int[np.ndarray, "resets"]:
    """The steps inside episodes after which the observations jump."""
    inside = data.successors == np.arange(1, data.num_steps + 1)
    inside[data.last_rows()] = False
    rows = np.flatnonzero(inside)
    if len(rows) < _FEWEST:
        return rows[:0]
    sample = rows if len(rows) <= _SAMPLE else np.random.default_rng(0).choice(rows, _SAMPLE)
    # Set points and modes hold still and then leap, as they should.
    moves = (data.observations[sample + 1] != data.observations[sample]).mean(axis=0) > 0.1
    continuous = np.array([not choices for choices in column_choices(data.observation_space)])
    columns = np.flatnonzero(moves & continuous)[:_WIDEST]
    if not len(columns):
        return rows[:0]

    def steps(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        now = data.observations[some][:, columns].astype(float, copy=False)
        changes = data.observations[some + 1][:, columns] - now
        return np.hstack([now, data.actions[some, :_WIDEST]]), changes

    with np.errstate(all="ignore"):
        inputs, changes = steps(sample)
        if not (np.isfinite(inputs.std(axis=0)).all() and np.isfinite(changes.std(axis=0)).all()):
            return rows[:0]
        spread, misses = inputs[:, : len(columns)].std(axis=0), _fit(inputs, changes)
        # The smallest change that is ever seen is the sensor's resolution.
        resolution = np.where(changes != 0, np.abs(changes), np.inf).min(axis=0)
        usual = np.maximum(np.quantile(misses(inputs, changes), 0.9, axis=0), resolution)
        limit = np.maximum(_SURPRISE * usual, _LEAST * spread)
        large = np.full(data.observation_space.size, np.inf)
        large[columns] = np.maximum(limit, _SIZE * spread)
        found = [rows[:0]]
        for some in chunks(data.num_steps - 1, len(large)):
            moved = np.abs(np.diff(data.observations[some.start : some.stop + 1], axis=0))
            suspects = some.start + np.flatnonzero((moved > large).any(axis=1) & inside[some])
            if len(suspects):
                inputs, changes = steps(suspects)
                errors = misses(inputs, changes)
                # Fast motion that is only roughly foreseen is no jump.
                unforeseen = errors > np.maximum(large[columns], 0.7 * np.abs(changes))
                wide = (errors > limit).sum(axis=1) >= _SHARE * len(columns)
                found.append(suspects[wide & unforeseen.any(axis=1)])
    return np.concatenate(found)


def _fit(
    inputs: Float[np.ndarray, "rows inputs"], changes: Float[np.ndarray, "rows columns"]
) -> Callable[[np.ndarray, np.ndarray], Float[np.ndarray, "rows columns"]]:
    """A function that gives how far steps miss the nearer of a linear and a quadratic forecast."""
    center, spread = inputs.mean(axis=0), inputs.std(axis=0)
    pairs = np.triu_indices(len(center))
    curved = len(pairs[0]) <= min(_MOST_PRODUCTS, len(inputs) / 10)

    def features(inputs: np.ndarray) -> list[np.ndarray]:
        x = (inputs - center) / np.where(spread > 0, spread, 1)
        linear = np.column_stack([x, np.ones(len(x))])
        return [linear, *([np.hstack([linear, x[:, pairs[0]] * x[:, pairs[1]]])] if curved else [])]

    models = [_trimmed_regression(x, changes) for x in features(inputs)]

    def misses(inputs: np.ndarray, changes: np.ndarray) -> np.ndarray:
        forecasts = (x @ weights for x, weights in zip(features(inputs), models, strict=True))
        return np.min([np.abs(changes - forecast) for forecast in forecasts], axis=0)

    return misses


def _trimmed_regression(
    x: Float[np.ndarray, "rows features"], y: Float[np.ndarray, "rows columns"]
) -> Float[np.ndarray, "features columns"]:
    """Least squares without the rows that fit worst, so that the jumps do not sway it."""
    errors = np.abs(y)
    for share in 0.85, 0.85, 0.88, 0.88:
        oddness = (errors / np.maximum(errors.mean(axis=0), 1e-300)).max(axis=1)
        calm = oddness <= np.quantile(oddness, share)
        gram = x[calm].T @ x[calm]
        weights = np.linalg.solve(gram + 1e-6 * np.eye(len(gram)), x[calm].T @ y[calm])
        errors = np.abs(y - x @ weights)
    return weights
