"""Cutting trajectories into segments: the units that are held out, resampled and replayed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from offbeat.base.shapes import Bool, Float, Int
from offbeat.dynamics.trajectories import Trajectories, sample

HELD_OUT_EVERY = 3
_FEWEST_REPLAYED = 12
_WANTED, _SHORTEST, _LONGEST = 18, 20, 500  # the number of segments, and their steps


@dataclass(frozen=True, eq=False)
class Segments:
    starts: Int[np.ndarray, "segments"]  # rows of the trajectories' table
    lengths: Int[np.ndarray, "segments"]  # in transitions
    held_out: Bool[np.ndarray, "segments"]

    @classmethod
    def of(
        cls, logs: Trajectories, held_out_episodes: Int[np.ndarray, "some"] | None = None
    ) -> Segments:
        """Episodes, and pieces of long ones. Every third is held out, unless episodes are named.

        Held-out segments are spread through the logs, so that both parts see every regime.
        """
        moves = np.flatnonzero(np.arange(len(logs.table)) < logs.last)
        episodes = np.searchsorted(logs.data.last_rows(), logs.steps[moves])
        begins = (np.diff(episodes, prepend=-1) != 0) | (moves == logs.first[moves])
        sizes = np.diff(np.flatnonzero(begins), append=len(moves))
        usual = int(np.clip(len(moves) // _WANTED, _SHORTEST, _LONGEST))
        pieces = np.repeat(np.maximum(sizes // usual, 1), sizes)
        ages = np.arange(len(moves)) - np.repeat(np.flatnonzero(begins), sizes)
        begins |= np.diff(ages * pieces // np.repeat(sizes, sizes), prepend=0) != 0
        places = np.flatnonzero(begins)
        if held_out_episodes is None:
            held_out = np.arange(len(places)) % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
        else:
            held_out = np.isin(episodes[places], held_out_episodes)
        return cls(moves[places], np.diff(places, append=len(moves)), held_out)

    def __len__(self) -> int:
        return len(self.starts)

    def of_rows(self, rows: Int[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
        return np.searchsorted(self.starts, rows, side="right") - 1

    def held_out_rows(self, logs: Trajectories) -> Bool[np.ndarray, "rows"]:
        return self.held_out[self.of_rows(np.arange(len(logs.table)))]

    def to_replay(
        self, logs: Trajectories, chosen: Bool[np.ndarray, "segments"], most_steps: int
    ) -> tuple[Int[np.ndarray, "runs"], Bool[np.ndarray, "steps runs"]]:
        """The starts of a sample of the chosen segments, and the steps of each that count.

        One that terminated counts for as long as any, since another controller may outlast it.
        """
        which = sample(chosen, max(_FEWEST_REPLAYED, most_steps // int(self.lengths[chosen].max())))
        starts, lengths = self.starts[which], self.lengths[which]
        lengths = np.where(logs.terminated[starts + lengths - 1], lengths.max(), lengths)
        return starts, np.arange(lengths.max())[:, None] < lengths

    def bootstrap(
        self, rows: Int[np.ndarray, "rows"], members: int, rng: np.random.Generator
    ) -> tuple[Float[np.ndarray, "twice_members rows"], Bool[np.ndarray, "twice_members rows"]]:
        """How much each member weighs each row, and the rows of its part that it leaves out.

        The first `members` resample the training segments, and as many more the held-out ones.
        """
        owners, counts, unseen = self.of_rows(rows), [], []
        for part in ~self.held_out[owners], self.held_out[owners]:
            part = part if part.any() else ~part  # logs too short to split
            own = np.unique(owners[part])
            for _ in range(members):
                drawn = np.bincount(rng.choice(own, len(own)), minlength=len(self))
                # A lone member has nobody to differ from, so it takes every row.
                counts.append(drawn[owners] if members > 1 else part)
                unseen.append(part & (counts[-1] == 0))
        return np.array(counts, float), np.array(unseen)
