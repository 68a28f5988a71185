"""The policy that adapts, the meta-test, and the built-in families."""

import gymnasium as gym
import numpy as np
import pytest
from families import TANKS, TINY, play, untrained
from helpers import HIGH, LOW, PLANT, TESTS, assert_close, finish, spawn

import offbeat
from offbeat import PEARL, InputError, Kant
from offbeat.base.ops import NUMPY
from offbeat.envs.family import Family
from offbeat.policy.policy import params_of
from offbeat.policy.step import context

KINDS = {"pearl": PEARL(**TINY), "kant": Kant(**TINY, skill_hold=3, use_next_obs_in_context=True)}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {name: untrained(kind, tmp_path_factory.mktemp(name)) for name, kind in KINDS.items()}


@pytest.fixture(params=KINDS)
def run(request, runs):
    return runs[request.param]


def test_observing_sharpens_the_belief_and_resetting_forgets(run):
    policy, env = run.policy, gym.make(TANKS)
    assert isinstance(policy, offbeat.AdaptivePolicy)
    steps = play(policy, env, 0)
    once = policy.belief
    play(policy, env, 1)
    assert (policy.belief.variance < once.variance).all()

    policy.reset_belief(0)
    assert_close(tuple(policy.belief), (np.zeros(2), np.ones(2)))
    assert_close(play(policy, env, 0, observe=False), steps)
    policy.observe(*map(np.array, zip(*steps, strict=True)))
    np.testing.assert_allclose(policy.belief, once, rtol=1e-4)
    for actions in policy(np.full((5, 2), 1e9)), policy.sample(np.zeros((5, 2)), 0):
        assert actions.shape == (5, 2) and ((actions >= LOW) & (actions <= HIGH)).all()


def test_actions_change_only_between_episodes(runs):
    policy, step = runs["pearl"].policy, ([0, 0], LOW, 1.0, [0, 0])
    before = policy([0, 0])
    policy.observe(*step, done=False)
    np.testing.assert_array_equal(policy([0, 0]), before)
    policy.observe(*step, done=True)
    assert not np.array_equal(policy([0, 0]), before)


def test_kant_holds_a_skill_and_knows_it_again_by_its_action(runs):
    policy, rng = runs["kant"].policy, np.random.default_rng(0)
    skills = offbeat.load_policy(runs["kant"].config["skills"])
    rows, actions, chosen = rng.normal(size=(60, 2)), [], []
    for row in rows:
        actions.append(policy.sample(row, rng))
        chosen.append(policy.skill)
    assert len(set(chosen)) == 3 and np.ptp(np.reshape(chosen, (-1, 3)), axis=1).max() == 0
    np.testing.assert_allclose(actions, skills(rows, chosen), atol=1e-5)
    params = params_of(policy)
    steps = {"observation": rows, "action": np.array(actions), "reward": np.full((60, 1), 7.0)}
    steps["next_observation"] = np.roll(rows, -1, axis=0)
    assert context(NUMPY, params, steps)[:, -3:].argmax(axis=1).tolist() == chosen
    told = {name: x[0] for name, x in steps.items()} | {"action": HIGH, "skill": np.array([2])}
    np.testing.assert_allclose(
        context(NUMPY, params, told), [*rows[0], 1, 1, 7, *rows[1], 0, 0, 1], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (([0, 0], LOW, np.nan, [0, 0], False), "reward is nan"),
        (([0, 0, 0], LOW, 0, [0, 0], False), "observation has shape"),
        (([[0, 0]] * 2, LOW, 0, [0, 0], False), "differ in number"),
        (([0, 0], LOW, 1e300, [0, 0], False), "overflows"),
        (([0, 0], LOW, 0, [0, 0], None), "done must be"),
    ],
)
def test_bad_experience_is_refused_and_changes_nothing(run, step, words):
    policy = run.policy
    with pytest.raises(InputError, match=words):
        policy.observe(*step)
    assert_close(tuple(policy.belief), (np.zeros(2), np.ones(2)))


