"""Starting from saved weights: an offbeat run, one of its checkpoints, or CORL's."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np

from offbeat.algorithms.registry import reference
from offbeat.base.errors import InputError, about
from offbeat.base.store import under
from offbeat.data.episodes import same_period
from offbeat.data.validation import check_choices
from offbeat.importers.corl_checkpoint import CORL_ALGORITHM, read_corl_checkpoint
from offbeat.importers.torch_file import is_torch_file
from offbeat.learner.algorithm import Algorithm, Spec, deciding_network
from offbeat.learner.state import shapes
from offbeat.policy.reward import REWARD_FILE
from offbeat.runs.checkpoints import Checkpoint, load_latest
from offbeat.runs.config import Config
from offbeat.spaces.action_transforms import ContinuousActionTransform
from offbeat.spaces.kinds import Box, Discrete, Mixed, column_choices, knows_values, same_layout
from offbeat.spaces.transforms import Scalers
from offbeat.training.inherit import REWARD_SETTINGS, inherit
from offbeat.training.problem import Problem, can_learn
from offbeat.training.scalers import fit_reward, fit_scalers, needing_statistics
from offbeat.training.schedule import Schedule


@dataclass(frozen=True)
class Initialization:
    """What a run starts from."""

    algorithm: Algorithm
    scalers: Scalers
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # named as in the state
    notes: list[str] = field(default_factory=list)
    unfitted: tuple[str, ...] = ()  # the scalers that only a warm-up in the simulator can fit


_reader: ContextVar[Callable[[str], Checkpoint | None]] = ContextVar("reader")


@contextmanager
def reading_once() -> Iterator[None]:
    """Several checks ask for the saved checkpoint, and one with a replay is large."""
    token = _reader.set(functools.cache(_read_checkpoint))
    try:
        yield
    finally:
        _reader.reset(token)


def saved_checkpoint(source: str) -> Checkpoint | None:
    """The checkpoint that `--init-from` names, or None if it is CORL's."""
    return _reader.get(_read_checkpoint)(source)


def _read_checkpoint(source: str) -> Checkpoint | None:
    path = Path(source)
    if not path.exists():
        raise InputError(f"--init-from {source}: no such run or file. Check the path.")
    if path.is_file() and is_torch_file(path):
        return None
    checkpoint = load_latest(path) if path.is_dir() else Checkpoint.read(path)
    if checkpoint is None:
        raise InputError(f"--init-from {source} has no checkpoints. Give a run folder.")
    return checkpoint


def run_of(source: Path) -> Path:
    """The run that a folder or one of its checkpoints belongs to."""
    return source if source.is_dir() else source.parent.parent


def is_same(algorithm: Algorithm, checkpoint: Checkpoint) -> bool:
    return checkpoint.config["algorithm"] in (algorithm.name, reference(type(algorithm)))


def warm_start(config: Config, problem: Problem, schedule: Schedule) -> Initialization:
    """Saved weights, with the architecture and the scalers that they were learned in.

    Optimisers and schedules start afresh: to go on with a run exactly, resume it.
    """
    source = str(config.run.init_from)
    checkpoint = saved_checkpoint(source)
    if checkpoint is None:
        start = _from_corl(Path(source), config, problem, schedule.steps)
    with about(f"--init-from {source}"):
        return _keep_what_fits(
            _from_run(checkpoint, config, problem, schedule.online) if checkpoint else start
        )


