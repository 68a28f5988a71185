"""`fit_model`, `load_model` and `PlantModel`."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import gymnasium as gym

from offbeat.base import store
from offbeat.base.errors import InputError, listing
from offbeat.base.files import PathLike, as_path
from offbeat.data.checks import FixedRuleWarning, NoRewardsWarning, find_warnings
from offbeat.data.dataset import Dataset, episodes_of, load_dataset
from offbeat.data.episodes import Episodes
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.env import ModelEnv
from offbeat.dynamics.identification import fit
from offbeat.dynamics.model import FittedModel, read_model
from offbeat.dynamics.settings import MODEL_FILE, FitSettings, ModelSettings
from offbeat.reports.model import model_page
from offbeat.runs import folder

logger = logging.getLogger(__name__)


class PlantModel:
    """An ensemble of a plant's dynamics. Get one from `fit_model` or `load_model`."""

    def __init__(self, fitted: FittedModel, path: Path | None) -> None:
        self._fitted, self._path = fitted, path

    @property
    def exogenous(self) -> list[str]:
        """The observations that are replayed from the log, and never predicted."""
        return self._fitted.diagnosis.exogenous

    @property
    def reliable(self) -> bool:
        """Whether the logs identify the plant, and the model predicts those held out."""
        return not self._fitted.validation.problems

    @property
    def summary(self) -> dict[str, Any]:
        """What `offbeat model --json` prints."""
        return self._fitted.summary

    def env(self, steps: int | None = None, held_out: bool = False) -> gym.Env:
        """The model as a Gymnasium environment in the plant's units, which is a task family too.

        Args:
            steps: the length of an episode. By default it is 200, or less for short logs.
            held_out: take the members and logged segments that training leaves alone.
        """
        return ModelEnv(self._fitted, steps, held_out)

    def save(self, folder: PathLike) -> None:
        """Write the model, with a copy of its logs, to `folder`/model.safetensors."""
        self._path = as_path(folder, "the model's folder")
        self._fitted.save(self._path)

    def __fspath__(self) -> str:
        if self._path is None:
            raise InputError("the model is not stored. Give fit_model an out, or call its save().")
        return os.fspath(self._path)

    def __repr__(self) -> str:
        diagnosis = self._fitted.diagnosis
        readings = listing(diagnosis.logs.names[c] for c in diagnosis.structure.readings)
        return f"<PlantModel of {readings}: {'reliable' if self.reliable else 'not reliable'}>"


def load_model(path: PathLike) -> PlantModel:
    """Open the folder that `fit_model` wrote, its file, or the model of a dpc run."""
    return PlantModel(read_model(path), as_path(path, "the model"))


def fit_model(
    data: Any,
    *,
    out: PathLike | None = None,
    exogenous: str | Sequence[str] | None = None,
    hidden: Sequence[int] = FitSettings.hidden,
    steps: int | None = None,
    seed: int = FitSettings.seed,
    overwrite: bool = False,
    progress: bool = True,
) -> PlantModel:
    """Fit an ensemble of a plant's dynamics to its logs, and test it on a part that is held out.

    Args:
        data: a dataset, or anything that `load_dataset` reads without options. Its `history`, if
            it has one, is how far back the model looks.
        out: a folder to store the model and its report in.
        exogenous: the observations that no action affects. By default they are found.
        progress: show progress on standard error while a large table is read.

    The other arguments are the flags of `offbeat model`.
    """
    values = dict(locals())
    place = None if out is None else check_place(out, overwrite)
    logs = data if isinstance(data, Dataset) else load_dataset(data, progress=progress)
    return PlantModel(fit_and_store(episodes_of(logs), place, values), place)


def check_place(out: PathLike, overwrite: bool) -> Path:
    """Refuse a folder in which something else would be replaced."""
    place = as_path(out, "--out")
    if place.exists() and not place.is_dir():
        raise InputError(f"--out {place} is a file. Give a folder for the model.")
    if folder.is_run(place) or (place / folder.RUNS_FILE).exists():
        raise InputError(f"--out {place} holds a run. Give another folder.")
    page, taken = place / folder.REPORT_FILE, (place / MODEL_FILE).exists()
    if page.exists() and not (taken and folder.is_report(page)):
        raise InputError(f"--out {place} holds a {page.name} of its own. Give another folder.")
    if taken:
        store.read(place / MODEL_FILE, "model")  # other programs use this name too
    if taken and not overwrite:
        raise InputError(f"--out {place} already holds a model. Give another, or --overwrite.")
    return place


def fit_and_store(data: Episodes, place: Path | None, values: Mapping[str, Any]) -> FittedModel:
    settings, exogenous = FitSettings.pick(values), ModelSettings.pick(values).exogenous
    diagnosis = Diagnosis.of(data, exogenous, data.history or None)
    with folder.locked(place) if place else nullcontext():
        model = fit(diagnosis, settings)
        options = data.recipe.options.changes() if data.recipe else {}
        options.pop("history", None)
        files = [Path(path).name for path in (data.recipe.paths if data.recipe else ())]
        model.provenance.update(settings=settings.to_dict(), options=options, files=files)
        if place:
            model.save(place)
            model_page(str(place), model).write(place / folder.REPORT_FILE)
    for warning in model.summary["warnings"]:
        logger.warning(warning)
    return model


def data_warnings(data: Episodes) -> list[str]:
    """A model needs no rewards, and has a test of its own for actions that follow a rule."""
    return [
        w for w in find_warnings(data) if not isinstance(w, NoRewardsWarning | FixedRuleWarning)
    ]