def test_the_meta_test_is_what_a_user_would_run(run, cli):
    flags = "--env", TANKS, "--tasks", 4, "--episodes", 2, "--seed", 5
    result, policy, env, returns = (
        cli("evaluate", run.path, *flags, "--json").json,
        run.policy,
        gym.make(TANKS),
        [],
    )
    for number, task in enumerate(Family(env).draw(4, "test", 5)):
        env.unwrapped.set_task(task)
        policy.reset_belief(seed := 5 + 1000 * number)
        returns.append([sum(step[2] for step in play(policy, env, seed + i)) for i in range(2)])
    assert result["adaptation"] == pytest.approx(np.mean(returns, axis=0), rel=1e-4)
    assert result["returns"] == pytest.approx([row[1] for row in returns], rel=1e-4)
    assert "2 on each of 4 held-out tasks" in cli("evaluate", run.path, *flags).out

    belief = policy.belief
    assert len(offbeat.evaluate(policy, env=TANKS).returns) == 100
    assert_close(policy.belief, belief)


def test_any_policy_can_take_the_meta_test_and_an_adaptive_one_can_collect(runs, tmp_path):
    plain = offbeat.load_policy(runs["kant"].config["skills"]).with_skill(0)
    assert offbeat.evaluate(plain, env=TANKS).adaptation is None
    assert len(offbeat.evaluate(plain, env=TANKS, tasks=2).adaptation) == 3
    policy = runs["pearl"].policy
    data = offbeat.load_dataset(offbeat.collect(policy, env=PLANT, steps=20, out=tmp_path / "d"))
    steps = [array[:10] for array in data.transitions().values()]
    policy.observe(*steps[:4], done=True)
    np.testing.assert_allclose(data.actions[10:], policy(data.observations[10:]), atol=1e-3)


def test_one_file_runs_on_numpy_alone(runs):
    program = (
        "import sys, offbeat; policy = offbeat.load_policy(sys.argv[1]);"
        "policy.observe([0, 0], policy([0, 0]), 1, [0, 0], True);"
        "print(sorted({'jax', 'gymnasium', 'polars'} & set(sys.modules)))"
    )
    result = finish(spawn(runs["kant"].path / "policy.safetensors", python=("-c", program)))
    assert result.out == "[]\n", result.err


def episode_return(env, task, act):
    env.unwrapped.set_task(task)
    return sum(step[2] for step in play(act, env, 0, observe=False))


def test_point_goal():
    env, sparse = gym.make("offbeat/PointGoal-v0"), gym.make("offbeat/SparsePointGoal-v0")
    goal = np.array([0.6, 0.8])
    assert episode_return(env, goal, lambda _: np.zeros(2)) == pytest.approx(-20)
    # Straight to [0, 1] at full speed: 0.9 + 0.8 + ... + 0.1.
    assert episode_return(env, [0, 1], lambda at: [0, 1] - at) == pytest.approx(-4.5, abs=1e-5)
    assert episode_return(sparse, [0, 0.95], lambda at: [0, 0.95] - at) == pytest.approx(
        0.85 + 0.95 + 11, abs=1e-5
    )
    for family, lowest in (env, -1), (sparse, 0):
        goals = np.array(Family(family).draw(200, "training", 0))
        np.testing.assert_allclose(np.hypot(*goals.T), 1)
        assert goals.min(axis=0) == pytest.approx([-1, lowest], abs=0.05)


@pytest.mark.parametrize(
    ("name", "task", "pay", "ends"),
    [
        ("Vel", 2.0, lambda speed: -abs(speed - 2), (0, 3)),
        ("Dir", -1.0, lambda speed: -speed, (-1, 1)),
    ],
)
def test_half_cheetahs(name, task, pay, ends):
    pytest.importorskip("mujoco")
    env = gym.make(f"offbeat/HalfCheetah{name}-v0")
    tasks = Family(env).draw(200, "training", 0)
    assert (min(tasks), max(tasks)) == pytest.approx(ends, abs=0.1)
    env.unwrapped.set_task(task)
    env.reset(seed=0)
    _, reward, _, _, info = env.step(np.full(6, 0.5, np.float32))
    assert reward == pytest.approx(pay(info["x_velocity"]) - 0.05 * 1.5)
    assert env.spec.max_episode_steps == 200


def test_the_example_runs(tmp_path):
    example = TESTS.parent / "examples/own_task_family.py"
    result = finish(spawn("--steps", 300, "--out", tmp_path / "run", python=(example,)))
    assert result.status == 0 and "episode 3" in result.out, result.err
