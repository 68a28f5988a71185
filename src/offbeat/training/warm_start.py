"""Starting from saved weights: an offbeat run, one of its checkpoints, or CORL's."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from offbeat.base.errors import InputError, about
from offbeat.base.settings import flag
from offbeat.base.store import under
from offbeat.core.algorithm import Algorithm, Spec
from offbeat.core.state import shapes
from offbeat.data.columns import check_choices
from offbeat.data.dataset import Dataset
from offbeat.importers.corl_checkpoint import read_corl_checkpoint
from offbeat.importers.torch_file import is_torch_file
from offbeat.runs.checkpoints import Checkpoint, load_latest
from offbeat.runs.config import Config
from offbeat.spaces.kinds import Box, same_layout
from offbeat.spaces.transforms import ActionTransform, Units
from offbeat.training.units import fit_reward, fit_units

_OBSERVATION_SETTINGS = "normalize_observations", "observation_epsilon"
_REWARD_SETTINGS = "reward_normalization", "reward_scale", "reward_offset"
_ACTOR = "networks/actor/"


@dataclass(frozen=True)
class Start:
    algorithm: Algorithm
    units: Units
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # named as in the state
    notes: list[str] = field(default_factory=list)


def warm_start(config: Config, data: Dataset) -> Start:
    """Saved weights, with the architecture and the units that they were learned in.

    Optimisers and schedules start afresh: to go on with a run exactly, resume it.
    """
    source = config.run.init_from
    path = Path(str(source))
    if not path.exists():
        raise InputError(f"--init-from {source}: no such run or file. Check the path.")
    if path.is_file() and is_torch_file(path):
        start = _from_corl(path, config, data)
    else:
        checkpoint = load_latest(path) if path.is_dir() else Checkpoint.read(path)
        if checkpoint is None:
            raise InputError(f"--init-from {source} has no checkpoints. Give a run folder.")
        with about(f"--init-from {source}"):
            start = _from_run(checkpoint, config, data)
    with about(f"--init-from {source}"):
        return _keep_what_fits(start)


def _from_run(checkpoint: Checkpoint, config: Config, data: Dataset) -> Start:
    saved, units = checkpoint.config, checkpoint.units
    observations, actions = units.observation.space, units.action.space
    for what, theirs, ours in (
        ("observations", observations, data.observation_space),
        ("actions", actions, data.action_space),
    ):
        if not same_layout(theirs, ours):
            raise InputError(f"its {what} are {theirs}, and the data's are {ours}. Check --data.")
    for table in data.observations, data.extra_observations:
        check_choices(table, observations, "observations", lambda row: f"row {row} of the data")
    policy, origin = checkpoint.policy, data.origin
    for saved_names, names in (
        (policy.observation_names, origin.observation_names),
        (policy.action_names, origin.action_names),
    ):
        if saved_names and names and saved_names != names:
            raise InputError(f"its columns are {saved_names}, not {names}. Use the same, in order.")

    # Another algorithm's critics mean something else, even where their shapes agree.
    whole = saved["algorithm"] == config.algorithm.name
    algorithm, notes = _inherit(config, saved, whole)
    if actions != data.action_space and data.action_source != "data":
        if data.action_source == "flag":
            raise InputError(f"its actions are {actions}. Give the same --action-bounds, or none.")
        notes.append(f"Keeping the saved actions, {actions}, in place of {data.action_space}.")

    def differs(name: str) -> bool:
        return saved.get(name) != getattr(algorithm, name, None)

    if not whole or any(map(differs, _REWARD_SETTINGS)):
        units = dataclasses.replace(units, reward=fit_reward(algorithm, data))
    if not whole:
        notes.append(f"The saved run is {saved['algorithm']}, so only its actor is loaded.")
    loaded = ("networks/", "targets/") if whole else _ACTOR
    set_anew = tuple(
        f"networks/{network}"
        for name, network in algorithm.first_values.items()
        if name in config.chosen and differs(name)
    )
    weights = {
        name: array
        for name, array in under("state", checkpoint.arrays).items()
        if name.startswith(loaded) and not name.startswith(set_anew)
    }
    return Start(algorithm, units, weights, notes)


def _from_corl(path: Path, config: Config, data: Dataset) -> Start:
    steps = config.run.steps
    checkpoint = read_corl_checkpoint(path)
    with about(f"--init-from {path}"):
        if config.algorithm.name != "iql":
            raise InputError("it is a CORL IQL checkpoint. Train iql from it.")
        algorithm, notes = _inherit(config, checkpoint.settings, whole=True)
        units = fit_units(algorithm, data)
        theirs = checkpoint.observation_size, checkpoint.action_size
        ours = units.observation.size, data.action_space.size
        if theirs != ours:
            raise InputError(
                f"it has {theirs[0]} observations and {theirs[1]} actions, but the data has "
                f"{ours[0]} and {ours[1]}. Give the data that it was trained on."
            )
        if data.action_source == "data":
            raise InputError(
                "CORL scales its actions by the environment's bound, which the checkpoint does "
                "not hold. Give --env or --action-bounds."
            )
    notes.append(
        "A CORL checkpoint holds no normalisation statistics, so they come from --data, which "
        "must be the data that it was trained on."
    )
    # CORL multiplies every dimension by the first one's upper bound.
    plant = units.action.space
    assert plant.high is not None
    if plant.high[0] <= 0:
        raise InputError(
            f"--init-from {path}: CORL scales its actions by the first upper bound, which here is "
            f"{plant.high[0]:g}. Give the bounds that it was trained with."
        )
    bound = (plant.high[0],) * plant.size
    theirs_space = Box(plant.shape, tuple(-b for b in bound), bound)
    if theirs_space != plant:
        notes.append(
            f"CORL's actor acts {theirs_space}, whereas the plant takes actions {plant}. "
            + ("Training goes on in the plant's bounds." if steps else "The policy keeps CORL's.")
        )
        if not steps:
            units = dataclasses.replace(units, action=ActionTransform(theirs_space))
    return Start(algorithm, units, checkpoint.weights(units.action), notes)


def _inherit(config: Config, saved: Mapping[str, Any], whole: bool) -> tuple[Algorithm, list[str]]:
    """Fill the settings that the user left open with those that the saved weights assume."""
    algorithm, fields = config.algorithm, config.algorithm.fields()
    binding = (*algorithm.actor_architecture, *_OBSERVATION_SETTINGS)
    if whole:
        binding = (*binding, *algorithm.critic_architecture)
    taken: dict[str, Any] = {}
    for name in (*binding, *(_REWARD_SETTINGS if whole else ())):
        if name not in saved or name not in fields:
            continue
        value = fields[name].convert(saved[name])
        normalizing = taken.get("normalize_observations", algorithm.normalize_observations)
        if name == "observation_epsilon" and not normalizing:
            value = 0.0
        if value == getattr(algorithm, name):
            continue
        if name not in config.chosen:
            taken[name] = value
        elif name in binding:
            raise InputError(
                f"it was trained with {name} {saved[name]}, not {algorithm.to_dict()[name]}. "
                f"Leave {flag(name)} out."
            )
    settings = ", ".join(f"{name} {value}" for name, value in taken.items())
    notes = [f"Taken from the saved weights: {settings}."] if taken else []
    return dataclasses.replace(algorithm, **taken), notes


def _keep_what_fits(start: Start) -> Start:
    """Check the weights against the state that they will go into."""
    spec = Spec(start.units.observation.size, start.units.action.space.size, steps=1)
    algorithm = start.algorithm.resolved(spec)
    state = jax.eval_shape(lambda: algorithm.init(jax.random.key(0), spec))
    needed = shapes(state)
    weights = dict(start.weights)
    # A target that was not saved starts as a copy of its network.
    for name, array in start.weights.items():
        weights.setdefault(name.replace("networks/", "targets/", 1), array)
    weights = {name: array for name, array in weights.items() if name in needed}
    actor = {name: shape for name, shape in needed.items() if name.startswith(_ACTOR)}
    found = {name: array.shape for name, array in weights.items()}
    if any(found.get(name) != shape for name, shape in actor.items()) or any(
        needed[name] != shape for name, shape in found.items()
    ):
        raise InputError(
            f"its networks do not have the shapes of this {algorithm.name}'s. "
            "Start from a run of the same algorithm."
        )
    return dataclasses.replace(start, weights=weights)
