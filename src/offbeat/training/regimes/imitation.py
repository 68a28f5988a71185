"""Imitation: online RL on a reward that is learned from demonstrations at the same time."""

import dataclasses
from typing import Any, cast

import numpy as np

from offbeat.algorithms.airl import AIRL
from offbeat.base.errors import InputError, count, listing, suggest
from offbeat.data.episodes import Episodes
from offbeat.learner.algorithm import Algorithm
from offbeat.replay.transition import Transition
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import Config
from offbeat.spaces.kinds import Box, column_names
from offbeat.training import data_sources, datasets
from offbeat.training.job import Job
from offbeat.training.problem import Problem
from offbeat.training.regimes.base import Loop
from offbeat.training.regimes.jax_loop import JaxLoop, runs_in_jax
from offbeat.training.regimes.online import ReplayRegime, schedule_warnings
from offbeat.training.regimes.online_loop import OnlineLoop
from offbeat.training.regimes.replay_loop import fit_to_steps
from offbeat.training.run_state import RunState
from offbeat.training.scalers import SHORTEST_WARMUP, fit_scalers, needing_statistics
from offbeat.training.schedule import Schedule
from offbeat.training.warm_start import Initialization


class ImitationRegime(ReplayRegime):
    """The first half of each batch is demonstrations, and the second the policy's own steps."""

    # A reward must be a function of the plant's own state, and a rate limit needs a history.
    unused = frozenset({"history", "max_move"})

    def find_dataset(self, config: Config, data: Episodes | None) -> tuple[Config, Episodes | None]:
        name = config.algorithm.name
        if config.run.reward_from:
            raise InputError(
                f"{name} learns its own reward. To carry one on, give --init-from in place of "
                "--reward-from."
            )
        if config.run.init_from and not data:
            config = data_sources.with_saved_dataset(config, demonstrations=True)
        if not (data or config.run.data):
            raise InputError(f"{name} learns from demonstrations. Give them with --data.")
        return data_sources.find_dataset(config, data, self.inputs)

    def schedule(self, config: Config, has_data: bool) -> Schedule:
        schedule = super().schedule(config, has_data)
        if config.online.logs_share is not None:
            raise InputError(
                f"{config.algorithm.name}'s discriminator takes as many demonstrations as steps of "
                "its own. For SAC's batch, give --demo-share in place of --logs-share."
            )
        settings = {**schedule.settings, "logs_share": None}
        return dataclasses.replace(schedule, fine_tunes=False, settings=settings)

    def check(self, config: Config, problem: Problem) -> tuple[Algorithm, Problem]:
        data, info = cast(Episodes, problem.data), self.inputs.info
        assumed = (None, info.time_limit, info.limit_override) if info else (None,)
        given = bool(config.data.time_limit) or data.time_limit not in assumed
        problem = dataclasses.replace(problem, data=_as_demonstrations(data, limit_given=given))
        # Kept, because the warm-up changes the units that the demonstrations are held in.
        algorithm, self._problem = super().check(config, problem)
        if not self.inputs.resuming:  # the run's config has numbers already
            algorithm = _with_column_numbers(cast(AIRL, algorithm), data)
        return algorithm, self._problem

    def initialize(self, config: Config, problem: Problem, schedule: Schedule) -> Initialization:
        if config.run.init_from:
            return super().initialize(config, problem, schedule)
        # A discriminator must see a column move that the expert held still, wherever its zero is.
        scalers = fit_scalers(config.algorithm, problem, ignore_offsets=True)
        # It sees the policy's states too, which spread far beyond an expert's.
        pooled = needing_statistics(config.algorithm) if schedule.warmup >= SHORTEST_WARMUP else ()
        return Initialization(config.algorithm, scalers, unfitted=pooled)

    def check_saved(self, algorithm: Algorithm, checkpoint: Checkpoint) -> None:
        super().check_saved(algorithm, checkpoint)
        if history := checkpoint.policy.history:
            raise InputError(
                f"it was trained with --history {history.steps}. {algorithm.name} takes none."
            )

    def warnings(self, job: Job, data: Episodes | None) -> list[str]:
        found = datasets.warnings(job, cast(Episodes, data), needs_exploration=False)
        return found + schedule_warnings(job)

    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        kind = JaxLoop if runs_in_jax(state.job, self.inputs.info, checkpoint) else OnlineLoop
        return kind(state, checkpoint, fit_scalers=self._fit_to_both)

    def _fit_to_both(self, state: RunState, steps: Transition) -> None:
        """As many rows of the demonstrations as of the warm-up, so that neither outweighs."""
        data = cast(Episodes, self._problem.data)
        shown = data.observations[self._problem.rows]
        rows = np.linspace(0, len(shown) - 1, len(steps.rewards)).round().astype(int)
        both: Any = np.concatenate([steps.observations, shown[rows]])
        fit_to_steps(state, dataclasses.replace(steps, observations=both), ignore_offsets=True)
        state.dataset, _ = self.offline_buffer(state.job.config, data, state.scalers)


def _with_column_numbers(algorithm: AIRL, data: Episodes) -> AIRL:
    """With numbers in place of the names among `reward_observations`."""
    if not algorithm.reward_observations:
        return algorithm
    names = data.origin.observation_names or column_names(data.observation_space, "observation")
    by_name = {name: number for number, name in enumerate(names)}
    by_number = {str(number): number for number in range(len(names))}
    columns: set[int] = set()
    for word in algorithm.reward_observations:
        meanings = {found[word] for found in (by_name, by_number) if word in found}
        if len(meanings) > 1:
            raise InputError(
                f"--reward-observations has {word}, which is one column's name and another's "
                "number. Rename that column."
            )
        if not meanings:
            raise InputError(
                f"--reward-observations has {word!r}, which is no observation."
                f"{suggest(word, names)} Give numbers from 0 to {len(names) - 1}, or names among "
                f"{listing(names)}."
            )
        columns |= meanings
    return dataclasses.replace(algorithm, reward_observations=tuple(map(str, sorted(columns))))


def _as_demonstrations(data: Episodes, limit_given: bool) -> Episodes:
    """Without the artefacts that a discriminator would learn."""
    lengths, terminated = data.episode_lengths, data.episode_terminated
    # A time limit taken for an ending would teach the policy to end its episodes. The simulator's
    # own limit has been allowed for, but the demonstrations may have had another.
    longest = int(lengths.max())
    alike = terminated & (lengths == longest)
    many = alike.sum() >= max(2, terminated.sum() / 4) and longest > 1
    if many and not data.has_timeouts and not limit_given:
        data = data.with_note(
            f"{alike.sum():,} terminations fall at step {longest:,}, which no episode outlasts, so "
            "they are taken for a time limit. If the task really ends there, give --time-limit "
            f"{longest + 1}.",
            episode_terminated=terminated & ~alike,
        )
    space = data.action_space
    if isinstance(space, Box):
        on_bounds = np.isclose(data.actions, space.low or 0) | np.isclose(
            data.actions, space.high or 0
        )
        if on_bounds.any():
            data = data.with_note(
                f"Actions lie on a bound at {count(int(on_bounds.any(axis=1).sum()), 'step')}. "
                "They are clipped to just inside it, where the policy has a density."
            )
    return data
