"""A learned reward as a product: its file, its wrapper, and learning from it elsewhere."""

import shutil

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import (
    PLANT,
    SMALL,
    SMALL_FLAGS,
    assert_close,
    command_line,
    final_arrays,
    finish,
    make_batch,
    same_arrays,
    set_up_run,
    spawn,
    tank_file,
    tank_logs,
)
from plants import Counter, tank_demos

import offbeat
from offbeat import AIRL, IQL, SAC, Dataset, InputError, LearnedRewardWrapper, load_reward
from offbeat.base.store import under
from offbeat.learner.algorithm import Spec
from offbeat.policy.reward import Reward, RewardParams
from offbeat.runs.checkpoints import load_latest
from offbeat.spaces.action_transforms import ContinuousActionTransform
from offbeat.spaces.kinds import Box
from offbeat.spaces.transforms import ObservationTransform

LEARNING = {"hidden": (32, 32), "batch_size": 64, "discount": 0.8, "tau": 0.02}
QUICK = {"discriminator_lr": 1e-3, "discriminator_delay": 1}
REVERSED = "plants:ReversedTank-v0"


def train(algorithm, out, **settings):
    return offbeat.train(algorithm, out=out, **{"env": PLANT, "progress": False} | settings)


@pytest.fixture(scope="module")
def airl(tmp_path_factory):
    data, algorithm = Dataset.from_arrays(**tank_demos()), AIRL(**LEARNING, **QUICK)
    schedule = {"steps": 3000, "checkpoint_every": 400, "warmup_steps": 500}
    return train(algorithm, tmp_path_factory.mktemp("airl"), data=data, **schedule)


def untrained(inputs="state", absorbing=True):
    """A random reward for Counter's spaces, with the algorithm and state that it came from."""
    algorithm = AIRL(**SMALL, reward_inputs=inputs, absorbing=absorbing, discount=0.5)
    state = algorithm.init(jax.random.key(0), Spec(2, 1, 1))
    state.networks["reward"] = jax.tree.map(lambda w: w + 0.01, state.networks["reward"])
    observation = ObservationTransform(Box((2,)), np.array([5.0, 1]), np.array([4.0, 2]))
    action = ContinuousActionTransform(Box((1,), (-2,), (2,)))
    return Reward(RewardParams(algorithm._reward(state), observation, action)), algorithm, state


def test_imitates_and_recovers_the_reward(airl):
    # Random pumps score about -11.5, and the expert -2.4.
    assert offbeat.evaluate(airl, env=PLANT, episodes=50).return_mean > -3.5
    logs, row = tank_logs(), airl.metrics[-1]
    # Also on random pumps' states, which lie further out than those that it learned on.
    assert np.corrcoef(load_reward(airl)(logs["observations"]), logs["rewards"])[0, 1] > 0.7
    assert row["reward_correlation"] > 0.85
    assert row["discriminator_loss"] == pytest.approx(row["expert_loss"] + row["replay_loss"], 1e-4)
    assert row.keys() >= {
        "expert_accuracy",
        "replay_accuracy",
        "learned_return_mean",
        "return_mean",
    }


def test_the_reward_teaches_a_changed_plant_on_which_the_old_policy_fails(airl, tmp_path):
    assert offbeat.evaluate(airl, env=REVERSED).return_mean < -20
    algorithm = SAC(**LEARNING, initial_alpha=0.2)
    # The simulator's own reward points the wrong way, and is only reported.
    env = lambda: gym.wrappers.TransformReward(gym.make(REVERSED), lambda reward: -reward)  # noqa: E731
    run = train(algorithm, tmp_path, env=env, reward_from=airl, steps=2500)
    assert offbeat.evaluate(run, env=REVERSED, episodes=50).return_mean > -3.5
    assert run.summary["return_mean"] > 0


def test_it_labels_logs_that_have_no_rewards(airl, tmp_path):
    data = Dataset.from_arrays(**tank_logs(200) | {"rewards": None})
    run = train(IQL(**LEARNING), tmp_path / "a", data=data, reward_from=airl, steps=2500)
    assert offbeat.evaluate(run, env=PLANT, episodes=50).return_mean > -4.5
    assert run.summary["logged_return_mean"] is None and run.summary["warnings"] == []
    tuned = train(IQL(), tmp_path / "b", init_from=run, online_steps=0, logs_share=0)
    assert load_latest(tuned.path).scalers.reward == load_latest(run.path).scalers.reward
    assert tuned.config["reward_from"] == str(run.path / "reward.safetensors")


def test_each_checkpoint_after_the_warm_up_leaves_its_reward(airl, tmp_path):
    files, rows = sorted(airl.path.glob("checkpoints/reward-*")), tank_logs()["observations"]
    assert [int(file.stem[7:]) for file in files] == [*range(800, 3000, 400), 3000]
    early, last, final = (load_reward(source)(rows) for source in (files[0], files[-1], airl))
    assert np.array_equal(last, final) and not np.allclose(early, final, atol=0.1)
    run = train(SAC(**SMALL), tmp_path, reward_from=files[0], steps=0)
    np.testing.assert_array_equal(load_reward(run)(rows), early)


