"""Small task families, some that misbehave, and short runs on them."""

import gymnasium as gym
import numpy as np
from helpers import Tank

import offbeat

TANKS = "families:Tanks-v0"
TINY = {"hidden": (8,), "batch_size": 4, "meta_batch_size": 3, "embedding_batch_size": 5}
TINY |= {"latent_dim": 2, "num_train_tasks": 4, "num_test_tasks": 2, "num_tasks_sample": 2}
TINY |= {"num_initial_steps": 25, "num_steps_per_epoch": 3}
QUIET = {"eval_episodes": 0, "progress": False}


class Tanks(Tank):
    """A task is the pair of levels to reach. An overflow ends the episode, so lengths differ."""

    goal = np.zeros(2)

    def draw_tasks(self, count, rng, held_out):
        return rng.uniform(-1, 1, (count, 2))

    def set_task(self, task):
        self.goal = task

    def step(self, action):
        observation, *_ = super().step(action)
        overflowed = bool(np.abs(self.levels).max() > 1.2)
        return observation, -np.abs(self.levels - self.goal).sum(), overflowed, False, {}


class Faulty(Tanks):
    def __init__(self, fault):
        self.fault = fault

    def draw_tasks(self, count, rng, held_out):
        faults = {"empty": [], "same": [np.zeros(2)], "chance": np.random.rand(count, 2)}
        return faults.get(self.fault, super().draw_tasks(count, rng, held_out))

    def set_task(self, task):
        if self.fault == "raises":
            raise KeyError("no such tank")
        if self.fault == "spaces" and task[0] > 0:
            self.observation_space = gym.spaces.Box(-1, 1, (3,))
        super().set_task(task)


class FarTank(Tank):
    def observe(self):
        return super().observe() + np.array([0, 5000])


gym.register("FarTank-v0", FarTank, max_episode_steps=10)
gym.register("Tanks-v0", Tanks, max_episode_steps=10)
gym.register("FaultyTanks-v0", Faulty, max_episode_steps=10)


def untrained_skills(folder, env=TANKS, **settings):
    algorithm = offbeat.DIAYN(**{"hidden": (8,), "num_skills": 3} | settings)
    return offbeat.train(algorithm, env=env, steps=0, out=folder / "diayn", **QUIET)


def untrained(algorithm, folder, **settings):
    skills = {"skills": untrained_skills(folder)} if isinstance(algorithm, offbeat.Kant) else {}
    return offbeat.train(
        algorithm, env=TANKS, steps=0, out=folder / "run", **skills, **QUIET, **settings
    )


def play(policy, env, seed, observe=True):
    """One episode as a user would run it. Returns its steps."""
    observation, _ = env.reset(seed=seed)
    steps, done = [], False
    while not done:
        action = policy(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        done = terminated or truncated
        steps.append((observation, action, reward, following, done))
        if observe:
            policy.observe(*steps[-1])
        observation = following
    return steps
