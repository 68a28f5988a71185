"""Testing for hidden state: whether history explains a log much better than the present does."""

from dataclasses import dataclass

import numpy as np

from offbeat.base.errors import listing
from offbeat.data.episodes import Episodes
from offbeat.data.subsets import sample_segments
from offbeat.dynamics.excitation import FEWEST_TRANSITIONS
from offbeat.dynamics.regression import prediction_errors, with_random_features
from offbeat.dynamics.structure import can_diagnose, longest_history
from offbeat.dynamics.trajectories import Trajectories, sample

_MOST_STEPS, _SAMPLE = 50_000, 8000
_FURTHER = 10  # steps beyond those that the policy sees
# History must cut the error by this factor, from at least this share of the variance. Readings
# need more of both, since history also stands in for what a regression misses of their curves.
_ACTIONS, _READINGS = (1.4, 0.002), (2.5, 0.05)


@dataclass(frozen=True)
class HiddenState:
    """The columns that history explains much better than a policy's own inputs do."""

    actions: tuple[str, ...] = ()  # the present controller has memory
    readings: tuple[str, ...] = ()  # the plant has
    tested: bool = True  # False for logs that are too short, too wide or shuffled

    def __bool__(self) -> bool:
        return bool(self.actions or self.readings)

    def __str__(self) -> str:
        causes = [
            f"{what} ({listing(names, 4)}), as {cause}"
            for names, what, cause in (
                (self.actions, "the actions", "under a controller with memory, such as a PI"),
                (self.readings, "the next readings", "in a plant with lag or dead time"),
            )
            if names
        ]
        return (
            "The logs have hidden state: history explains, much better than the observations do, "
            f"{', and '.join(causes)}."
        )


def hidden_state_of(data: Episodes, history: int = 0) -> HiddenState:
    """For a policy that sees the observation and `history` earlier steps."""
    if not can_diagnose(data):
        return HiddenState(tested=False)
    logs = Trajectories.of(sample_segments(data, _MOST_STEPS))
    size, width = logs.observation_size, logs.width
    if logs.known.sum() < FEWEST_TRANSITIONS:
        return HiddenState(tested=False)
    lags = min(history + _FURTHER, longest_history(logs, int(logs.varies.sum())))
    if lags <= history:
        return HiddenState(tested=False)
    rows = sample(logs.with_history(lags), _SAMPLE, (lags + 1) * width)
    windows = logs.windows(rows, lags).reshape(len(rows), lags + 1, width)
    past = windows[:, 1:, logs.varies].reshape(len(rows), -1)

    def explained(
        present: np.ndarray, targets: np.ndarray, first: int, limits: tuple[float, float]
    ) -> tuple[str, ...]:
        own = with_random_features(present)
        sizes = [own.shape[1] + steps * int(logs.varies.sum()) for steps in (history, lags)]
        without, with_it = prediction_errors(np.hstack([own, past]), targets, sizes)
        hidden = (without > limits[0] * with_it) & (
            without > limits[1] * targets.var(axis=0) + 1e-12
        )
        return tuple(logs.names[first + index] for index in np.flatnonzero(hidden))

    now = windows[:, 0]
    return HiddenState(
        explained(now[:, :size], now[:, size:], size, _ACTIONS),
        explained(now, logs.changes(rows)[:, :size], 0, _READINGS),
    )
