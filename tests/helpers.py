"""Small logs, a small plant and other things that many tests share."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import offbeat
from offbeat.data.dataset import episodes_of
from offbeat.learner.compiled import compile_block, init_carry
from offbeat.learner.state import State
from offbeat.nn.mlp import MLP, Linear
from offbeat.policy.load import make_policy
from offbeat.replay.transition import Transition
from offbeat.runs.checkpoints import load_latest
from offbeat.training.configs import make_config
from offbeat.training.setup import set_up

TESTS = Path(__file__).parent
SMALL = {"hidden": (16, 16), "batch_size": 32}
SMALL_FLAGS = "--hidden", 16, 16, "--batch-size", 32
PLANT = "helpers:Tank-v0"
LOW, HIGH = np.array([0.0, -30.0]), np.array([0.1, 10.0])


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, *words):
        assert self.status == 2, self.err
        assert self.out == ""
        assert self.err.startswith("error: ") and self.err.count("\n") == 1, self.err
        for word in words:
            assert str(word) in self.err


def command_line(text, **places):
    """The words of a command, with each {name} filled in. A path with spaces stays one word."""
    return [word.format(**places) for word in text.split()]


def spawn(*arguments, python=("-m", "offbeat"), **environment):
    """Start a real process that can import this module."""
    return subprocess.Popen(
        [sys.executable, *python, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(TESTS)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return Result(process.returncode, out, err)


class Tank(gym.Env):
    """Two levels to bring to zero, with two pumps whose ranges are lopsided and unlike."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(LOW, HIGH, dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels = self.np_random.uniform(-1, 1, 2)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        # The reward is for where the levels were, so only a look ahead shows what an action did.
        reward = -np.abs(self.levels).sum()
        self.levels = self.levels + 0.3 * (2 * (action - LOW) / (HIGH - LOW) - 1)
        return self.observe(), reward, False, False, {}

    def observe(self):
        return self.levels * [0.001, 50] + [1000, 0]


gym.register("Tank-v0", Tank, max_episode_steps=10)


def tank_logs(episodes=30, seed=0):
    """D4RL-style arrays from pumps that run at random."""
    return {name: array.copy() for name, array in _simulate_tank(episodes, seed).items()}


@functools.cache
def _simulate_tank(episodes, seed):
    env, rng, rows = gym.make("Tank-v0"), np.random.default_rng(seed), []
    for episode in range(episodes):
        observation, _ = env.reset(seed=1000 * seed + episode)
        over = False
        while not over:
            action = rng.uniform(LOW, HIGH)
            following, reward, _, over, _ = env.step(action)
            rows.append((observation, action, reward, following, False, over))
            observation = following
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def tank_data(episodes=30):
    return offbeat.Dataset.from_arrays(**tank_logs(episodes), env=PLANT)


def tank_file(folder, **changes):
    arrays = {name: a for name, a in (tank_logs() | changes).items() if a is not None}
    np.savez(folder / "tank.npz", **arrays)
    return folder / "tank.npz"


def with_rewards(data, rewards):
    return offbeat.Dataset(dataclasses.replace(episodes_of(data), rewards=rewards))


def counting_logs(steps=6, **columns):
    """Row i observes i, so a transition shows which rows it joins."""
    rows = np.arange(steps, dtype=np.float32)
    return {"observations": rows[:, None], "actions": rows[:, None], "rewards": rows} | columns


def flags(steps, *rows):
    return np.isin(np.arange(steps), rows)


def pairs(data):
    """Each transition of counting logs, as (observation, next observation or 'end')."""
    found = data.transitions()
    rows = zip(found["observations"], found["next_observations"], found["terminals"], strict=True)
    return [(float(s[0]), "end" if terminal else float(n[0])) for s, n, terminal in rows]


def warned(data, words):
    return any(words in warning for warning in data.warnings)


def set_up_run(algorithm, data, env=None, **settings):
    """A run's set-up, which writes nothing."""
    config = make_config(algorithm, settings, frozenset())
    return set_up(config, Path("unwritten"), episodes_of(data), env)


def policy_of(job, state):
    return make_policy(job.policy(state, job.scalers))


def fit(algorithm, data, steps, seed=0):
    """Train on the compiled core with no run folder. Returns the job, the state and the metrics."""
    job = set_up_run(algorithm, data, steps=steps).job
    algorithm = job.config.algorithm
    carry = init_carry(algorithm, job.spec, job.dataset, seed)
    block = compile_block(algorithm, carry, job.dataset, seed)
    carry = block(carry, job.dataset, steps - max(1, steps // 10))
    carry = block(carry.take_metrics()[0], job.dataset, steps)
    assert carry.is_finite()
    return job, carry.state, carry.take_metrics()[1]


def final_arrays(folder):
    return load_latest(Path(folder)).arrays


def same_arrays(first, second):
    return first.keys() == second.keys() and all(
        first[name].tobytes() == second[name].tobytes() for name in first
    )


def make_batch(
    observations, actions, rewards, next_observations, discounts, weights=None, **extras
):
    size = len(rewards)
    weights = np.ones(size) if weights is None else weights
    given = observations, actions, rewards, next_observations, discounts, weights
    usual = {
        "next_actions": np.zeros(np.shape(actions), "f"),
        "has_next_action": np.ones(size, bool),
    }
    extras = {name: jnp.asarray(value) for name, value in (usual | extras).items()}
    return Transition(*(jnp.asarray(x, jnp.float32) for x in given), extras)


def gradients_of(move, *arguments):
    """The gradient that `move` steps each network by, before any clipping; and its own result."""
    gradients, descend = {}, State.descend

    def record(state, name, gradient, *rest):
        gradients[name] = gradient
        return descend(state, name, gradient, *rest)

    with mock.patch.object(State, "descend", record):
        return gradients, move(*arguments)


def linear(weights, bias=0.0):
    """A network with no hidden layer, whose output has a closed form."""
    weights = jnp.array(weights, jnp.float32).reshape(len(weights), -1)
    return MLP((Linear(weights, jnp.full(weights.shape[1], bias, jnp.float32)),))


def recorded_network(recorded, name):
    layers = ((recorded[f"{name}/{i}/w"], recorded[f"{name}/{i}/b"]) for i in range(3))
    return MLP(tuple(Linear(jnp.array(w), jnp.array(b)) for w, b in layers))


def assert_close(actual, expected, tolerance=1e-4):
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    assert actual
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.shape(ours) == np.shape(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