FAR = "far from those that it was fitted on"


def test_a_reward_knows_its_states_and_warns_once_about_others(airl, caplog):
    reward, near = load_reward(airl), tank_demos()["observations"]
    assert reward.is_familiar(near).all() and not reward.is_familiar([1000, 5000])
    reward(near)
    assert FAR not in caplog.text
    for _ in range(2):
        reward(near + np.array([0, 5000]))
    assert caplog.text.count(FAR) == 1 and "100% of 300 states" in caplog.text


@pytest.mark.parametrize(("env", "warned"), [(PLANT, False), ("families:FarTank-v0", True)])
@pytest.mark.parametrize("source", ["simulator", "logs"])
def test_a_run_is_warned_of_states_that_the_reward_never_saw(source, env, warned, airl, tmp_path):
    settings = {"env": env, "reward_from": airl, "eval_episodes": 0}
    if source == "simulator":
        run = train(SAC(**SMALL), tmp_path, steps=100, warmup_steps=100, **settings)
    else:
        data = offbeat.collect("random", env=env, steps=100, out=tmp_path / "logs")
        run = train(IQL(**SMALL), tmp_path / "run", data=data, steps=0, **settings)
    assert sum(FAR in warning for warning in run.summary["warnings"]) == warned


@pytest.mark.parametrize(("strays", "warned"), [(1, False), (5, True)])
def test_the_wrapper_judges_whole_episodes(strays, warned, airl, caplog):
    offsets = iter([[0, 5000]] * strays + [[0, 0]] * 20)
    plain = gym.make(PLANT)
    moved = gym.wrappers.TransformObservation(
        plain, lambda x: x + next(offsets), plain.observation_space
    )
    env = LearnedRewardWrapper(moved, airl)
    env.reset(seed=0)
    for _ in range(10):
        env.step(np.array([0.05, -10]))
    assert (FAR in caplog.text) == warned


def test_a_reward_with_no_record_of_its_states_does_not_call_them_familiar():
    with pytest.raises(InputError, match="no record"):
        untrained()[0].is_familiar([1, 2])


def test_an_ending_that_was_never_seen_has_no_learned_worth(airl, tmp_path):
    assert load_reward(airl).absorbing_reward is None
    settings = {"reward_from": airl, "steps": 8, "warmup_steps": 8, "max_episode_steps": 5}
    run = train(SAC(**SMALL), tmp_path / "a", env=Counter, **settings)
    assert any("never learned what an ending" in w for w in run.summary["warnings"])
    untrained()[0].save(tmp_path / "reward")
    with pytest.raises(InputError, match="`discount` below 1"):
        train(SAC(discount=1), tmp_path / "b", env=Counter, reward_from=tmp_path / "reward")


def test_going_over_to_the_true_reward_is_named(airl, tmp_path):
    run = train(SAC(), tmp_path, init_from=airl, steps=0)
    assert any("learns from the true one" in warning for warning in run.summary["warnings"])


def test_airl_goes_on_from_its_generator_and_discriminator(airl, tmp_path):
    run, logs = train(AIRL(), tmp_path, init_from=airl, steps=0), tank_logs()
    assert same_arrays(*(under("state/networks", final_arrays(r.path)) for r in (run, airl)))
    checkpoint = max((airl.path / "checkpoints").iterdir())
    for source in run, checkpoint, airl.path / "reward.safetensors":
        assert_close(
            load_reward(source)(logs["observations"]), load_reward(airl)(logs["observations"])
        )


@pytest.mark.parametrize("absorbing", [True, False])
@pytest.mark.parametrize("inputs", ["state", "state-action", "state-next-state"])
def test_the_file_and_the_wrapper_pay_what_the_generator_learned_from(inputs, absorbing, tmp_path):
    reward, algorithm, state = untrained(inputs, absorbing)
    reward.save(tmp_path / "reward")
    env = LearnedRewardWrapper(Counter(), tmp_path / "reward")
    env.reset()
    outcomes = [env.step(np.float32([0.5])) for _ in range(3)]
    assert [info["true_reward"] for *_, info in outcomes] == [1, 2, 3] and outcomes[2][2]

    rows = (np.array([[1, 0], [1, 1], [1, 2], [1, 3]]) - [5, 1]) / [4, 2]
    batch = make_batch(rows[:-1], [[0.25]] * 3, [0] * 3, rows[1:], [0.5, 0.5, 0])
    expected = algorithm.relabel(state, algorithm.transitions(state, batch))
    assert_close(np.array([outcome[1] for outcome in outcomes]), expected, 1e-5)
    assert (reward.absorbing_reward is not None) == absorbing