def _from_run(
    checkpoint: Checkpoint, config: Config, problem: Problem, online: bool
) -> Initialization:
    same, scalers = is_same(config.algorithm, checkpoint), checkpoint.scalers
    saved = config.algorithm._migrated(checkpoint.config) if same else checkpoint.config
    history = scalers.history.steps if scalers.history else 0
    if config.data.history not in (0, history):
        raise InputError(f"it was trained with --history {history}. Give that, or leave it out.")
    _check_observations(checkpoint, problem)
    # Most other algorithms' critics mean something else, even where their shapes agree.
    categorical = saved.get("atoms") or getattr(config.algorithm, "atoms", 0)
    whole = same or (saved["algorithm"] in config.algorithm._kin and not categorical)
    algorithm, notes = inherit(config, saved, whole, carrying_on=same and online)
    notes += _check_actions(scalers.action.space, saved["algorithm"], algorithm, problem)

    def differs(name: str) -> bool:
        return name in algorithm.fields() and saved.get(name) != getattr(algorithm, name)

    unfitted = tuple(checkpoint.online.info["unfitted"]) if checkpoint.online else ()
    if unfitted:
        raise InputError("it stopped in its warm-up, and has learned nothing. Resume it first.")
    # The saved run's own copy of a learned reward is that same reward.
    own = str(run_of(Path(str(config.run.init_from))) / REWARD_FILE)
    learned = bool(saved.get("reward_from") or checkpoint.reward)
    same_rewards = {own, saved.get("reward_from") or own} if learned else {None}
    other_reward = config.run.reward_from not in same_rewards
    if learned and not config.run.reward_from and algorithm._needs_rewards:
        notes.append(
            "The saved run had a learned reward, but this one learns from the true one. To keep "
            f"the learned one, give --reward-from {own}."
        )
    if not whole or other_reward or any(map(differs, REWARD_SETTINGS)):
        scalers = dataclasses.replace(scalers, reward=fit_reward(algorithm, problem.logs))
        if not problem.logs and "reward" in needing_statistics(algorithm):
            unfitted = ("reward",)
    weights = under("state", checkpoint.arrays)
    if not whole:
        notes.append(f"The saved run is {saved['algorithm']}, so only its actor is loaded.")
    if not same and not scalers.action.spec.heads:
        weights = algorithm._adopt(weights, scalers.action.space.size)
    loaded = ("networks/", "targets/") if whole else "networks/actor/"
    set_anew = tuple(
        f"networks/{network}"
        for name, network in algorithm._first_values.items()
        if name in config.chosen and differs(name)
    )
    weights = {
        name: array
        for name, array in weights.items()
        if name.startswith(loaded) and not name.startswith(set_anew)
    }
    return Initialization(algorithm, scalers, weights, notes, unfitted)


def _check_observations(checkpoint: Checkpoint, problem: Problem) -> None:
    """Also the layout and names of the actions, which go with them."""
    policy, data = checkpoint.policy, problem.data
    for what, theirs, ours in (
        ("observations", policy.own_observation.space, problem.observation_space),
        ("actions", policy.action.space, problem.action_space),
    ):
        fits = same_layout(theirs, ours)
        if fits and not data and what == "observations":
            fits = knows_values(theirs, ours)
        if not fits:
            raise InputError(
                f"its {what} are {theirs}, and those of {problem.owner} are {ours}. "
                f"Check {'--data' if data else '--env'}."
            )
    if policy.labels != (labels := dict(problem.origin.labels)):
        raise InputError(
            f"its categories are {policy.labels}, and those of {problem.owner} are {labels}. "
            "Give logs with the same; the old ones can be among them."
        )
    if policy.formulas and not problem.logs:
        raise InputError(
            f"its observations have the formula {next(iter(policy.formulas))!r}, which "
            f"{problem.owner} does not compute. Train on the columns themselves."
        )
    if not (data := problem.logs):
        return
    if policy.period and data.period and not same_period(policy.period, data.period):
        raise InputError(
            f"its period is {policy.period:g}, and that of the data is {data.period:g}. Resample "
            f"them with --period {policy.period:g}."
        )
    for table in data.observations, data.extra_observations:
        check_choices(table, policy.own_observation.space, "observations", _row_of_the_data)
    for saved_names, names in (
        (policy.observation_names, data.origin.observation_names),
        (policy.action_names, data.origin.action_names),
    ):
        if saved_names and names and saved_names != names:
            raise InputError(f"its columns are {saved_names}, not {names}. Use the same, in order.")


