"""Whether the actions vary enough, apart from feedback, to show what they do to the plant."""

from dataclasses import dataclass

import numpy as np

from offbeat.base.errors import listing
from offbeat.base.formatting import number
from offbeat.dynamics.regression import residuals, t_statistic, with_random_features
from offbeat.dynamics.structure import HORIZONS, SAMPLE, Structure, longest_history
from offbeat.dynamics.trajectories import Trajectories, sample

FEWEST_TRANSITIONS = 200
# An action is identified if this share of its moves is independent, which rounding is not, and a
# reading responds to those by this many standard errors.
_LEAST_SHARE, _LEAST_RESPONSE = 2e-3, 6
# Moves as sparse as this kurtosis are steps. Smoother ones may be dither, or may be feedback from
# what the log left out: digits that it rounded away, or readings between its rows. That would bias
# the model, so they must make up this share, and this many times what rounding could.
_SPARSE, _LEAST_DITHER, _OVER_ROUNDING = 6, 0.05, 10
_PLENTY = 0.2  # with this share, a missing response shows that the action has no effect
_STEP_SIZE, _STEPS = 0.1, 10  # of a step test: a share of the range, and their number


@dataclass(frozen=True)
class Excitation:
    """Under feedback alone, an action is a function of the readings, and its effect is hidden.

    Set-point changes, manual moves and dither are the independent part that reveals it.
    """

    enough: bool
    shares: dict[str, float]  # the independent part of the variance of each action's moves
    problem: str | None  # why it is not enough, and what would be

    @property
    def explores(self) -> bool:
        """Whether the actions vary freely, even if no reading was seen to respond."""
        return self.enough or min(self.shares.values(), default=0) > _PLENTY


def measure_excitation(logs: Trajectories, structure: Structure) -> Excitation:
    total = int(logs.known.sum())
    moved = [int(column) for column in logs.actions if logs.varies[column]]
    if total < FEWEST_TRANSITIONS:
        problem = (
            f"The logs have too few rows to identify the plant: {total:,} transitions, where "
            f"{FEWEST_TRANSITIONS} are the least. Log for longer."
        )
        return Excitation(False, {}, problem)
    shares, responses, kurtosis = _independent_moves(logs, structure, moved)
    dither = max(_LEAST_DITHER, _OVER_ROUNDING * _rounding_share(logs, structure))
    least = np.where(kurtosis > _SPARSE, _LEAST_SHARE, dither)
    shown = (shares > least) & (responses > _LEAST_RESPONSE)
    lacking = [
        c for c, ok in zip(moved, shown | (shown.any() & (shares > _PLENTY)), strict=True) if not ok
    ]
    named = {logs.names[column]: float(share) for column, share in zip(moved, shares, strict=True)}
    if moved and not lacking:
        return Excitation(True, named, None)
    return Excitation(
        False, named, _problem(logs, structure, lacking or logs.actions.tolist(), named)
    )


def _independent_moves(logs: Trajectories, structure: Structure, moved: list[int]) -> np.ndarray:
    """Of each action's independent moves: the share, the effect's t statistic, the kurtosis."""
    inputs = list(structure.inputs)
    lags = longest_history(logs, len(inputs), 10)
    usable = logs.with_history(lags)
    # Saturation bends a linear controller, which would pass for an independent move.
    dials = [column for column in moved if not logs.discrete[column]]
    bound = (logs.table[:, dials] == logs.ends[:, None, dials]).any(axis=(0, 2))
    free = usable & (np.convolve(bound, np.ones(lags + 1))[: len(bound)] == 0)
    usable = free if 2 * free.sum() > usable.sum() and bound.mean() < 0.01 else usable
    rows = sample(usable, 3 * SAMPLE, (lags + 1) * logs.width)
    windows = logs.windows(rows, lags).reshape(len(rows), lags + 1, logs.width)
    seen = with_random_features(windows[:, 0, [c for c in inputs if c not in moved]])
    effects = [logs.changes(rows, ahead)[:, structure.readings] for ahead in HORIZONS]
    left = residuals(
        np.hstack([seen, windows[:, 1:, inputs].reshape(len(rows), -1)]),
        np.hstack([windows[:, 0, moved], *effects]),
    )
    actions, effects_left = left[:, : len(moved)], left[:, len(moved) :]
    moves = (logs.changes(rows, -1) if lags else windows[:, 0])[:, moved]
    shares, responses, kurtosis = found = np.zeros((3, len(moved)))
    for index in range(len(moved)):
        # Two actions that always move together cannot be told apart either.
        both = residuals(np.delete(actions, index, axis=1), np.c_[actions[:, index], effects_left])
        shares[index] = min(both[:, 0].var() / max(moves[:, index].var(), 1e-12), 1)
        responses[index] = t_statistic(both[:, :1], both[:, 1:])
        kurtosis[index] = (both[:, 0] ** 4).mean() / (both[:, 0].var() ** 2 + 1e-60)
    return found


def _rounding_share(logs: Trajectories, structure: Structure) -> float:
    """The most that rounding makes up of the variance of any reading's changes."""
    rows, shares = sample(logs.known, SAMPLE, logs.width), [0.0]
    for changes in logs.changes(rows)[:, structure.readings].T:
        if changes.any():
            shares.append(np.abs(changes[changes != 0]).min() ** 2 / 12 / np.square(changes).mean())
    return max(shares)


def _problem(
    logs: Trajectories, structure: Structure, lacking: list[int], shares: dict[str, float]
) -> str:
    names = [logs.names[column] for column in lacking]
    share = max(shares.get(name, 0.0) for name in names)
    cause = (
        f"the readings decide {1 - share:.1%} of the moves of {listing(names)}"
        if share < _PLENTY and shares
        else f"no response to {listing(names)} stands out from the readings' noise and rounding"
    )
    low, high = logs.data.action_space.ends[:, np.array(lacking) - logs.observation_size]
    sizes = [
        f"switch {name}"
        if logs.discrete[column] or not size
        else f"step {name} up and down by about {number(size)}"
        for name, column, size in zip(names, lacking, _STEP_SIZE * (high - low), strict=True)
    ]
    set_points = [logs.names[column] for column, _ in structure.set_points]
    instead = f" Stepping {listing(set_points)} as often, in automatic, does as well."
    in_turn = " each, one at a time" * (len(names) > 1)
    return (
        f"The logs lack the excitation to identify the plant: {cause}. Log a step test: in manual, "
        f"{listing(sizes)}, {_STEPS} times{in_turn}, and hold each step "
        f"until the readings settle, for at least {_hold(logs, structure)} rows."
        f"{instead if set_points else ''}"
    )


def _hold(logs: Trajectories, structure: Structure) -> int:
    """Twice the time in which the slowest reading forgets its past, and no less than its lags."""
    rows = sample(logs.known, SAMPLE, logs.width)
    for ahead in 10, 20, 50, 100:
        # A standardised column's changes have variance 2 once it has forgotten.
        if (logs.changes(rows, ahead)[:, structure.readings].var(axis=0) > 1.3).all():
            break
    return 2 * max(ahead, structure.lags)