@pytest.mark.parametrize("source", ["simulator", "logs"])
def test_terminations_are_paid_the_absorbing_reward_at_the_new_runs_discount(source, tmp_path):
    reward = untrained("state-next-state")[0]
    reward.save(tmp_path / "reward")
    env = lambda: gym.wrappers.TimeLimit(Counter(), 5)  # noqa: E731
    wrapped = lambda: LearnedRewardWrapper(env(), reward, discount=0.9)  # noqa: E731
    expected = offbeat.load_dataset(
        offbeat.collect("random", env=wrapped, steps=20, out=tmp_path / "a")
    )
    if source == "simulator":
        settings = {"env": env, "steps": 20, "warmup_steps": 20, "reward_from": tmp_path / "reward"}
        run = train(SAC(**SMALL, discount=0.9), tmp_path / "run", **settings)
        found = under("experience/ring", load_latest(run.path).online.arrays)["rewards"]
    else:
        algorithm = IQL(discount=0.9, reward_normalization="none")
        setup = set_up_run(algorithm, expected, reward_from=tmp_path / "reward")
        found = setup.job.dataset.rewards
        assert any("give way to --reward-from" in warning for warning in setup.warnings)
    assert_close(found, expected.rewards)


def test_a_run_resumes_from_its_own_copy_of_the_reward(airl, tmp_path):
    source = shutil.copy(airl.path / "reward.safetensors", tmp_path)
    run = train(SAC(**SMALL), tmp_path / "run", reward_from=source, steps=60, checkpoint_every=35)
    weights = final_arrays(run.path)
    for file in (
        run.path / "summary.json",
        max(run.path.glob("*/step-*")),
        tmp_path / "reward.safetensors",
    ):
        file.unlink()
    assert same_arrays(final_arrays(offbeat.resume(run, progress=False).path), weights)
    wrapped = lambda: LearnedRewardWrapper(gym.make(PLANT), airl)  # noqa: E731
    learned = offbeat.evaluate(run, env=wrapped, seed=1_000_000).return_mean
    assert run.metrics[-1]["learned_return_mean"] == pytest.approx(learned, abs=1e-3)


def test_the_wrapper_is_a_proper_gymnasium_environment(airl):
    env = LearnedRewardWrapper(gym.make(PLANT), airl.path)
    with pytest.warns(UserWarning):  # about the tank's own spaces, and about any wrapper
        check_env(env, skip_render_check=True)


def test_the_wrapper_refuses_an_environment_with_other_observations(airl):
    with pytest.raises(InputError, match="other observations"):
        LearnedRewardWrapper(gym.make("Pendulum-v1"), airl)


def test_a_reward_runs_without_jax_or_gymnasium(airl):
    program = (
        "import sys; sys.modules.update(jax=None, gymnasium=None); import offbeat; "
        "print(offbeat.load_reward(sys.argv[1])([1000, 0]))"
    )
    result = finish(spawn(airl.path, python=("-c", program)))
    assert float(result.out) == pytest.approx(load_reward(airl)([1000, 0]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2],), "Pass the action"),
        (([1, 2, 3], [0]), "shape"),
        (([1, np.nan], [0]), r"observation\[1\] is nan"),
        (([[1, 2]] * 2, [[0]] * 3), "batch size"),
    ],
)
def test_bad_calls_are_refused(arguments, message):
    reward = untrained("state-action")[0]
    with pytest.raises(InputError, match=message):
        reward(*arguments)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("sac --env Pendulum-v1 --reward-from {run}", ["other observations"]),
        (
            "sac --env {tank} --reward-from {run}/policy.safetensors",
            ["--reward-from", "Give a reward"],
        ),
        ("sac --env {tank} --reward-from {folder}", ["finished airl run"]),
        ("bc --data {logs} --reward-from {run}", ["uses no rewards"]),
        ("airl --data {logs} --env {tank} --reward-from {run}", ["--init-from"]),
        ("airl --env {tank}", ["demonstrations", "--data"]),
        ("airl --data {logs}", ["--env"]),
        ("airl --data {logs} --env Pendulum-v1", ["does not fit Pendulum-v1"]),
        ("airl --data {folder}/switches.npz --env CartPole-v1", ["Train bc"]),
        ("airl --data {logs} --env {tank} --logs-share 0.2", ["--logs-share"]),
        ("airl --data {logs} --env {tank} --n-step 3", ["unknown flag --n-step"]),
        ("airl --data {logs} --env {tank} --discount 1", ["--no-absorbing"]),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, words, airl, cli, tmp_path):
    np.savez(tmp_path / "switches.npz", observations=np.ones((9, 4)), actions=np.arange(9) % 2)
    logs = tank_file(tmp_path, rewards=None)
    flags = command_line(flags, run=airl.path, tank=PLANT, logs=logs, folder=tmp_path)
    cli("train", *flags, *SMALL_FLAGS, "--out", tmp_path / "run").assert_refused(*words)
    assert not (tmp_path / "run").exists()


def test_the_run_that_gives_the_reward_is_not_overwritten(airl, cli):
    flags = "--env", PLANT, "--reward-from", airl.path, "--out", airl.path, "--overwrite"
    cli("train", "sac", *flags).assert_refused("would be replaced")
