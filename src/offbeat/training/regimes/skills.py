"""Skill discovery: online RL with each episode's skill as a part of its observations."""

import dataclasses
from typing import Any, cast

import jax
import numpy as np

from offbeat.algorithms.diayn import DIAYN
from offbeat.base.ops import NUMPY
from offbeat.data.episodes import Episodes
from offbeat.data.options import DataOptions
from offbeat.envs.simulator import Episode, Simulator
from offbeat.envs.wrappers import WithSkill, on_training_tasks
from offbeat.evaluation.rollout import Evaluation, roll_out
from offbeat.learner.algorithm import Algorithm
from offbeat.policy.load import make_policy
from offbeat.policy.mlp import mlp
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import Config
from offbeat.spaces.kinds import column_names, discrete, group
from offbeat.spaces.transforms import ObservationTransform, input_columns
from offbeat.training.job import Job
from offbeat.training.problem import Problem
from offbeat.training.regimes.base import EVALUATION_SEED, Loop, require_same
from offbeat.training.regimes.online import ReplayRegime
from offbeat.training.regimes.online_loop import OnlineLoop
from offbeat.training.run_state import RunState
from offbeat.training.samples import rounded
from offbeat.training.schedule import Schedule
from offbeat.training.warm_start import Initialization

# The settings that do nothing in a regime that can take no dataset.
WITHOUT_DATA = frozenset(
    {"data", "reward_from", "online_steps", "logs_share", "device_memory", "max_move"}
    | DataOptions.fields().keys() - {"action_bounds"}
)
_MOST_PATHS, _MOST_POINTS = 32, 100


class SkillsRegime(ReplayRegime):
    unused = WITHOUT_DATA
    # Random steps belong to no skill, so they only confuse a discriminator of skills.
    steps_per_warmup_step = 20

    def initialize(self, config: Config, problem: Problem, schedule: Schedule) -> Initialization:
        start = super().initialize(config, problem, schedule)
        if config.run.init_from:
            return start
        own, skills = start.scalers.observation, cast(DIAYN, config.algorithm).num_skills
        space = group([own.space, discrete(skills)])
        pairs = ObservationTransform(space, np.append(own.mean, 0), np.append(own.scale, 1))
        scalers = dataclasses.replace(start.scalers, observation=pairs, num_skills=skills)
        return dataclasses.replace(start, scalers=scalers)

    def check_saved(self, algorithm: Algorithm, checkpoint: Checkpoint) -> None:
        require_same(algorithm, checkpoint)

    def warnings(self, job: Job, data: Episodes | None) -> list[str]:
        held = cast(DIAYN, job.algorithm).skill_hold
        what = "skill in evaluations" if held else "skill"
        return super().warnings(job, data) + time_limit_warning(job, what)

    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        skills, hold = state.scalers.num_skills, cast(DIAYN, state.job.algorithm).skill_hold
        return OnlineLoop(
            state,
            checkpoint,
            lambda env: WithSkill(on_training_tasks(env, state.seed), skills, hold),
        )

    def open_evaluation(self, state: RunState) -> Simulator:
        return state.open_simulator(lambda env: on_training_tasks(env, state.seed))

    def evaluate(self, state: RunState, env: Simulator) -> tuple[Evaluation, dict[str, float]]:
        """Also how often the discriminator names the skill from one step of these episodes."""
        classifier = jax.device_get(state.carry.state.networks["discriminator"])
        skills = state.scalers.num_skills
        layers, inputs = classifier.net.to_numpy(), state.scalers.own_observation
        right: list[float] = []
        visited: list[np.ndarray] = []

        def recognize(episode: Episode) -> None:
            rows = inputs(episode.observations)
            guesses = mlp(NUMPY, layers, classifier.features(rows[:-1], rows[1:], NUMPY))
            right.append(np.mean(guesses.argmax(axis=1) == len(right) % skills))
            visited.append(episode.observations)

        policy = make_policy(self.policy(state))
        result = roll_out(policy, env, state.eval_episodes, EVALUATION_SEED, recognize)
        state.figures["paths"] = _paths(visited, inputs, np.array(classifier.seen), skills)
        return result, {"skill_accuracy": float(np.mean(right))}

    def finish(self, state: RunState) -> dict[str, Any]:
        return {"skill_accuracy": state.run.metrics[-1].get("skill_accuracy")}


def time_limit_warning(job: Job, what: str) -> list[str]:
    warning = (
        f"The environment has no time limit, and the {what} changes only between episodes. Unless "
        "they end by themselves, give --max-episode-steps."
    )
    return [] if job.spec.time_limit else [warning]


def _paths(
    episodes: list[np.ndarray], inputs: ObservationTransform, seen: np.ndarray, skills: int
) -> dict[str, Any]:
    """The episodes in the two columns that differ most, of those the discriminator sees."""
    owners = input_columns(inputs.widths)
    spreads = np.std([inputs.standardize(rows).mean(axis=0) for rows in episodes], axis=0)
    columns = sorted(sorted(set(owners[seen].tolist()), key=lambda c: -spreads[c])[:2])
    names, drawn = column_names(inputs.space, "observation"), []
    for number, rows in enumerate(episodes[:_MOST_PATHS]):
        steps = np.arange(len(rows))[:: -(-len(rows) // _MOST_POINTS)]
        x, y = [steps, *(rows[steps, column] for column in columns)][-2:]
        drawn.append([number % skills, rounded(x), rounded(y)])
    return {"axes": ["step", *(names[column] for column in columns)][-2:], "episodes": drawn}
