"""Simulators in JAX, which step inside the compiled program."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import SMALL, final_arrays, same_arrays
from pi_loop import Loop, model_of

import offbeat
from offbeat import SAC, InputError
from offbeat.base import store
from offbeat.envs.make import make_env
from offbeat.runs.checkpoints import load_latest

jax_plants = pytest.importorskip("jax_plants")
COUNTER, MATCHING = jax_plants.COUNTER, jax_plants.MATCHING
# One program serves the runs that have these settings.
USUAL = {"steps": 200, "num_envs": 3, "warmup_steps": 101, "update_every": 7, "eval_episodes": 0}
USUAL |= {"updates_per_step": 0.3, "history": 1, "max_move": 4}
LEARNER = SAC(**SMALL, reward_normalization="std", prioritized_replay=True, n_step=2)


def train(out, env=COUNTER, algorithm=LEARNER, **settings):
    return offbeat.train(algorithm, env=env, out=out, **USUAL | settings)


def replay_of(run):
    """The stored steps, with observations and rewards in the plant's units."""
    saved = load_latest(run.path)
    steps, scalers = store.under("experience/ring", saved.online.arrays), saved.scalers
    for name in "observations", "next_observations":
        steps[name] = steps[name] * scalers.observation.scale + scalers.observation.mean
    steps["actions"] = scalers.action.to_env(steps["actions"])
    return steps | {"rewards": steps["rewards"] / scalers.reward.scale + scalers.reward.center}


def is_in_jax(run):
    return "jax_envs" in load_latest(run.path).online.info


def same_runs(first, second):
    online = (load_latest(one).online.arrays for one in (first, second))
    return same_arrays(final_arrays(first), final_arrays(second)) and same_arrays(*online)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("counter"))


def test_each_step_is_stored_in_its_turn_with_its_history_and_its_rate_limit(run):
    steps, ages = replay_of(run), np.arange(200) // 3 % 7
    before, after = steps["observations"], steps["next_observations"]
    assert is_in_jax(run) and run.summary["updates"] == 29 and not steps["terminated"].any()
    np.testing.assert_allclose(np.c_[before[:, 1], after[:, 1]], np.c_[ages, ages + 1], atol=1e-3)
    assert steps["follows"].tolist() == (ages > 0).tolist()
    assert len(np.unique(before[:, 0].round(3))) == 30  # episodes
    np.testing.assert_allclose(after[:, 3:6], before[:, :3], atol=1e-3)
    np.testing.assert_allclose(before[ages == 0, 6], 20, atol=1e-3)
    given = np.clip(steps["actions"][:, 0], before[:, 6] - 4, before[:, 6] + 4)
    assert np.abs(given - steps["actions"][:, 0]).max() > 5
    for found in after[:, 2], after[:, 6], steps["rewards"] - 100:
        np.testing.assert_allclose(found, given, atol=1e-3)
    assert run.metrics[-1]["episode_length"] == 7
    assert run.metrics[-1]["episode_return"] == pytest.approx(7 * steps["rewards"][:189].mean())


def test_the_warm_up_is_uniform_and_fits_the_scalers(run):
    steps, scalers = replay_of(run), load_latest(run.path).scalers
    assert scalers.observation.mean[:3] == pytest.approx(steps["observations"][:101, :3].mean(0))
    assert scalers.reward.scale == pytest.approx(1 / steps["rewards"][:101].std(), rel=1e-3)
    assert np.quantile(steps["actions"][:101], [0, 0.5, 1]) == pytest.approx([10, 20, 30], abs=2)


def test_it_changes_nothing_where_calls_end_or_a_run_is_resumed(run, tmp_path):
    cut = train(tmp_path / "cut", checkpoint_every=11)
    assert same_runs(run.path, cut.path) and cut.metrics == run.metrics
    for step in 100, 131:  # in the middle of a turn, in the warm-up and then in a round
        resumed = train(tmp_path / str(step), checkpoint_every=step)
        (resumed.path / "summary.json").unlink()
        max((resumed.path / "checkpoints").glob("step-*")).unlink()
        assert same_runs(run.path, offbeat.resume(resumed.path).path)
    assert not same_runs(run.path, train(tmp_path / "other", seed=1).path)


def test_seeds_under_vmap_meet_the_episodes_of_their_own_runs(run, tmp_path):
    offbeat.train_seeds(LEARNER, seeds=[0, 1], seeds_by="vmap", env=COUNTER, out=tmp_path, **USUAL)
    zero, one = (replay_of(offbeat.Run(tmp_path / f"seed-{seed}")) for seed in (0, 1))
    for name in "observations", "actions", "rewards":
        np.testing.assert_allclose(zero[name], replay_of(run)[name], atol=0.02)
        assert np.abs(zero[name] - one[name]).max() > 1


def test_a_termination_and_a_fault(tmp_path):
    with pytest.raises(InputError, match=r"failed at step 10: observation\[1\] is nan.*is saved"):
        train(tmp_path / "a", env_kwargs={"fails_at": 4})
    assert load_latest(tmp_path / "a").online.arrays["experience/added"] == 9
    with pytest.raises(InputError, match="failed at step 19"):  # after new episodes began
        offbeat.resume(tmp_path / "a")
    ended = replay_of(train(tmp_path / "b", env_kwargs={"ends_at": 4}))
    assert ended["terminated"].tolist() == (np.arange(200) // 3 % 4 == 3).tolist()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (1, "failed at step 1: .*level.* is nan"),
        (2, "failed at step 1: .*mode.* is 3, not one of 0, 1"),
        (3, "cannot be compiled: TracerBoolConversionError"),
    ],
)
def test_a_bad_reset_a_bad_choice_and_a_step_that_cannot_be_traced(tmp_path, fault, words):
    settings = {"env_kwargs": {"ends_at": fault}, "steps": 10, "eval_episodes": 0}
    with pytest.raises(InputError, match=words):
        offbeat.train(SAC(**SMALL), env=jax_plants.FAULTY, out=tmp_path, **settings)


def test_it_learns_from_discrete_observations_and_a_dict_of_actions(tmp_path):
    algorithm = offbeat.REValueD(**SMALL, bins=3, discount=0.5)
    run = offbeat.train(algorithm, env=MATCHING, steps=500, eval_episodes=3, out=tmp_path)
    assert is_in_jax(run) and run.summary["return_mean"] == 0


def test_a_wrapper_of_the_users_is_not_left_out(tmp_path):
    def doubled():
        return gym.wrappers.TransformReward(make_env(COUNTER), lambda reward: 2 * reward)

    run = train(tmp_path, doubled, warmup_steps=200, checkpoint_every=150)
    assert not is_in_jax(run) and replay_of(run)["rewards"].min() > 219
    # A run goes on in the loop that it began in.
    (run.path / "summary.json").unlink()
    max((run.path / "checkpoints").glob("step-*")).unlink()
    assert not is_in_jax(offbeat.resume(run.path, env=lambda: make_env(COUNTER)))


def test_a_plant_model_steps_in_jax_unless_float32_is_too_coarse_for_it():
    loop = Loop(episodes=6, dither=1)
    assert model_of(loop).env().in_jax
    frame = loop.frame()
    frame = frame.with_columns(weather=frame["weather"] + 1e7)
    data = offbeat.load_dataset(frame, observations=["level", "weather"], actions="valve")
    assert not offbeat.fit_model(data, steps=0).env().in_jax
