"""Parallel environments that take turns, and can be brought back to the middle of an episode.

Gymnasium's vector environments step all together, so a run could neither stop at any step nor
tell which environment had failed.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from offbeat.base.shapes import Float, Real
from offbeat.envs.simulator import (
    LONGEST_EPISODE,
    EnvironmentFailure,
    Simulator,
    StepResult,
    episode_seed,
)


@dataclass
class OpenEpisode:
    """An episode that has begun and not yet ended."""

    observation: Float[np.ndarray, "columns"]
    # What replays it: the actions, and a checksum of each observation from the first.
    checksums: list[int]
    actions: list[np.ndarray] = field(default_factory=list)
    length: int = 0
    reward: float = 0.0


def episode_metrics(episodes: float, reward: float, length: float) -> dict[str, float]:
    """The means over the episodes that have ended, from their sums."""
    if not episodes:
        return {}
    return {"episode_return": reward / episodes, "episode_length": length / episodes}


class EnvPool:
    def __init__(self, simulators: Sequence[Simulator], seed: int) -> None:
        self._simulators, self._seed = simulators, seed
        self._episodes: list[OpenEpisode | None] = [None] * len(simulators)
        self._begun = [0] * len(simulators)
        # Sums over the episodes that have ended since the last `take_metrics`.
        self._ended = {"episodes": 0, "reward": 0.0, "length": 0}

    def __len__(self) -> int:
        return len(self._simulators)

    def episode(self, index: int) -> OpenEpisode:
        """The episode that an environment is in. Between two, this begins the next."""
        episode = self._episodes[index]
        if episode is None:
            self._begun[index] += 1
            episode = self._episodes[index] = self._reset(index)
        return episode

    def step(self, index: int, action: Real[np.ndarray, "*action"]) -> StepResult:
        episode = self.episode(index)
        # If the environment fails, the episode is given up, or resuming would fail the same way.
        self._episodes[index] = None
        result = self._step(index, episode, action)
        if result.terminated or result.truncated:
            self._ended["episodes"] += 1
            self._ended["reward"] += episode.reward
            self._ended["length"] += episode.length
        else:
            self._episodes[index] = episode
        return result

    def take_metrics(self) -> dict[str, float]:
        ended, self._ended = self._ended, dict.fromkeys(self._ended, 0)
        return episode_metrics(**ended)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON and arrays for `restore`."""
        arrays = {}
        for index, episode in enumerate(self._episodes):
            if episode:
                arrays[f"{index}/checksums"] = np.array(episode.checksums, np.uint32)
                arrays[f"{index}/actions"] = np.array(episode.actions)
        lengths = [episode and episode.length for episode in self._episodes]
        return {"begun": self._begun, "lengths": lengths, "ended": self._ended}, arrays

    def restore(self, info: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        """Replay each unfinished episode from its seed. Returns how many could not be."""
        self._begun, self._ended, lost = list(info["begun"]), dict(info["ended"]), 0
        for index, length in enumerate(info["lengths"]):
            if length is not None:
                actions, checksums = arrays[f"{index}/actions"], arrays[f"{index}/checksums"]
                if len(actions) == length:
                    self._episodes[index] = self._replay(index, actions, checksums)
                lost += self._episodes[index] is None
        return lost

    def _replay(self, index: int, actions: np.ndarray, checksums: np.ndarray) -> OpenEpisode | None:
        # It stops at the first observation that differs, so no real plant is driven blind.
        try:
            episode = self._reset(index)
            for action in actions:
                if episode.checksums[-1] != checksums[episode.length]:
                    return None
                result = self._step(index, episode, action)
                if result.terminated or result.truncated:
                    return None
        except EnvironmentFailure:
            return None  # if the fault lasts, the next episode reports it
        return episode if episode.checksums[-1] == checksums[-1] else None

    def _reset(self, index: int) -> OpenEpisode:
        seed = episode_seed(self._seed, index, self._begun[index])
        observation = self._simulators[index].reset(seed)
        return OpenEpisode(observation, [zlib.crc32(observation.data)])

    def _step(self, index: int, episode: OpenEpisode, action: np.ndarray) -> StepResult:
        result = self._simulators[index].step(action)
        if episode.length < LONGEST_EPISODE:  # an endless episode must not fill the memory
            episode.actions.append(action.ravel())  # older checkpoints have other shapes
            episode.checksums.append(zlib.crc32(result.observation.data))
        episode.observation = result.observation
        episode.length += 1
        episode.reward += result.reward
        return result
