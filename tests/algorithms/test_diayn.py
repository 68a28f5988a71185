import dataclasses
import math
import shutil

import gymnasium as gym
import jax
import numpy as np
import pytest
from families import QUIET, TANKS, untrained_skills
from helpers import PLANT, command_line, final_arrays, linear, make_batch, same_arrays

import offbeat
from offbeat import DIAYN, InputError
from offbeat.base.store import under
from offbeat.envs.wrappers import WithSkill
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import State
from offbeat.runs.checkpoints import load_latest

POINT = "offbeat/PointGoal-v0"
SPEC = Spec(observation_size=8, action_size=1, steps=1, columns=(0, 0, 0, 0, 4))
# Skill k leads from the origin to the k-th unit vector.
ROWS = np.hstack([np.zeros((4, 4)), np.eye(4)]), np.hstack([np.eye(4), np.eye(4)])
BATCH = make_batch(ROWS[0], np.zeros((4, 1)), np.full(4, 99), ROWS[1], np.zeros(4))


def update(weights, batch=BATCH, **settings):
    algorithm = DIAYN(num_skills=4, hidden=(4,), **settings)
    networks = algorithm.init(jax.random.key(0), SPEC).networks
    networks["discriminator"] = dataclasses.replace(networks["discriminator"], net=linear(weights))
    state = State.init(networks, 1, ["critics"])
    return algorithm.update(state, batch, jax.random.key(0))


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


def test_a_slow_plants_changes_tell_skills_apart_where_its_states_cannot():
    start = np.hstack([np.full((4, 4), 3), np.eye(4)])
    following = start + np.hstack([0.01 * np.eye(4), np.zeros((4, 4))])
    batch = make_batch(start, np.zeros((4, 1)), np.zeros(4), following, np.zeros(4))
    weights = np.vstack([np.zeros((4, 4)), np.eye(4)])
    metrics = update(weights, batch, discriminator_inputs="state-change")[1]
    # A column changes in one row of four, so by twice its root mean square.
    assert metrics["discriminator_loss"] == pytest.approx(math.log(1 + 3 * math.exp(-2)), 1e-3)


@pytest.mark.parametrize(("noise", "accuracy"), [(0, 1), (1, 0.552), (100, 0.25)])
def test_noise_hides_skills_that_lie_close(noise, accuracy):
    """0.552 is the chance that N(1, 1) exceeds three draws of N(0, 1)."""
    batch = jax.tree.map(lambda x: np.repeat(x, 1000, axis=0), BATCH)
    metrics = update(np.eye(4), batch, discriminator_noise=noise)[1]
    assert metrics["discriminator_accuracy"] == pytest.approx(accuracy, abs=0.025)


@pytest.mark.parametrize(("hold", "changes"), [(None, []), (4, [4, 8, 12, 16, 20])])
def test_a_skill_lasts_for_its_hold(hold, changes):
    env = WithSkill(gym.make(POINT), 1000, hold)
    skills = [env.reset(seed=0)[0][1], *(env.step(np.zeros(2))[0][1] for _ in range(20))]
    assert (np.flatnonzero(np.diff(skills)) + 1).tolist() == changes


# Three columns, of which the second is one-hot, and then the skill.
MIXED = dataclasses.replace(SPEC, observation_size=9, columns=(0, 3, 0, 4))


@pytest.mark.parametrize(
    ("dims", "seen"), [(None, (0, 1, 2, 3, 4)), ((2, 1), (1, 2, 3, 4)), ((0,), (0,))]
)
def test_the_classifier_sees_only_the_chosen_columns_and_never_the_skill(dims, seen):
    algorithm = DIAYN(num_skills=4, discriminator_dims=dims, discriminator_hidden=(7,))
    classifier = algorithm.init(jax.random.key(0), MIXED).networks["discriminator"]
    assert classifier.seen == seen and classifier.net.layers[0].weight.shape == (len(seen), 7)


def test_a_one_hot_column_counts_once():
    with pytest.raises(InputError, match="has 3, but the observation's columns are 0 to 2"):
        DIAYN(num_skills=4, discriminator_dims=(3,)).init(jax.random.key(0), MIXED)


def test_a_column_that_is_not_there_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="`discriminator_dims` has 2"):
        untrained_skills(tmp_path, discriminator_dims=(2,))
    assert not list(tmp_path.iterdir())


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


def train(out, env=TANKS, **settings):
    settings = {"steps": 150, "warmup_steps": 100, "checkpoint_every": 125} | settings
    skills = {} if "init_from" in settings else {"num_skills": 3}
    noisy = {"discriminator_inputs": "state-change", "discriminator_noise": 1, "skill_hold": 3}
    algorithm = DIAYN(hidden=(8,), batch_size=8, **skills, **noisy)
    return offbeat.train(algorithm, env=env, out=out, num_envs=2, **settings | QUIET)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"))


