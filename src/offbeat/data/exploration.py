"""How much the behaviour policy explores: how far actions vary at like observations."""

import numpy as np

from offbeat.data.episodes import Episodes

_FEWEST, _FITTED, _TESTED, _FEATURES, _WIDEST = 100, 3000, 600, 128, 256
_MOST_ACTIONS = 64  # for the predictor that takes them one by one
# The worst predictions are left out, so that a few manual moves do not hide a fixed rule.
_KEPT = 0.97


def unexplained_variance(data: Episodes) -> np.ndarray | None:
    """The share of each action's variance that the observations do not predict.

    It is measured on other segments of the data than it is fitted on, since an action that is
    held for a while is easy to predict from the rows beside it. None if there are too few steps.
    """
    if data.num_steps < _FEWEST:
        return None
    rng = np.random.default_rng(0)
    rows = rng.integers(data.num_steps, size=8 * _FITTED)
    rows = rng.permutation(np.unique(rows))
    apart = rows * 6 // data.num_steps % 3 == 1
    fitted, tested = rows[~apart][:_FITTED], rows[apart][:_TESTED]
    with np.errstate(all="ignore"):
        x, x_test = (data.observations[r, :_WIDEST].astype(float) for r in (fitted, tested))
        y, y_test = (data.actions[r].astype(float) for r in (fitted, tested))
        center, spread = x.mean(axis=0), x.std(axis=0)
        x, x_test = ((x - center) / np.where(spread > 0, spread, 1) for x in (x, x_test))
        variance = np.concatenate([y, y_test]).var(axis=0)
        if not (np.isfinite([*spread, *variance]).all() and np.abs(x_test).max() < 1e9):
            return None
        x, x_test = (np.column_stack([x, np.ones(len(x))]) for x in (x, x_test))
        predictions = [_random_features(x, y, x_test, rng)]
        if y.shape[1] <= _MOST_ACTIONS:
            predictions.append(_clipped_linear(x, y, x_test))
        predictions += [_snapped(prediction, y) for prediction in predictions]
        # The nearest neighbour follows a rule of any shape, where the data is dense.
        predictions.append(y[(np.square(x).sum(axis=1) - 2 * x_test @ x.T).argmin(axis=1)])
        errors = np.sort(np.square(np.array(predictions) - y_test), axis=1)
        errors = errors[:, : int(_KEPT * len(y_test))]
        return np.where(variance > 0, errors.mean(axis=1).min(axis=0) / variance, 0)


def _snapped(prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Moved to the nearest logged values, which suits actions that take only a few."""
    columns = []
    for predicted, logged in zip(prediction.T, y.T, strict=True):
        values = np.unique(logged)
        columns.append(values[np.searchsorted((values[1:] + values[:-1]) / 2, predicted)])
    return np.column_stack(columns)


def _clipped_linear(x: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """A linear rule that is clipped to its bounds. A thermostat's is its steep limit."""
    columns = []
    for logged in y.T:
        low, high, used = logged.min(), logged.max(), np.ones(len(logged), bool)
        for _ in range(6 if np.isin(logged, (low, high)).mean() > 0.02 else 1):
            weights = _ridge(x[used], logged[used])
            fitted = x @ weights
            # A row on a bound says nothing more once the rule puts it beyond that bound.
            used = ~(((logged == high) & (fitted > high)) | ((logged == low) & (fitted < low)))
            used |= used.sum() < x.shape[1]
        columns.append(np.clip(x_test @ weights, low, high))
    return np.column_stack(columns)


def _random_features(
    x: np.ndarray, y: np.ndarray, x_test: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A regression on random ReLU features."""
    directions = rng.standard_normal((x.shape[1], _FEATURES)) / np.sqrt(x.shape[1])
    directions[-1] = rng.standard_normal(_FEATURES)
    x, x_test = (np.hstack([x, np.maximum(x @ directions, 0)]) for x in (x, x_test))
    return np.clip(x_test @ _ridge(x, y), y.min(axis=0), y.max(axis=0))


def _ridge(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.linalg.solve(inputs.T @ inputs + 1e-5 * np.eye(inputs.shape[1]), inputs.T @ outputs)
