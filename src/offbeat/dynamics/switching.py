"""A discrete actuator's rule, as ordinal logistic regression.

The rule gives a change, and the choice nearest to the last action plus that change is taken. So a
small change does nothing, which is hysteresis.
"""

import numpy as np

from offbeat.base.ops import sigmoid
from offbeat.base.shapes import Float
from offbeat.dynamics.regression import spread

# The scale of the logistic noise on a change, as a share of the least gap between two choices.
TEMPERATURE = 1 / 8
_MANUAL = 0.01  # the chance of a choice that no rule made
_RIDGE = 0.3


def temperature(choices: Float[np.ndarray, "choices"]) -> float:
    return TEMPERATURE * float(np.diff(choices).min(initial=np.ptp(choices)) or 1)


def fit_switching(
    inputs: Float[np.ndarray, "rows inputs"],
    last: Float[np.ndarray, "rows"],
    taken: Float[np.ndarray, "rows"],
    choices: Float[np.ndarray, "choices"],
) -> tuple[Float[np.ndarray, "inputs"], float]:
    """The coefficients and the intercept of the change."""
    from scipy.optimize import minimize  # slow to import

    edges, noise = np.r_[-np.inf, (choices[1:] + choices[:-1]) / 2, np.inf], temperature(choices)
    index = np.searchsorted(edges, taken)
    lower, upper = ((edges[at] - last) / noise for at in (index - 1, index))
    center, scale = inputs.mean(axis=0), spread(inputs)
    table = np.c_[(inputs - center) / scale, np.ones(len(inputs))]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        below, up_to = sigmoid(lower - table @ weights), sigmoid(upper - table @ weights)
        chance = up_to - below + _MANUAL
        slope = (up_to * (1 - up_to) - below * (1 - below)) / chance
        penalty = _RIDGE / 2 * np.square(weights).sum()
        return penalty - np.log(chance).sum(), _RIDGE * weights + slope @ table

    weights = minimize(loss, np.zeros(table.shape[1]), jac=True, method="L-BFGS-B").x * noise
    return weights[:-1] / scale, float(weights[-1] - (center / scale) @ weights[:-1])
