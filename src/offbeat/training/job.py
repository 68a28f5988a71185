"""A job: everything that a run needs, checked before anything is compiled or written."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.version import __version__
from offbeat.core.algorithm import Algorithm, Spec, ValueAlgorithm
from offbeat.core.state import State
from offbeat.data.dataset import Dataset
from offbeat.data.formats.stored import fingerprint
from offbeat.envs.make import EnvSource
from offbeat.policy.policy import Policy
from offbeat.replay.buffer import Replay
from offbeat.replay.fill import fill_replay, value_range
from offbeat.runs.config import Config
from offbeat.spaces.kinds import Discrete
from offbeat.spaces.transforms import Units
from offbeat.training.units import fit_units
from offbeat.training.warm_start import Start, warm_start


@dataclass(frozen=True)
class Job:
    """It holds no Dataset, so a file's arrays can be freed once they are on the device."""

    config: Config
    spec: Spec
    units: Units
    replay: Replay
    weights: dict[str, np.ndarray]  # saved weights to start from
    env: EnvSource | None
    data_facts: dict[str, Any]
    column_names: tuple[tuple[str, ...] | None, tuple[str, ...] | None]
    value_range: tuple[float, float] | None  # of Q, in network units
    warnings: list[str]

    def policy(self, state: State) -> Policy:
        provenance = {
            "offbeat_version": __version__,
            "algorithm": self.config.algorithm.name,
            "steps": int(state.step),
            "seed": self.config.run.seed,
            "env": self.config.run.env,
            "hyperparameters": self.config.algorithm.to_dict(),
            "data": self.data_facts,
        }
        actor, units = self.config.algorithm.policy(state), self.units
        return Policy(actor, units.observation, units.action, *self.column_names, provenance)


def prepare(
    config: Config, data: Dataset, env: EnvSource | None, units: Units | None = None
) -> Job:
    """Check the job and put its data on the device. A resumed run brings its own `units`."""
    algorithm, run = config.algorithm, config.run
    drawn = _drawn_steps(algorithm, data)
    if units:
        start = Start(algorithm, units)
    elif run.init_from:
        start = warm_start(config, data)
    else:
        start = Start(algorithm, fit_units(algorithm, data))
    spec = Spec(
        start.units.observation.size, data.action_space.size, run.steps, bool(run.init_from)
    )
    algorithm = start.algorithm.resolved(spec)

    if isinstance(algorithm, ValueAlgorithm):
        replay = fill_replay(data, start.units, drawn, algorithm.discount, algorithm.needs_returns)
        bounds = value_range(np.asarray(replay.rewards), data.terminal_rows(), algorithm.discount)
    else:
        replay, bounds = fill_replay(data, start.units, drawn, discount=None), None
    if run.init_from and data.action_source == "data":
        # Saved weights bring their own bounds, so the warnings must be about those.
        data = dataclasses.replace(
            data, action_space=start.units.action.space, action_source="file"
        )
    return Job(
        config=dataclasses.replace(config, algorithm=algorithm),
        spec=spec,
        units=start.units,
        replay=replay,
        weights=start.weights,
        env=env,
        data_facts=_facts(data),
        column_names=(data.origin.observation_names, data.origin.action_names),
        value_range=bounds,
        warnings=[*data.warnings, *start.notes, *algorithm.cautions(spec)],
    )


def _drawn_steps(algorithm: Algorithm, data: Dataset) -> np.ndarray:
    """Which steps the algorithm can learn from; an error if it can use none."""
    if isinstance(data.action_space, Discrete):
        mend = "If they are continuous, give --action-bounds LOW HIGH."
        raise InputError(
            f"{algorithm.name} learns continuous actions, but the data's are {data.action_space}. "
            + (mend if data.action_source == "data" else "Use data with continuous actions.")
        )
    drawn = np.ones(data.num_steps, bool)
    if isinstance(algorithm, ValueAlgorithm):
        if data.rewards is None:
            raise InputError(
                f"{algorithm.name} needs rewards, and the data has none. Add them, or train bc."
            )
        drawn = data.usable()
        if not drawn.any():
            raise InputError(
                "the data has no transitions: no step terminates or has a known next observation. "
                "Log next observations or longer episodes, or train bc."
            )
    episodes = algorithm.choose_episodes(None if data.rewards is None else data.episode_returns)
    return drawn if episodes is None else drawn & np.repeat(episodes, data.episode_lengths)


def _facts(data: Dataset) -> dict[str, Any]:
    scores = data.origin.reference_scores
    return {
        "sha256": fingerprint(data),
        "episodes": data.num_episodes,
        "steps": data.num_steps,
        "return_mean": None if data.rewards is None else float(data.episode_returns.mean()),
        "env": data.origin.env_id,
        "reference_scores": scores and list(scores),
    }
