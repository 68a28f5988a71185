"""The plant model: an ensemble with the logs that it was fitted to, and its file."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError, listing
from offbeat.base.files import PathLike, as_path
from offbeat.base.names import name_key
from offbeat.base.version import __version__
from offbeat.data.episodes import Episodes
from offbeat.data.formats import stored
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.ensemble import Ensemble
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.responses import Response, plant_responses
from offbeat.dynamics.segments import Segments
from offbeat.dynamics.settings import MODEL_FILE
from offbeat.dynamics.simulation import ALL, ModelSimulator
from offbeat.dynamics.structure import Structure
from offbeat.dynamics.trajectories import Scaler, Trajectories
from offbeat.dynamics.validation import Validation, drift_problems, outcome_problems
from offbeat.policy.residual import ResidualMLP

_NETWORKS = "dynamics", "reward", "termination"


@dataclass(frozen=True, eq=False)
class FittedModel:
    """`PlantModel` is its public face."""

    ensemble: Ensemble
    diagnosis: Diagnosis
    validation: Validation
    provenance: dict[str, Any] = field(default_factory=lambda: {"offbeat_version": __version__})

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `offbeat model --json` prints."""
        diagnosis, validation, ensemble = self.diagnosis, self.validation, self.ensemble
        reward = (
            "formula"
            if RewardFormula.of(diagnosis.logs)
            else "learned"
            if ensemble.reward
            else None
        )
        shown = "action", "reading", "gain", "gain_spread", "dead_time", "time_constant", "settles"
        return {
            "reliable": not validation.problems,
            "exogenous": diagnosis.exogenous,
            "set_points": diagnosis.set_points,
            "history": ensemble.structure.lags,
            "reward": reward,
            "horizon": validation.horizon,
            "readings": [{"name": name, **fit} for name, fit in validation.fits.items()],
            "responses": [{key: getattr(one, key) for key in shown} for one in self.responses],
            "warnings": [*diagnosis.notes, *validation.problems],
        }

    def save(self, folder: Path) -> None:
        """Write the model, with a copy of its logs, to `folder`/model.safetensors."""
        ensemble, logs = self.ensemble, stored.pack(self.diagnosis.logs.data)
        arrays = {"ends": ensemble.ends, "noise": ensemble.noise}
        arrays |= store.nest("scaler", vars(ensemble.scaler)) | store.nest("data", logs.arrays)
        arrays |= store.nest("segments", vars(self.diagnosis.segments))
        for name in _NETWORKS:
            if network := getattr(ensemble, name):
                arrays |= store.nest(name, network.to_arrays())
        info = {
            "structure": dataclasses.asdict(ensemble.structure),
            "validation": dataclasses.asdict(self.validation),
            "provenance": self.provenance,
            "data": logs.info,
        }
        store.write(folder / MODEL_FILE, store.Stored("model", info, arrays))

    def simulator(self, members: np.ndarray = ALL) -> ModelSimulator:
        return ModelSimulator(self.ensemble, self.diagnosis.logs, members)

    @cached_property
    def responses(self) -> list[Response]:
        return plant_responses(self.simulator())

    def with_data(self, data: Episodes) -> FittedModel:
        """The same ensemble, for simulations that start from other logs and take their reward."""
        own, ensemble = self.diagnosis.logs, self.ensemble
        logs = (
            Trajectories.of(data, ensemble.scaler) if _columns(data) == _columns(own.data) else None
        )
        if logs is None:
            raise InputError(
                f"the model's columns are {listing(own.names, 30)}, and those of the data are "
                f"{listing(Trajectories.of(data).names, 30)}. Give the same, in order."
            )
        if not logs.known.any():
            raise InputError("the data has no transitions. Log longer episodes.")
        if data.rewards is not None and not RewardFormula.of(logs):
            same = own.data.origin.reward_formula == data.origin.reward_formula
            if not (ensemble.reward and same):
                raise InputError(
                    "the model has not learned these logs' reward, and cannot work it out from "
                    f"its own columns, {listing(own.names, 30)}. Give --reward as a formula of "
                    "those alone, or fit a model with this --reward."
                )
        unchanged = logs.table.shape == own.table.shape and (logs.table == own.table).all()
        segments = self.diagnosis.segments if unchanged else Segments.of(logs)
        diagnosis = Diagnosis(logs, ensemble.structure, segments)
        problems = self.validation.problems
        if not (problems or unchanged):
            problems = drift_problems(ensemble, logs, segments, diagnosis.excitation)
        if not (problems or data.rewards is None or RewardFormula.of(logs)):
            problems = outcome_problems(ensemble, logs, segments)
        validation = dataclasses.replace(self.validation, problems=problems)
        return FittedModel(ensemble, diagnosis, validation, self.provenance)


def read_model(path: PathLike) -> FittedModel:
    given = as_path(path, "the model")
    file = given / MODEL_FILE if given.is_dir() else given
    if given.is_dir() and not file.exists():
        raise InputError(
            f"{given} has no {MODEL_FILE}. Give a folder that offbeat model wrote, or a dpc run."
        )
    found = store.read(file, "model")
    info, arrays = found.info, found.arrays
    structure, scaler = (
        Structure.from_json(info["structure"]),
        Scaler(**store.under("scaler", arrays)),
    )
    networks = {
        name: ResidualMLP.from_arrays(own)
        for name in _NETWORKS
        if (own := store.under(name, arrays))
    }
    ensemble = Ensemble(structure, scaler, arrays["ends"], noise=arrays["noise"], **networks)
    data = stored.unpack(store.Stored("dataset", info["data"], store.under("data", arrays)))
    segments = Segments(**store.under("segments", arrays))
    diagnosis = Diagnosis(Trajectories.of(data, scaler), structure, segments)
    return FittedModel(ensemble, diagnosis, Validation(**info["validation"]), info["provenance"])


def _columns(data: Episodes) -> Sequence[object]:
    names = (*(data.observation_names or ()), *(data.action_names or ()))
    return data.observations.shape[1], data.actions.shape[1], *map(name_key, names)
