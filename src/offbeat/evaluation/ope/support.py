"""How far a policy's actions lie from those that were logged in similar states."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.shapes import Float, Int
from offbeat.data.episodes import Episodes
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.transforms import ObservationTransform

NEIGHBOURS = 20
_ASKED, _KNOWN, _MOST_VALUES = 1000, 50_000, 1 << 24
# An action is unsupported if its gap is wider than this share of the logged actions' own gaps...
_USUAL = 0.95
# ...and than this share of the range, over which any network interpolates.
_HARMLESS = 0.05


@dataclass(frozen=True)
class Support:
    """A gap is to the nearest action among those of a state's neighbours.

    It is a root mean square over the action dimensions, as a share of their range; or for
    discrete actions, the share of dimensions that differ.
    """

    action_gap: float
    logged_action_gap: float  # the logged actions' own, for comparison
    unsupported: float  # the share of states


class Neighbourhoods:
    """A sample of the logged states, each with the steps whose states are nearest to it."""

    def __init__(self, data: Episodes) -> None:
        self._data, self._transform = data, action_transform(data.action_space)
        inputs = ObservationTransform.fit(data.observation_space, data.observations)
        most = min(_KNOWN, max(_ASKED, _MOST_VALUES // inputs.size), data.num_steps)
        known = np.random.default_rng(0).choice(data.num_steps, most, replace=False)
        states, self._asked = inputs(data.observations[known]), known[:_ASKED]
        lengths, count = np.square(states).sum(axis=1), max(1, min(NEIGHBOURS, most - 1))
        self._near = np.empty((len(self._asked), count), int)
        for rows in chunks(len(self._asked), most // 8):
            distances = lengths - 2 * states[rows] @ states.T
            # A step is not its own neighbour, or the logs' gap would always be zero.
            distances[np.arange(len(distances)), np.arange(rows.start, rows.stop)] = np.inf
            self._near[rows] = known[np.argpartition(distances, count - 1, axis=1)[:, :count]]

    def support(self, act: Callable[[np.ndarray], np.ndarray]) -> Support:
        data = self._data
        logged = self._gaps(data.actions[self._asked], self._near)
        gaps = self._gaps(act(data.observations[self._asked]), self._near)
        widest = max(np.quantile(logged, _USUAL), _HARMLESS * bool(self._transform.spec.continuous))
        # With one head of many choices, the logs' own rare ones have the widest gap that there is.
        # Such a gap still counts, as far as the policy has it more often than they do.
        widest = min(widest, 0.999)
        excused = min(max((logged > widest).mean() - (1 - _USUAL), 0), _USUAL)
        unsupported = max((gaps > widest).mean() - excused, 0) / (1 - excused)
        return Support(float(gaps.mean()), float(logged.mean()), float(unsupported))

    def _gaps(
        self, actions: np.ndarray, near: Int[np.ndarray, "asked neighbours"]
    ) -> Float[np.ndarray, "asked"]:
        unit = self._transform.to_network
        differences = unit(self._data.actions[near]) - unit(actions)[:, None]
        if not (size := self._transform.spec.continuous):
            return (differences != 0).mean(axis=2).min(axis=1)
        differences[..., size:] = 2 * (
            differences[..., size:] != 0
        )  # another choice is all the way
        return np.sqrt(np.square(differences / 2).mean(axis=2)).min(axis=1)
