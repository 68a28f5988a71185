"""The plant model as a simulator."""

import gymnasium as gym
import numpy as np
import pytest
from families import TINY
from gymnasium.utils.env_checker import check_env
from helpers import SMALL, SMALL_FLAGS, final_arrays, same_arrays, warned
from mixed_plants import cooler_model
from pi_loop import GAIN, NAMES, ROLES, TRUTH, Loop, linear_policy, model_of

import offbeat
from offbeat import InputError
from offbeat.dynamics.env import Task
from offbeat.policy.policy import params_of

LOOP = Loop(episodes=36, dither=1, manual=0.005)


def play(env, act, seed):
    observation, rewards, over = env.reset(seed=seed)[0], [], False
    while not over:
        observation, reward, terminated, truncated, info = env.step(act(observation))
        rewards.append(reward)
        over = terminated or truncated
    return np.array(rewards), terminated, info


@pytest.mark.filterwarnings("error", "ignore:.*symmetric and normalized")
@pytest.mark.parametrize("model", [lambda: model_of(LOOP), cooler_model], ids=["plain", "mixed"])
def test_it_passes_gymnasiums_checker(model):
    check_env(model().env())


def test_under_the_logged_actions_every_member_gives_back_the_log():
    env, data, members = model_of(LOOP).env(steps=30), LOOP.data(), set()
    for seed in range(25):
        observation, info = env.reset(seed=seed)
        members.add(info["member"])
        for row in range(info["row"], info["row"] + 30):
            np.testing.assert_allclose(observation, data.observations[row], atol=1e-3)
            observation, reward, terminated, truncated, _ = env.step(data.actions[row])
            assert reward == pytest.approx(data.rewards[row], abs=1e-3) and not terminated
        assert truncated and info["row"] // LOOP.steps % 3 != 2  # every third is held out
    assert members == set(range(6))
    info = model_of(LOOP).env(held_out=True).reset(seed=0)[1]
    assert info["member"] >= 6 and info["row"] // LOOP.steps % 3 == 2


def test_a_controller_scores_as_on_the_plant():
    scores = [
        offbeat.evaluate(linear_policy(gain), env=model_of(LOOP).env, episodes=12)
        for gain in (2, 1)
    ]
    assert scores[0].in_model
    ratio = scores[0].return_mean / scores[1].return_mean
    assert ratio == pytest.approx(TRUTH.ratios(linear_policy(2))[0], abs=0.06)


@pytest.mark.parametrize(("reward", "discount"), [("", None), (" + 100", None), ("", 0.9)])
def test_leaving_what_it_knows_ends_the_episode_and_never_pays(reward, discount):
    options = {"reward": ROLES["reward"] + reward, "action_bounds": (-200, 300)}
    env = offbeat.fit_model(LOOP.data(**options), steps=0).env()
    env.discount = discount
    left, terminated, info = play(env, lambda _: np.array([300.0]), 0)
    assert terminated and info["left_model"] and len(left) < 10
    stayed, terminated, _ = play(env, lambda _: np.array([20.0]), 0)  # a poor policy too
    assert not terminated and len(stayed) == 199
    weights = (discount or 1) ** np.arange(199)
    assert left @ weights[: len(left)] < stayed @ weights
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.array([0.0]))


def test_a_task_is_a_member_and_a_lasting_load():
    env, rng = model_of(LOOP).env(steps=60), np.random.default_rng(0)
    assert {task.member for task in env.draw_tasks(40, rng, False)} == set(range(6))
    assert {task.member for task in env.draw_tasks(40, rng, True)} == set(range(6, 12))

    def level(load):
        env.set_task(Task(7, (load,)))
        assert env.reset(seed=0)[1]["member"] == 7
        return [env.step(np.array([50.0]))[0] for _ in range(60)][-1][0]

    assert level(0.5) - level(0) == pytest.approx(0.5 * LOOP.data().actions.std() * GAIN, rel=0.05)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    LOOP.frame().write_csv(folder / "log.csv")
    options = ROLES | {"observations": [*NAMES, "target - level"]}
    offbeat.fit_model(offbeat.load_dataset(folder / "log.csv", **options), steps=0, out=folder)
    return folder


@pytest.mark.usefixtures("optimised")
def test_sac_in_the_model_beats_the_pi_on_the_plant(tmp_path):
    model_of(LOOP).save(tmp_path / "model")
    algorithm = offbeat.SAC(hidden=(32, 32), batch_size=64, actor_lr=3e-3, critic_lr=3e-3)
    settings = {"steps": 5000, "eval_episodes": 0, "history": 2, "out": tmp_path / "run"}
    run = offbeat.train(algorithm, env=tmp_path / "model", **settings)
    assert TRUTH.ratios(run.policy)[0] < 0.9
    assert run.policy.provenance["in_model"]


