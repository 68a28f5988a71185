"""The online loop: what it stores, when it updates, and how it stops and goes on."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from helpers import HIGH, LOW, PLANT, SMALL, SMALL_FLAGS, Tank, final_arrays, same_arrays
from plants import VALVES, Counter, Faulty, Recorded

import offbeat
from offbeat import SAC, DecQN, InputError
from offbeat.base.store import under
from offbeat.policy.policy import params_of
from offbeat.runs.checkpoints import load_latest


def train(out, algorithm=None, **settings):
    usual = {"env": PLANT, "steps": 200, "warmup_steps": 100, "eval_episodes": 0, "progress": False}
    return offbeat.train(algorithm or SAC(**SMALL), out=out, **usual | settings)


def stored(folder):
    return under("experience/ring", load_latest(folder).online.arrays)


@pytest.mark.parametrize("num_envs", [1, 3])
def test_stores_true_last_observations_and_no_step_across_a_reset(num_envs, tmp_path):
    algorithm = SAC(**SMALL, normalize_observations=False)
    train(tmp_path, algorithm, env=Counter, max_episode_steps=5, num_envs=num_envs)
    steps = stored(tmp_path)
    episode, step = steps["observations"].T
    assert len(step) == 200
    assert step[::num_envs][:11].tolist() == [0, 1, 2, 0, 1, 2, 3, 4, 0, 1, 2]
    np.testing.assert_array_equal(steps["next_observations"], steps["observations"] + [0, 1])
    np.testing.assert_array_equal(steps["rewards"], step + 1)
    np.testing.assert_array_equal(steps["follows"], step > 0)
    # The time limit at step 5 is no termination.
    np.testing.assert_array_equal(steps["terminated"], (episode % 2 == 1) & (step == 2))


def test_no_two_episodes_share_a_seed_within_a_run_across_runs_or_with_evaluations(tmp_path):
    seeds = []
    for seed in 0, 1:
        env = lambda: Recorded(gym.make(PLANT), seeds)  # noqa: E731
        train(tmp_path / str(seed), env=env, seed=seed, num_envs=2)
    assert len(set(seeds)) == len(seeds) == 40 and min(seeds) > 2_000_000


def test_the_warm_up_is_uniform_and_fits_the_units(tmp_path):
    actions = []
    algorithm = SAC(**SMALL, reward_normalization="std")
    env = lambda: Recorded(gym.make(PLANT), actions=actions)  # noqa: E731
    train(tmp_path, algorithm, env=env, steps=620, warmup_steps=600)
    shares = np.sort((np.array(actions[:600]) - LOW) / (HIGH - LOW), axis=0)
    assert np.abs(shares - np.linspace(0, 1, 600)[:, None]).max() < 0.08
    for name in "observations", "rewards":
        values = stored(tmp_path)[name][:600]
        np.testing.assert_allclose(values.mean(axis=0), 0, atol=1e-3)
        np.testing.assert_allclose(values.std(axis=0), 1, atol=1e-3)


def test_a_warm_up_too_short_for_statistics_is_named(tmp_path):
    run = train(tmp_path, steps=30, warmup_steps=0)
    assert "not standardised" in run.summary["warnings"][0] and run.summary["updates"] == 30
    assert stored(tmp_path)["observations"][:, 0].min() > 999


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ({}, [0, 0, 40, 100]),
        ({"updates_per_step": 0.29}, [0, 0, 11, 29]),
        ({"updates_per_step": 2, "warmup_steps": 130}, [0, 0, 40, 140]),
        ({"update_every": 1}, [0, 0, 50, 100]),
        ({"num_envs": 7}, [0, 0, 42, 100]),
    ],
)
def test_updates_follow_the_ratio_in_rounds(settings, updates, tmp_path):
    run = train(tmp_path, log_every=50, **settings)
    assert [row["updates"] for row in run.metrics] == updates
    assert (run.summary["steps"], run.summary["env_steps"]) == (200, 200)
    assert run.summary["updates"] == updates[-1]
    assert run.metrics[1]["episode_length"] == 10 and run.metrics[1]["episode_return"] < 0


def test_a_small_replay_keeps_the_newest_steps(tmp_path):
    algorithm = SAC(**SMALL, normalize_observations=False)
    train(tmp_path, algorithm, env=Counter, max_episode_steps=2, replay_size=6)
    assert sorted(stored(tmp_path)["observations"][:, 0]) == [98, 98, 99, 99, 100, 100]


def test_the_config_repeats_the_run_and_best_holds_no_replay(cli, tmp_path):
    run = train(tmp_path / "a", eval_episodes=1, num_envs=2, updates_per_step=0.5)
    assert (
        cli("train", "sac", "--config", run.path / "config.yaml", "--out", tmp_path / "b").status
        == 0
    )
    assert same_arrays(final_arrays(tmp_path / "b"), final_arrays(run.path))
    assert run.config["logs_share"] is None  # or logs given later would never be drawn
    best, last = sorted((run.path / "checkpoints").iterdir())[::2]
    assert best.name == "best.safetensors" and best.stat().st_size < last.stat().st_size - 5000


@pytest.mark.parametrize("at", [13, 54], ids=["in-the-warm-up", "in-mid-round"])
def test_resumes_exactly_in_mid_episode(at, tmp_path):
    algorithm = DecQN(**SMALL, n_step=3, prioritized_replay=True)
    settings = {"num_envs": 3, "replay_size": 70, "log_every": 30}
    whole = train(tmp_path / "whole", algorithm, env=VALVES, **settings)

    def interrupting():
        return Faulty(gym.make(VALVES), "interrupt", at if len(made) == 1 else 0)

    made = []
    with pytest.raises(KeyboardInterrupt, match=f"step {3 * at - 2}"):
        env = lambda: (interrupting(), made.append(1))[0]  # noqa: E731
        train(tmp_path / "cut", algorithm, env=env, checkpoint_every=3 * at - 2, **settings)
    with pytest.raises(InputError, match="env=that_function"):
        offbeat.resume(tmp_path / "cut")
    resumed = offbeat.resume(tmp_path / "cut", env=VALVES, progress=False)
    assert same_arrays(final_arrays(resumed.path), final_arrays(whole.path))
    assert same_arrays(stored(resumed.path), stored(whole.path))
    assert resumed.metrics == whole.metrics


def test_a_simulator_that_does_not_repeat_itself_begins_a_new_episode(tmp_path, caplog):
    class Drafty(Tank):
        def observe(self):
            return super().observe() + np.random.default_rng().normal(size=2) * 1e-6

    with pytest.raises(KeyboardInterrupt):
        env = lambda: Faulty(Drafty(), "interrupt", 125)  # noqa: E731
        train(tmp_path, env=env, max_episode_steps=10, checkpoint_every=125)
    actions = []
    offbeat.resume(tmp_path, env=lambda: Recorded(Drafty(), actions=actions), progress=False)
    assert "a new episode begins" in caplog.text
    # The reset already differed, so no old action was sent again.
    assert len(actions) == 75
    assert np.flatnonzero(~stored(tmp_path)["follows"])[12:15].tolist() == [120, 125, 135]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "RuntimeError: the pump is on fire"),
        ("observation", r"observation\[1\] is nan"),
        ("reward", "the reward is inf"),
        ("huge", r"observation\[1\] is 1e\+39, over the limit"),
        ("exit", r"it called sys.exit\(0\)"),
    ],
)
def test_a_failing_environment_leaves_a_checkpoint_to_go_on_from(fault, message, tmp_path):
    with pytest.raises(InputError, match=f"step 137: {message}.*offbeat.resume"):
        train(tmp_path, env=lambda: Faulty(gym.make(PLANT), fault, 137))
    assert load_latest(tmp_path).progress.step == 136
    assert offbeat.resume(tmp_path, env=PLANT, progress=False).summary["updates"] == 100
    steps = stored(tmp_path)
    assert not steps["follows"][136] and all(np.isfinite(x).all() for x in steps.values())


def test_a_dict_space_with_numbers_for_keys(tmp_path):
    def numbered():
        env, part = gym.make(PLANT), gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        space = gym.spaces.Dict({2: part, 10: part})
        return gym.wrappers.TransformObservation(env, lambda x: {2: x[:1], 10: x[1:]}, space)

    policy = offbeat.load_policy(train(tmp_path / "run", env=numbered).path)
    assert params_of(policy).observation.mean[1] == pytest.approx(1000, abs=1)  # "10" comes first
    offbeat.collect(policy, env=numbered, steps=5, out=tmp_path / "a-v0")
    assert offbeat.load_dataset(tmp_path / "a-v0").observations[:, 1] == pytest.approx(1000, abs=1)


def test_a_failing_environment_on_the_command_line(cli, tmp_path):
    result = cli("train", "sac", "--env", "plants:Burning-v0", *SMALL_FLAGS, "--out", tmp_path)
    started, _, result.err = result.err.partition("\n")
    assert started.startswith("sac: on ")
    result.assert_refused("step 37", "the pump is on fire", "A checkpoint is saved")


def test_divergence_is_not_blamed_on_the_environment(tmp_path):
    with pytest.raises(offbeat.DivergedError, match=r"step 120: .*critic_loss"):
        train(tmp_path, SAC(**SMALL, reward_scale=1e30, atoms=0))
    assert all(np.isfinite(array).all() for array in final_arrays(tmp_path).values())


def test_a_changed_ratio_is_refused_on_resume(cli, tmp_path):
    run = train(tmp_path)
    (tmp_path / "summary.json").unlink()
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("updates_per_step: 1.0", "updates_per_step: 2"))
    cli("resume", tmp_path).assert_refused("updates_per_step", "Change it back")


def test_a_replay_buffer_that_the_memory_cannot_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("offbeat.data.limits._memory", lambda: 1e7)
    with pytest.raises(InputError, match=r"needs 36\.0 MB.*Lower `replay_size`"):
        train(tmp_path / "run", steps=10**6, replay_size=10**11)
    assert not (tmp_path / "run").exists()
    assert train(tmp_path / "run", replay_size=10**11).finished  # it holds only the run's steps


def test_one_environment_object_cannot_serve_twice(tmp_path):
    only = gym.make(PLANT)
    with pytest.raises(InputError, match="same environment twice"):
        train(tmp_path, env=lambda: only, eval_episodes=1)


def test_a_failure_to_close_loses_nothing(tmp_path, caplog):
    class Stuck(Tank):
        def close(self):
            raise OSError("the line is dead")

    assert train(tmp_path, env=Stuck).finished and "the line is dead" in caplog.text


def test_a_column_that_wakes_up_after_the_warm_up_is_named(tmp_path):
    class Waking(Tank):
        def observe(self):
            self.seen = getattr(self, "seen", 0) + 1
            return self.levels * [1, 1e-6 if self.seen < 150 else 0.1]

    (warning,) = train(tmp_path, env=Waking).summary["warnings"]
    assert "observation[1]" in warning and "--observation-epsilon" in warning


def test_bounds_beyond_the_simulators_are_named(cli, tmp_path):
    flags = "--env", "Pendulum-v1", "--action-bounds", -9, 9, "--steps", 0, "--eval-episodes", 0
    assert "beyond those of Pendulum-v1" in cli("train", "sac", *flags, "--out", tmp_path).err


def test_bounds_make_unbounded_actions_usable(cli, tmp_path):
    flags = "--env", "plants:Unbounded-v0", "--action-bounds", -3, 5, "--steps", 0
    assert cli("train", "decqn", "--bins", 3, *flags, "--out", tmp_path).status == 0
    assert offbeat.load_policy(tmp_path).action_space.choices == ((-3, 1, 5),) * 2


def test_bounds_can_be_given_in_python_too(tmp_path):
    settings = {"steps": 0, "action_bounds": (-1, 3), "out": tmp_path}
    run = offbeat.train(DecQN(bins=3), env="plants:Unbounded-v0", **settings)
    assert run.policy.action_space.choices == ((-1, 1, 3),) * 2


def test_bounds_come_too_late_for_a_loaded_dataset(tmp_path):
    data = offbeat.Dataset.from_arrays(np.eye(2), np.eye(2))
    with pytest.raises(InputError, match="action_bounds to load_dataset"):
        offbeat.train(offbeat.BC(), data=data, steps=0, action_bounds=(-1, 3), out=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sac"], ["--env"]),
        (["decqn"], ["--env or --data"]),
        (["sac", "--env", "Pendulm-v1"], ["Did you mean: `Pendulum`"]),
        (["sac", "--env", "CartPole-v1"], ["continuous", "decqn"]),
        (["decqn", "--env", "Pendulum-v1"], ["--bins N", "sac"]),
        (["decqn", "--env", "CartPole-v1", "--bins", 3], ["Leave --bins out"]),
        (["decqn", "--env", PLANT, "--bins", 10**6], ["--bins", "fewer"]),
        (["sac", "--env", "plants:Unbounded-v0"], ["unbounded", "--action-bounds"]),
        (["decqn", "--env", "plants:Unbounded-v0", "--bins", 3], ["unbounded"]),
        (["sac", "--env", "plants:Talking-v0"], ["Text", "Wrap it"]),
        (["sac", "--env", PLANT, "--logs-share", 0.5], ["--logs-share needs logs"]),
        (["sac", "--env", PLANT, "--time-limit", 5], ["--max-episode-steps"]),
        (["sac", "--env", PLANT, "--steps", 5, "--online-steps", 5], ["Give one of them"]),
        (["sac", "--env", PLANT, "--reward-normalization", "return-range"], ["no logs"]),
        (["sac", "--env", PLANT, "--steps", 10**9, "--updates-per-step", 9], ["Lower"]),
        (["iql", "--env", PLANT, "--online-steps", 5], ["--data"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, words, cli, tmp_path):
    cli("train", *arguments, "--out", tmp_path / "run").assert_refused(*words)
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_gives_its_install_command(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    result = cli("train", "sac", "--env", "dm_control/walker-walk-v0", "--out", tmp_path)
    result.assert_refused("dm-control extra", "pip install")


@pytest.mark.parametrize("env", ["Hopper-v5", "dm_control/walker-walk-v0"])
def test_real_simulators_work_by_id_and_resume_exactly(env, tmp_path):
    if env.startswith("dm_control") and sys.version_info >= (3, 13):
        pytest.skip("dm_control does not install on this Python")
    run = train(tmp_path, DecQN(**SMALL, bins=3), env=env, checkpoint_every=150)
    weights = final_arrays(tmp_path)
    (tmp_path / "summary.json").unlink()
    max((tmp_path / "checkpoints").iterdir()).unlink()
    assert same_arrays(final_arrays(offbeat.resume(run, progress=False).path), weights)
    assert offbeat.evaluate(run, env=env, episodes=1, max_episode_steps=20).return_mean > 0
