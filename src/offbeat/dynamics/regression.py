"""Regressors made from a window of history, and least squares on them."""

from collections.abc import Sequence

import numpy as np

from offbeat.base.shapes import Float, Int

_RIDGE = 1e-7
_ROBUST_ROUNDS = 15


def regressors(
    width: int, lags: int, columns: Sequence[int] | Int[np.ndarray, "some"], delay: int = 0
) -> Float[np.ndarray, "window regressors"]:
    """The matrix that turns a window into these columns' levels and then their differences.

    The levels are those of `delay` steps ago. The differences reach back to the window's end, the
    newest first. Levels alone would be nearly collinear.
    """
    steps = np.zeros((lags + 1, lags + 1 - delay))
    if delay <= lags:
        steps[delay, 0] = 1
    for back in range(delay, lags):
        steps[back : back + 2, back - delay + 1] = 1, -1
    return np.kron(steps, np.eye(width)[:, np.asarray(columns, int)])


def spread(values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "columns"]:
    """Each column's standard deviation, or 1 where it has none."""
    std = values.std(axis=0) if len(values) else np.zeros(values.shape[1])
    return np.where(std > 1e-9, std, 1.0)


def least_squares(
    inputs: Float[np.ndarray, "rows inputs"],
    targets: Float[np.ndarray, "rows targets"],
    weights: Float[np.ndarray, "rows"] | None = None,
    ridge: float = _RIDGE,
) -> tuple[Float[np.ndarray, "inputs targets"], Float[np.ndarray, "targets"]]:
    """The coefficients and the intercept. `ridge` is a share of each input's own variance."""
    weights = np.ones(len(inputs)) if weights is None else weights
    shares = weights / max(weights.sum(), 1e-300)
    center, mean = shares @ inputs, shares @ targets
    scaled = (inputs - center) * np.sqrt(shares)[:, None]
    gram = scaled.T @ scaled
    gram[np.diag_indices_from(gram)] += ridge * gram.diagonal() + 1e-14
    coefficients = np.linalg.solve(gram, scaled.T @ ((targets - mean) * np.sqrt(shares)[:, None]))
    return coefficients, mean - center @ coefficients


def robust_least_squares(
    inputs: Float[np.ndarray, "rows inputs"], targets: Float[np.ndarray, "rows targets"]
) -> tuple[
    Float[np.ndarray, "inputs targets"], Float[np.ndarray, "targets"], Float[np.ndarray, "targets"]
]:
    """Under Cauchy's loss: the coefficients, the intercept and the errors' scale."""
    fits = []
    for target in targets.T:
        weights, floor = np.ones(len(target)), 1e-3 * target.std() + 1e-12
        for _ in range(_ROBUST_ROUNDS):
            coefficients, intercept = least_squares(inputs, target[:, None], weights)
            errors = target - inputs @ coefficients[:, 0] - intercept
            scale = max(3.5 * np.median(np.abs(errors)), floor)
            weights = 1 / (1 + np.square(errors / scale))
        fits.append((coefficients[:, 0], intercept[0], scale))
    coefficients, intercept, scales = map(np.array, zip(*fits, strict=True))
    return coefficients.T, intercept, scales


def residuals(
    inputs: Float[np.ndarray, "rows inputs"],
    targets: Float[np.ndarray, "rows targets"],
    weights: Float[np.ndarray, "rows"] | None = None,
) -> Float[np.ndarray, "rows targets"]:
    coefficients, intercept = least_squares(inputs, targets, weights)
    return targets - inputs @ coefficients - intercept


def prediction_errors(
    inputs: Float[np.ndarray, "rows inputs"],
    targets: Float[np.ndarray, "rows targets"],
    sizes: Sequence[int],
) -> Float[np.ndarray, "sizes targets"]:
    """The mean squared error to expect on new rows, from the first `size` inputs, for each size.

    It is the generalised cross-validation estimate, so more inputs do not win by their number.
    """
    inputs, targets = inputs - inputs.mean(axis=0), targets - targets.mean(axis=0)
    gram = inputs.T @ inputs / len(inputs)
    gram[np.diag_indices_from(gram)] += _RIDGE * gram.diagonal() + 1e-14
    # One factorisation serves every size, since the sets of inputs are nested.
    parts = np.linalg.solve(np.linalg.cholesky(gram), inputs.T @ targets / len(inputs))
    explained = np.cumsum(np.square(np.vstack([np.zeros(targets.shape[1]), parts])), axis=0)
    left = np.maximum(targets.var(axis=0) - explained[list(sizes)], 0)
    return left / np.square(np.maximum(1 - np.array(sizes)[:, None] / len(inputs), 1e-3))


def t_statistic(
    causes: Float[np.ndarray, "rows causes"], effects: Float[np.ndarray, "rows effects"]
) -> float:
    """The strongest correlation between two sets of residuals, in standard errors."""
    products = (causes / spread(causes)).T @ (effects / spread(effects))
    return float(np.abs(products).max(initial=0) / np.sqrt(len(causes)))


def with_random_features(
    inputs: Float[np.ndarray, "rows inputs"], most: int = 200
) -> Float[np.ndarray, "rows more"]:
    """The inputs and smooth random functions of them, so that a regression can follow a curve."""
    rng, size = np.random.default_rng(0), inputs.shape[1]
    count = min(most, len(inputs) // 20)
    directions = rng.standard_normal((size, count)) / np.sqrt(max(size, 1))
    standard = (inputs - inputs.mean(axis=0)) / spread(inputs)
    return np.hstack([inputs, np.tanh(standard @ directions + rng.standard_normal(count))])