def test_a_run_takes_the_tables_columns_and_labels_its_scores(cli, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder.parent)
    out, flags = tmp_path / "run", ("--steps", 120, "--eval-episodes", 1, "--checkpoint-every", 60)
    result = cli("train", "sac", "--env", folder.name, *flags, *SMALL_FLAGS, "--out", out)
    assert "policy's return in the model" in result.out and "not on the plant" in result.out
    assert "Taken from the plant model: --history" in result.err and "--hidden" not in result.err
    assert "in the plant model." in (out / "report.html").read_text()
    run, model = offbeat.Run(out), offbeat.load_model(folder)
    policy = run.policy
    assert run.summary["in_model"] and run.config["discount"] < 0.95
    assert (policy.observation_names, policy.action_names) == (NAMES, ("valve",))
    assert params_of(policy).history.steps == model.summary["history"]
    assert params_of(policy).own_observation.mean[0] == pytest.approx(45, abs=1)
    assert 0 <= policy({"level": 45, "weather": 0, "target": 50})[0] <= 100

    monkeypatch.chdir(tmp_path)
    whole = final_arrays(out)
    for name in "policy.safetensors", "summary.json", "checkpoints/step-0000000120.safetensors":
        (out / name).unlink()
    assert cli("resume", out).status == 0 and same_arrays(whole, final_arrays(out))
    assert "return in the model" in cli("evaluate", out, "--env", folder, "--episodes", 1).out
    assert cli("evaluate", out, "--env", folder, "--episodes", 1, "--json").json["in_model"]
    judged = cli("evaluate", out, "--data", folder / "log.csv", "--model", folder, "--json").json
    assert judged["verdict"] != "better" and judged["reward_per_step"] < 0
    said = cli("collect", out, "--env", folder, "--steps", 30, "--out", tmp_path / "a-v0").out
    assert "return in the model" in said
    assert warned(offbeat.load_dataset(tmp_path / "a-v0"), "collected in a plant model")


@pytest.mark.parametrize(
    "algorithm",
    [
        offbeat.REValueD(**SMALL, bins=3),
        offbeat.AIRL(**SMALL),
        offbeat.IQL(**SMALL),
        offbeat.PEARL(**TINY),
        offbeat.Kant(**TINY),
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_every_online_algorithm_learns_there(algorithm, tmp_path):
    model_of(LOOP).save(tmp_path / "model")
    settings = {"steps": 130, "max_episode_steps": 10, "eval_episodes": 1}
    settings |= {"data": LOOP.data()} if algorithm.name in ("airl", "iql") else {}
    settings |= {"iql": {"steps": 2, "online_steps": 40}, "kant": {"skill_steps": 40}}.get(
        algorithm.name, {}
    )
    run = offbeat.train(algorithm, env=tmp_path / "model", out=tmp_path / "run", **settings)
    assert run.summary["in_model"] and run.summary["updates"] and run.summary["return_mean"] < 0
    assert run.policy.observation_names == NAMES
    assert 0 <= run.policy({"target": 50, "level": 45, "weather": 0})[0] <= 100


def test_labelled_and_mixed_actions(tmp_path):
    env = cooler_model(labels=True).env(steps=10)
    assert env.action_space == gym.spaces.Tuple(
        [gym.spaces.Discrete(2), gym.spaces.Box(0, 100, (1,))]
    )
    cooler_model(labels=True).save(tmp_path / "model")
    settings = {"steps": 30, "max_episode_steps": 10, "eval_episodes": 1, "out": tmp_path / "run"}
    run = offbeat.train(offbeat.DecQN(**SMALL, bins=3), env=tmp_path / "model", **settings)
    chiller, steam = run.policy({"T": 21, "SP": 20})
    assert chiller in ("idle", "running") and steam in (0, 50, 100)
    env.reset(seed=0)
    by_label = env.step(np.array(["running", 50], object))[0]
    env.reset(seed=0)
    assert by_label.tolist() == env.step((1, np.array([50.0])))[0].tolist()
    with pytest.raises(InputError, match="which is not in Tuple"):
        env.step((7, np.array([50.0])))
    for out in tmp_path / "a.npz", tmp_path / "a-v0":
        offbeat.collect("random", env=tmp_path / "model", steps=30, out=out)
        data = offbeat.load_dataset(out)
        assert (data.observation_names, data.action_names) == (("T", "SP"), ("chiller", "steam"))
        assert data.action_space == cooler_model(labels=True).env().model_info.logs.action_space
        policy = offbeat.train(offbeat.BC(), data=data, steps=0, out=out.with_suffix(".run")).policy
        assert policy.labels == {"chiller": ("idle", "running")}


def test_a_config_file_finds_the_model_beside_it(cli, folder, tmp_path):
    (config := folder.parent / "beside.yaml").write_text(f"env: {folder.name}\nsteps: 0")
    flags = "--config", config, "--eval-episodes", 0, *SMALL_FLAGS, "--out", tmp_path, "--json"
    assert cli("train", "sac", *flags).json["in_model"]


def test_refusals(cli, folder, tmp_path):
    def train(env, *flags):
        return cli("train", "sac", "--env", env, "--steps", 0, "--out", tmp_path / "run", *flags)

    train(tmp_path).assert_refused("has no model.safetensors")
    train("models/typo").assert_refused("plant model's folder")
    cli("train", "sac", "--env", folder, "--out", folder, "--overwrite").assert_refused("--env")
    offbeat.fit_model(LOOP.data(reward=None), steps=0, out=tmp_path / "unpaid")
    train(tmp_path / "unpaid").assert_refused("the plant model has none")
    offbeat.fit_model(Loop(steady=True).data(), steps=0, out=tmp_path / "blind")
    assert "The plant model cannot be relied on" in train(tmp_path / "blind", *SMALL_FLAGS).err
    swapped = offbeat.fit_model(LOOP.data(observations=NAMES[::-1]), steps=0)
    with pytest.raises(InputError, match=r"'target', 'weather', 'level'.*in that order"):
        offbeat.evaluate(linear_policy(), env=swapped.env)
