"""Logs and a simulator's steps, paid by a learned reward in place of their own."""

import dataclasses

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError, about
from offbeat.data.episodes import Episodes
from offbeat.learner.algorithm import Algorithm, ValueAlgorithm
from offbeat.policy.reward import Reward, check_fit, of_rows
from offbeat.training.task import Task

# Rows are labelled in chunks that allow for hidden layers this wide.
_WIDTH = 256
NO_ENDING = (
    "Episodes terminate here, but the reward never learned what an ending is worth, so its sign "
    "decides whether ending pays. --reward-offset shifts that."
)


def check_use(reward: Reward, algorithm: Algorithm, task: Task) -> None:
    if algorithm.imitates:
        raise InputError(
            f"{algorithm.name} learns its own reward. To carry one on, give --init-from in place "
            "of --reward-from."
        )
    if not algorithm.needs_rewards:
        raise InputError(
            f"--reward-from does nothing, since {algorithm.name} uses no rewards. Leave it out."
        )
    with about("--reward-from"):
        check_fit(reward, task.observation_space, task.action_space, task.owner)
        if (
            isinstance(algorithm, ValueAlgorithm)
            and algorithm.discount == 1
            and reward.absorbing_reward
        ):
            raise InputError("it pays for ever after a termination. Give a --discount below 1.")


def labelled(data: Episodes, reward: Reward) -> Episodes:
    rewards, terminated = np.empty(data.num_steps, np.float32), data.terminal_rows()
    for rows in chunks(data.num_steps, _WIDTH):
        following = data.next_observations(np.arange(rows.start, rows.stop))
        steps = data.observations[rows], data.actions[rows], following, terminated[rows]
        rewards[rows] = of_rows(reward, *steps)
    if terminated.any() and reward.absorbing_reward is None:
        data = data.with_note(NO_ENDING)
    if data.rewards is None:
        return dataclasses.replace(data, rewards=rewards)
    return data.with_note("The data's own rewards give way to --reward-from.", rewards=rewards)