def _check_actions(
    saved: Box | Discrete, saved_name: str, algorithm: Algorithm, problem: Problem
) -> list[str]:
    """The saved actions stay, because the weights assume them. Returns any note about that."""
    ours = problem.action_space
    ours = algorithm._actions_for(ours) if isinstance(ours, Box) else ours
    if not can_learn(algorithm, saved):
        raise InputError(
            f"its actions are {saved}, which {algorithm.name} cannot learn. Train {saved_name}."
        )
    pairs = zip(column_choices(saved), column_choices(ours), strict=True)
    if any(own and not theirs for theirs, own in pairs) and problem.action_source != "data":
        raise InputError(
            f"its actions are {saved}, and those of {problem.owner} are {ours}. Use another run."
        )
    if problem.data and (isinstance(problem.action_space, Discrete) or isinstance(saved, Mixed)):
        check_choices(problem.data.actions, saved, "actions", _row_of_the_data)
    if saved == ours or problem.action_source == "data":
        return []
    if problem.action_source == "flag" and isinstance(problem.action_space, Box):
        raise InputError(f"its actions are {saved}. Give the same --action-bounds, or none.")
    return [f"Keeping the saved actions, {saved}, in place of {ours}."]


def _row_of_the_data(row: int) -> str:
    return f"row {row} of the data"


def _from_corl(path: Path, config: Config, problem: Problem, steps: int) -> Initialization:
    checkpoint, data = read_corl_checkpoint(path), problem.data
    with about(f"--init-from {path}"):
        if config.data.history:
            raise InputError("CORL's networks see no history. Leave --history out.")
        if config.algorithm.name != CORL_ALGORITHM:
            raise InputError(
                f"it is a CORL {CORL_ALGORITHM.upper()} checkpoint. Train {CORL_ALGORITHM} from it."
            )
        if not data or any(column_choices(data.action_space)):
            raise InputError(
                "a CORL checkpoint needs the continuous logs that it was trained on. "
                "Give them with --data."
            )
        algorithm, notes = inherit(config, checkpoint.settings, whole=True)
        scalers = fit_scalers(algorithm, problem)
        theirs = checkpoint.observation_size, checkpoint.action_size
        ours = scalers.observation.size, data.action_space.size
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
    plant = scalers.action.space
    assert isinstance(plant, Box) and plant.high is not None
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
            plant = theirs_space
    action = ContinuousActionTransform(plant)
    return Initialization(
        algorithm, dataclasses.replace(scalers, action=action), checkpoint.weights(action), notes
    )


def _keep_what_fits(start: Initialization) -> Initialization:
    """Check the weights against the state that they will go into."""
    scalers, algorithm = start.scalers, start.algorithm
    sizes = scalers.observation.size, scalers.action.space.size
    spec = Spec(
        *sizes, steps=1, heads=scalers.action.spec.heads, columns=scalers.observation.widths
    )
    state = jax.eval_shape(lambda: algorithm.init(jax.random.key(0), spec))
    needed = shapes(state)
    weights = dict(start.weights)
    # A target that was not saved starts as a copy of its network.
    for name, array in start.weights.items():
        weights.setdefault(name.replace("networks/", "targets/", 1), array)
    prefix = f"networks/{deciding_network(state.networks)}/"
    # An actor that has no use for a saved spread still acts the same.
    left_over = [n for n in weights.keys() - needed if n.startswith(prefix) and "log_std" not in n]
    missing = [name for name in needed.keys() - weights if name.startswith(prefix)]
    weights = {name: array for name, array in weights.items() if name in needed}
    if left_over or missing or any(needed[name] != w.shape for name, w in weights.items()):
        raise InputError(
            f"its networks do not have the shapes of this {algorithm.name}'s. "
            "Start from a run of the same algorithm."
        )
    return dataclasses.replace(start, weights=weights)
