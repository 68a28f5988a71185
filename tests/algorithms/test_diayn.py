import dataclasses
import math

import gymnasium as gym
import jax
import numpy as np
import pytest
from families import QUIET, TANKS, untrained_skills
from helpers import PLANT, final_arrays, linear, make_batch, same_arrays

import offbeat
from offbeat import DIAYN, InputError
from offbeat.algorithms.diayn import Classifier
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import State

POINT = "offbeat/PointGoal-v0"
SPEC = Spec(observation_size=8, action_size=1, steps=1, columns=(0, 0, 0, 0, 4))
# Skill k leads from the origin to the k-th unit vector.
ROWS = np.hstack([np.zeros((4, 4)), np.eye(4)]), np.hstack([np.eye(4), np.eye(4)])
BATCH = make_batch(ROWS[0], np.zeros((4, 1)), np.full(4, 99), ROWS[1], np.zeros(4))


def update(weights, **settings):
    algorithm = DIAYN(num_skills=4, hidden=(4,), **settings)
    networks = algorithm.init(jax.random.key(0), SPEC).networks
    networks["discriminator"] = Classifier(linear(weights), (0, 1, 2, 3))
    state = State.init(networks, 1, ["critics"])
    return algorithm.update(state, BATCH, jax.random.key(0))


@pytest.mark.parametrize(("certainty", "reward"), [(0, 0), (50, math.log(4))])
def test_a_uniform_classifier_pays_nothing_and_a_perfect_one_log_k(certainty, reward):
    metrics = update(certainty * np.eye(4))[1]
    assert metrics["skill_reward"] == pytest.approx(reward, abs=1e-6)
    assert metrics["discriminator_loss"] == pytest.approx(math.log(4) - reward, abs=1e-6)
    # These steps terminate, so the critics' target is that reward, and not the simulator's 99.
    assert metrics["mean_td_error"] < reward + 1 and metrics["alpha_value"] == pytest.approx(0.1)


def test_the_classifier_learns_from_the_next_state_at_its_own_rate():
    state, _ = update(np.zeros((4, 4)), discriminator_lr=0.5)
    weight = state.networks["discriminator"].net.layers[0].weight
    np.testing.assert_allclose(weight, np.eye(4) - 0.5, atol=1e-4)


def test_the_classifier_sees_only_the_chosen_columns_and_never_the_skill():
    spec = dataclasses.replace(SPEC, observation_size=9, columns=(0, 3, 0, 4))
    for dims, seen in (None, (0, 1, 2, 3, 4)), ((2, 1), (1, 2, 3, 4)), ((0,), (0,)):
        algorithm = DIAYN(num_skills=4, discriminator_dims=dims, discriminator_hidden=(7,))
        classifier = algorithm.init(jax.random.key(0), spec).networks["discriminator"]
        assert classifier.seen == seen and classifier.net.layers[0].weight.shape == (len(seen), 7)
    with pytest.raises(InputError, match="has 3, but the observation's columns are 0 to 2"):
        DIAYN(num_skills=4, discriminator_dims=(3,))._resolved(spec)


def test_skills_part_ways_in_the_chosen_column(tmp_path):
    algorithm = DIAYN(
        num_skills=3, hidden=(32, 32), batch_size=64, discriminator_dims=(1,), tau=0.05
    )
    run = offbeat.train(algorithm, env=POINT, steps=4000, out=tmp_path, progress=False)
    assert run.summary["skill_accuracy"] > 0.9 and run.config["eval_episodes"] == 12
    positions = np.zeros((3, 2))
    for _ in range(20):
        positions += run.policy(positions, skill=np.arange(3))
    assert np.diff(np.sort(positions[:, 1])).min() > 0.3


def test_a_run_ignores_rewards_resumes_exactly_and_starts_another(tmp_path):
    def train(name, env=TANKS, **settings):
        settings = {"steps": 150, "warmup_steps": 100, "checkpoint_every": 125} | settings
        algorithm = DIAYN(
            hidden=(8,), batch_size=8, **{} if "init_from" in settings else {"num_skills": 3}
        )
        return offbeat.train(
            algorithm, env=env, out=tmp_path / name, num_envs=2, **settings | QUIET
        )

    run = train("run")
    weights = final_arrays(run.path)
    scaled = train(
        "scaled", lambda: gym.wrappers.TransformReward(gym.make(TANKS), lambda r: -9 * r)
    )
    assert same_arrays(final_arrays(scaled.path), weights)

    max((run.path / "checkpoints").iterdir()).unlink()
    (run.path / "summary.json").unlink()
    assert same_arrays(final_arrays(offbeat.resume(run, progress=False).path), weights)

    copied = train("copied", steps=0, init_from=run).policy
    np.testing.assert_array_equal(copied([1000, 3], skill=2), run.policy([1000, 3], skill=2))


@pytest.mark.parametrize("actor", ["gaussian", "mcp"])
def test_the_policy_takes_a_skill(tmp_path, actor):
    policy = untrained_skills(tmp_path, actor=actor).policy
    rows = np.random.default_rng(0).normal(size=(3, 2))
    assert isinstance(policy, offbeat.SkillPolicy) and policy.num_skills == 3
    assert policy.observation_space.shape == (2,)
    each = policy(rows, skill=[0, 1, 2])
    for skill in range(3):
        np.testing.assert_allclose(policy(rows[skill], skill), each[skill], atol=1e-5)
        policy.with_skill(skill).save(tmp_path / "one")
        np.testing.assert_allclose(
            offbeat.load_policy(tmp_path / "one")(rows[skill]), each[skill], atol=1e-5
        )
    assert not np.allclose(policy(rows, 0), policy(rows, 1))
    assert not np.allclose(policy.sample(rows, 0, skill=1), policy(rows, 1))
    for skill, words in (
        (None, "Name one"),
        (3, "0 to 2"),
        (-1, "0 to 2"),
        (0.5, "whole"),
        ([0, 1], "shape"),
    ):
        with pytest.raises(InputError, match=words):
            policy(rows, skill)


def test_evaluate_and_collect_take_a_skill(cli, tmp_path):
    run = untrained_skills(tmp_path)

    def returns(*flags):
        return cli("evaluate", run.path, "--env", PLANT, "--episodes", 3, *flags, "--json").json[
            "returns"
        ]

    by_skill = np.array([returns("--skill", skill) for skill in range(3)])
    assert len(set(by_skill[:, 0])) == 3 and returns() == np.diag(by_skill).tolist()

    collect = "collect", run.path, "--env", PLANT, "--steps", 20, "--out"
    for name, flags, skills in ("one", ("--skill", 2), 2), ("all", (), np.repeat([0, 1], 10)):
        assert cli(*collect, tmp_path / name, *flags).status == 0
        data = offbeat.load_dataset(tmp_path / name)
        np.testing.assert_allclose(data.actions, run.policy(data.observations, skills), atol=1e-4)
    cli(*collect, tmp_path / "x", "--skill", 3).assert_refused("--skill", "0 to 2")
    cli("collect", "random", *collect[2:], tmp_path / "x", "--skill", 0).assert_refused("--skill")
    run.policy.with_skill(0).save(tmp_path / "plain")
    cli("evaluate", tmp_path / "plain", "--env", PLANT, "--skill", 0).assert_refused(
        "takes no skill"
    )
