"""What regression alone can tell about logs, before any network is fitted. It needs no JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offbeat.base.errors import listing
from offbeat.data.episodes import Episodes
from offbeat.dynamics.excitation import Excitation, measure_excitation
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.segments import Segments
from offbeat.dynamics.structure import Structure, find_structure
from offbeat.dynamics.trajectories import Trajectories
from offbeat.dynamics.validation import obstacles


@dataclass(frozen=True, eq=False)
class Diagnosis:
    logs: Trajectories
    structure: Structure
    segments: Segments

    @classmethod
    def of(
        cls,
        data: Episodes,
        exogenous: Sequence[str] | None = None,
        lags: int | None = None,
        held_out_episodes: np.ndarray | None = None,
    ) -> Diagnosis:
        logs = Trajectories.of(data)
        structure = find_structure(logs, exogenous, lags)
        logs = dataclasses.replace(logs, scaler=structure.shared_scaler(logs.scaler))
        return cls(logs, structure, Segments.of(logs, held_out_episodes))

    @cached_property
    def excitation(self) -> Excitation:
        return measure_excitation(self.logs, self.structure)

    @cached_property
    def obstacles(self) -> list[str]:
        return obstacles(self.logs, self.structure, self.segments, self.excitation)

    @property
    def exogenous(self) -> list[str]:
        return [self.logs.names[column] for column in self.structure.exogenous]

    @property
    def set_points(self) -> dict[str, str]:
        """Each set point's reading."""
        return {self.logs.names[a]: self.logs.names[b] for a, b in self.structure.set_points}

    @cached_property
    def notes(self) -> list[str]:
        """What was assumed in a way that the user may want to change."""
        text, named = self.logs.data.origin.reward_formula, self.logs.data.observation_names
        is_formula = text and named and any(mark in text for mark in "(+*/^<>=")
        if not is_formula or RewardFormula.of(self.logs):
            return []
        return [
            f"--reward {text!r:.100} needs more than this step's and the last step's actions and "
            f"the observations ({listing(named or ())}), so the model learns the reward. To have "
            "it worked out exactly, add its columns to --observations."
        ]
