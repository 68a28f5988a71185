"""Small environments whose right answers are known, and some that misbehave."""

import os
import signal
import sys

import gymnasium as gym
import numpy as np
from helpers import HIGH, LOW, Tank

VALVES = "plants:Valves-v0"


class Valves(Tank):
    """The tank, with pumps that have three and five settings, not counted from zero."""

    def __init__(self):
        self.action_space = gym.spaces.MultiDiscrete([3, 5], start=[10, -2])

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = -np.abs(self.levels).sum()
        self.levels = self.levels + 0.3 * (action - [11, 0]) / [1, 2]
        return self.observe(), reward, False, False, {}


class ReversedTank(Tank):
    """Its pumps are plumbed the other way round."""

    def step(self, action):
        return super().step(np.clip(LOW + HIGH - action, LOW, HIGH))


class Rooms(gym.Env):
    """Three rooms. Knob 0 stays or moves on, and each knob's setting pays half of the reward."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.MultiDiscrete([2, 3])
    PAY = np.array([[0.4, 0], [0, -0.2], [2, 0]]), np.array([[0, 1, 0], [0.6, 0, -1], [0, 0, 1]])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = int(self.np_random.integers(3))
        return self.room, {}

    def step(self, action):
        reward = (self.PAY[0][self.room, action[0]] + self.PAY[1][self.room, action[1]]) / 2
        self.room = (self.room + int(action[0])) % 3
        return self.room, reward, False, False, {}

    @classmethod
    def optimal_q(cls, discount):
        """By value iteration over all six joint actions: (room, knob 0, knob 1)."""
        rewards = (cls.PAY[0][:, :, None] + cls.PAY[1][:, None, :]) / 2
        following = (np.arange(3)[:, None] + np.arange(2)) % 3
        q = np.zeros_like(rewards)
        for _ in range(500):
            q = rewards + discount * q.max(axis=(1, 2))[following][:, :, None]
        return q


class Knobs(gym.Env):
    """One-step episodes that pay for each knob at its wanted setting."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, wanted):
        self.action_space, self.wanted = action_space, wanted

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        # Always below zero, so that a choice that does not exist would look best.
        return np.zeros(1, np.float32), np.mean(action == self.wanted) - 2, True, False, {}


class Counter(gym.Env):
    """Observes [episode, step] in one reused array. Odd episodes terminate at step 3."""

    observation_space = gym.spaces.Box(0, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.state = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[:] = self.state[0] + 1, 0
        return self.state, {}

    def step(self, action):
        self.state[1] += 1
        episode, step = self.state
        return self.state, float(step), episode % 2 == 1 and step == 3, False, {}


class Recorded(gym.Wrapper):
    """Appends each seed and action to the lists that it is given."""

    def __init__(self, env, seeds=None, actions=None):
        super().__init__(env)
        self.seeds, self.actions = ([] if x is None else x for x in (seeds, actions))

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.actions.append(action)
        return super().step(action)


class Faulty(gym.Wrapper):
    """At its own step number `at`, does what `fault` names."""

    def __init__(self, env, fault, at):
        super().__init__(env)
        self.fault, self.left = fault, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        fault = self.fault if self.left == 0 else None
        if fault == "raise":
            raise RuntimeError("the pump is on fire")
        if fault == "exit":
            sys.exit(0)
        if fault == "huge":
            observation = observation * [1, 0] + [0, 1e39]
        if fault == "interrupt":
            os.kill(os.getpid(), signal.SIGINT)
        observation = observation * [1, np.nan] if fault == "observation" else observation
        return observation, np.inf if fault == "reward" else reward, *rest


class Unbounded(Tank):
    action_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def step(self, action):
        assert ((action >= LOW.min()) & (action <= HIGH.max())).all()
        return self.observe(), 0.0, False, False, {}


class Talking(Tank):
    action_space = gym.spaces.Text(5)


class Flaky(Tank):
    """As `fault` says, it raises, ends its process, or prints."""

    def __init__(self, fault=None):
        self.fault = fault

    def step(self, action):
        if self.fault == "raise":
            raise RuntimeError("=the pump is on fire")
        if self.fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        print("a step") if self.fault == "print" else None
        return super().step(action)


class Telling(Tank):
    """Its reward is the share of a GPU that its process has been given."""

    def step(self, action):
        share = os.environ["CUDA_VISIBLE_DEVICES"] and os.environ["XLA_CLIENT_MEM_FRACTION"]
        return self.observe(), float(share or 0), False, False, {}


def tank_demos():
    """D4RL-style arrays without rewards, from the best possible policy and a little noise."""
    env, rng, rows = gym.make("Tank-v0"), np.random.default_rng(0), []
    for episode in range(30):
        (observation, _), over = env.reset(seed=episode), False
        while not over:
            unit = -env.unwrapped.levels / 0.3 + rng.normal(0, 0.1, 2)
            action = np.clip(LOW + (unit + 1) / 2 * (HIGH - LOW), LOW, HIGH)
            following, _, _, over, _ = env.step(action)
            rows.append((observation, action, following, over))
            observation = following
    names = "observations", "actions", "next_observations", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def valve_logs(episodes=30):
    """D4RL-style arrays from valves that are set at random."""
    env, rows = gym.make("Valves-v0"), []
    env.action_space.seed(0)
    for episode in range(episodes):
        (observation, _), over = env.reset(seed=episode), False
        while not over:
            action = env.action_space.sample()
            following, reward, _, over, _ = env.step(action)
            rows.append((observation, action, reward, following, False, over))
            observation = following
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


gym.register("Valves-v0", Valves, max_episode_steps=10)
gym.register("ReversedTank-v0", ReversedTank, max_episode_steps=10)
gym.register("Rooms-v0", Rooms, max_episode_steps=2)
gym.register("Unbounded-v0", Unbounded, max_episode_steps=10)
gym.register("Talking-v0", Talking)
gym.register("Burning-v0", lambda: Faulty(Tank(), "raise", 37), max_episode_steps=10)
gym.register("Flaky-v0", Flaky, max_episode_steps=10)
gym.register("Telling-v0", Telling, max_episode_steps=10)