def test_a_run_ignores_rewards(run, tmp_path):
    scaled = train(
        tmp_path, lambda: gym.wrappers.TransformReward(gym.make(TANKS), lambda r: -9 * r)
    )
    assert same_arrays(final_arrays(scaled.path), final_arrays(run.path))


def test_a_run_changes_skills_within_its_episodes(run):
    ring = under("experience/ring", load_latest(run.path).online.arrays)
    before, after = (ring[name][:150, -1] for name in ("observations", "next_observations"))
    # At most every third step draws a skill, and two draws in three give another.
    assert 0.1 < np.mean(before != after) < 0.3


def test_a_run_resumes_exactly(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    max((copy / "checkpoints").iterdir()).unlink()
    (copy / "summary.json").unlink()
    offbeat.resume(copy, progress=False)
    assert same_arrays(final_arrays(copy), final_arrays(run.path))


def test_a_runs_weights_can_start_another(run, tmp_path):
    copied = train(tmp_path, steps=0, init_from=run).policy
    np.testing.assert_array_equal(copied([1000, 3], skill=2), run.policy([1000, 3], skill=2))


OBSERVATIONS = np.random.default_rng(0).normal(size=(3, 2))


@pytest.fixture(scope="module", params=["gaussian", "mcp"])
def policy(request, tmp_path_factory):
    return untrained_skills(tmp_path_factory.mktemp("skills"), actor=request.param).policy


def test_the_skill_is_no_part_of_the_policys_observation(policy):
    assert isinstance(policy, offbeat.SkillPolicy) and policy.num_skills == 3
    assert policy.observation_space.shape == (2,)


def test_each_row_can_have_its_own_skill(policy):
    alone = [policy(row, skill) for skill, row in enumerate(OBSERVATIONS)]
    np.testing.assert_allclose(policy(OBSERVATIONS, skill=[0, 1, 2]), alone, atol=1e-5)
    assert not np.allclose(policy(OBSERVATIONS, 0), policy(OBSERVATIONS, 1))


@pytest.mark.parametrize("skill", range(3))
def test_one_skill_can_be_saved_as_a_plain_policy(policy, skill, tmp_path):
    policy.with_skill(skill).save(tmp_path / "one")
    plain = offbeat.load_policy(tmp_path / "one")
    np.testing.assert_allclose(plain(OBSERVATIONS), policy(OBSERVATIONS, skill), atol=1e-5)


def test_samples_are_those_of_the_named_skill(policy):
    drawn = policy.sample(OBSERVATIONS, 0, skill=1)
    np.testing.assert_allclose(drawn, policy.with_skill(1).sample(OBSERVATIONS, 0), atol=1e-5)
    assert not np.allclose(drawn, policy(OBSERVATIONS, 1))


@pytest.mark.parametrize(
    ("skill", "words"),
    [(None, "Name one"), (3, "0 to 2"), (-1, "0 to 2"), (0.5, "whole"), ([0, 1], "shape")],
)
def test_a_bad_skill_is_refused(policy, skill, words):
    with pytest.raises(InputError, match=words):
        policy(OBSERVATIONS, skill)


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    return untrained_skills(tmp_path_factory.mktemp("skills"))


def test_evaluate_takes_one_skill_or_each_in_turn(skills, cli):
    def returns(*flags):
        result = cli("evaluate", skills.path, "--env", PLANT, "--episodes", 3, *flags, "--json")
        return result.json["returns"]

    by_skill = np.array([returns("--skill", skill) for skill in range(3)])
    assert len(set(by_skill[:, 0])) == 3 and returns() == np.diag(by_skill).tolist()


@pytest.mark.parametrize(("flags", "used"), [(("--skill", 2), 2), ((), np.repeat([0, 1], 10))])
def test_collect_takes_one_skill_or_each_in_turn(skills, cli, tmp_path, flags, used):
    out = tmp_path / "logs"
    assert (
        cli("collect", skills.path, "--env", PLANT, "--steps", 20, "--out", out, *flags).status == 0
    )
    data = offbeat.load_dataset(out)
    np.testing.assert_allclose(data.actions, skills.policy(data.observations, used), atol=1e-4)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("collect {skills} --steps 20 --out {out} --skill 3", ["--skill", "0 to 2"]),
        ("collect random --steps 20 --out {out} --skill 0", ["--skill"]),
        ("evaluate {plain} --skill 0", ["takes no skill"]),
    ],
)
def test_a_skill_that_the_policy_lacks_is_refused(skills, cli, tmp_path, command, words):
    skills.policy.with_skill(0).save(plain := tmp_path / "plain")
    arguments = command_line(command, skills=skills.path, plain=plain, out=tmp_path / "x")
    cli(*arguments, "--env", PLANT).assert_refused(*words)
