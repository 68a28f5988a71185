"""`offbeat collect`: what it records, who can read that, and what an interruption leaves."""

import shutil
import time

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import HIGH, LOW, PLANT, SMALL, command_line, finish, spawn, tank_data
from plants import VALVES, Counter, Faulty, Recorded, valve_logs

import offbeat
from offbeat import InputError, collect, load_dataset

spaces = gym.spaces


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    logs = {PLANT: tank_data(), VALVES: offbeat.Dataset.from_arrays(**valve_logs(), env=VALVES)}
    return {
        env: offbeat.train(
            offbeat.BC(**SMALL), data=data, steps=0, out=tmp_path_factory.mktemp("bc")
        )
        for env, data in logs.items()
    }


class Sampled(gym.Env):
    """Observes draws from its space, and remembers them."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.seen = observation_space, action_space, []
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.seen.append(self.observation_space.sample())
        return self.seen[-1], {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], 1.0, False, False, {}


@pytest.mark.parametrize("name", ["logs", "logs.hdf5", "logs.npz"])
def test_records_every_step_and_how_each_episode_ended(name, tmp_path):
    result = collect("random", env=Counter, steps=13, max_episode_steps=5, out=tmp_path / name)
    data = load_dataset(result)
    assert data.episode_lengths.tolist() == [3, 5, 3, 2]
    assert data.episode_terminated.tolist() == [True, False, True, False]
    found = data.transitions()
    np.testing.assert_array_equal(found["next_observations"], np.add(data.observations, [0, 1]))
    assert (result.episodes, result.steps, result.return_mean) == (4, 13, 9)
    assert data.episode_returns.mean() == 7.5 and list(tmp_path.iterdir()) == [tmp_path / name]


@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (spaces.Box(-np.inf, np.inf, (2, 3)), spaces.Box(-1, 3, (1,))),
        (spaces.Discrete(5, start=2), spaces.Discrete(3, start=-1)),
        (
            spaces.Dict([("z", spaces.Box(0, 1, (), np.float64)), ("a", spaces.MultiBinary(2))]),
            spaces.MultiDiscrete([2, 4], start=[5, 0]),
        ),
        (
            spaces.Tuple([spaces.Box(0, 9, (2,), np.int32), spaces.Discrete(3)]),
            spaces.MultiBinary(3),
        ),
    ],
    ids=["box", "discrete", "dict", "tuple"],
)
def test_minari_and_offbeat_read_back_what_happened(observation_space, action_space, tmp_path):
    env, actions = Sampled(observation_space, action_space), []
    collect("random", env=lambda: Recorded(env, actions=actions), steps=6, out=tmp_path / "x")
    theirs = minari.MinariDataset(tmp_path / "x" / "data")
    assert (theirs.observation_space, theirs.action_space) == (observation_space, action_space)
    (episode,) = theirs.iterate_episodes()
    np.testing.assert_array_equal(episode.actions, actions)
    assert episode.truncations.tolist() == [False] * 5 + [True] and theirs.total_steps == 6

    data = load_dataset(tmp_path / "x")
    flatten = data.observation_space.flatten
    rows = np.array([flatten(observation, "") for observation in env.seen])
    np.testing.assert_array_equal(flatten(episode.observations, ""), rows)
    np.testing.assert_array_equal(data.transitions()["next_observations"], rows[1:])
    for name in "x.npz", "x.h5":
        env = Sampled(observation_space, action_space)
        collect("random", env=lambda env=env: env, steps=6, out=tmp_path / name)
        again = load_dataset(tmp_path / name, env=lambda env=env: env)
        np.testing.assert_array_equal(again.observations, rows[:-1])
        np.testing.assert_array_equal(again.actions, data.actions)


def test_minari_finds_it_by_id_and_replays_an_episode(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    flags = "--env", "Pendulum-v1", "--steps", 450, "--out", tmp_path / "swing-v0"
    assert cli("collect", "random", *flags, "--json").json["episodes"] == 3
    dataset = minari.load_dataset("swing-v0")
    env, episode = dataset.recover_environment(), dataset[1]
    env.reset(seed=next(iter(dataset.storage.get_episode_metadata([1])))["seed"])
    assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist()
    assert cli("inspect", "swing-v0", "--json").json["warnings"] == []


def test_noise_on_continuous_actions_is_in_halves_of_their_range(policies, tmp_path):
    def deviations(noise):
        out = tmp_path / f"{noise}.npz"
        data = load_dataset(collect(policies[PLANT], env=PLANT, steps=400, noise=noise, out=out))
        return (data.actions - policies[PLANT].policy(data.observations)) / ((HIGH - LOW) / 2)

    assert np.abs(deviations(0)).max() < 1e-5
    np.testing.assert_allclose(deviations(0.1).std(axis=0), 0.1, rtol=0.15)
    assert np.abs(deviations(50)).max() <= 2  # and the plant asserts its bounds


def test_noise_on_discrete_actions_is_each_knobs_chance_of_a_random_setting(policies, tmp_path):
    run = policies[VALVES]
    data = load_dataset(collect(run, env=VALVES, steps=1500, noise=0.6, out=tmp_path / "x"))
    other = data.actions != run.policy(data.observations)
    np.testing.assert_allclose(other.mean(axis=0), [0.6 * 2 / 3, 0.6 * 4 / 5], atol=0.04)
    assert other.all(axis=1).mean() == pytest.approx(0.4 * 0.48, abs=0.04)


def test_a_seed_repeats_and_neighbouring_seeds_share_no_episode(tmp_path):
    def starts(name, seed):
        data = load_dataset(collect("random", env=PLANT, steps=50, seed=seed, out=tmp_path / name))
        firsts = np.cumsum(data.episode_lengths) - data.episode_lengths
        return set(data.observations[firsts, 1]), data.actions.tolist()

    first, again, other = starts("a", 0), starts("b", 0), starts("c", 1)
    assert first == again and not first[0] & other[0] and first[1] != other[1]


@pytest.mark.parametrize("name", ["logs", "logs.hdf5"])
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("interrupt", KeyboardInterrupt, "3 episodes"),
        ("raise", InputError, "step 37: RuntimeError: the pump is on fire.*3 episodes"),
        ("observation", InputError, "step 37: .* is nan"),
    ],
)
def test_finished_episodes_survive(name, fault, error, message, tmp_path):
    with pytest.raises(error, match=message):
        env = lambda: Faulty(gym.make(PLANT), fault, 37)  # noqa: E731
        collect("random", env=env, steps=100, out=tmp_path / name)
    assert load_dataset(tmp_path / name).episode_lengths.tolist() == [10, 10, 10]


def test_finished_episodes_survive_sigkill(tmp_path):
    process = spawn("collect", "random", "--env", PLANT, "--steps", 10**8, "--out", tmp_path / "x")
    deadline = time.monotonic() + 120
    while not (tmp_path / "x" / "data" / "20").exists():
        assert process.poll() is None and time.monotonic() < deadline, finish(process).err
        time.sleep(0.001)
    process.kill()
    finish(process)
    data, theirs = load_dataset(tmp_path / "x"), minari.MinariDataset(tmp_path / "x" / "data")
    assert data.num_episodes > 20 and set(data.episode_lengths) == {10}
    assert len(list(theirs.iterate_episodes())) >= data.num_episodes - 1


@pytest.mark.parametrize("name", ["logs", "logs.npz"])
def test_a_dataset_is_replaced_only_when_asked_and_only_by_a_whole_one(name, cli, tmp_path):
    def run(env, steps, *flags):
        return cli(
            "collect", "random", "--env", env, "--steps", steps, "--out", tmp_path / name, *flags
        )

    assert run(PLANT, 30).status == 0
    run(PLANT, 10).assert_refused("--overwrite")
    failed = run("plants:Burning-v0", 50, "--overwrite", "--max-episode-steps", 99)
    failed.assert_refused("nothing was written")
    run("plants:Burning-v0", 50, "--overwrite", "--seed", 1).assert_refused(
        f"{name}.episodes holds"
    )
    assert load_dataset(tmp_path / name).num_steps == 30
    run(PLANT, 10, "--overwrite").assert_refused("Move or remove it")
    shutil.rmtree(tmp_path / f"{name}.episodes")
    assert run(PLANT, 10, "--overwrite").status == 0
    assert load_dataset(tmp_path / name).num_steps == 10
    assert list(tmp_path.iterdir()) == [tmp_path / name]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("random --out {folder}/mine --overwrite", "not such a dataset"),
        ("random --out {folder}/x.csv", "does not write .csv"),
        ("random --noise 0.1", "random already"),
        ("random --steps 0", "--steps"),
        ("random --env plants:Unbounded-v0", "unbounded"),
        ("randon", "no such file"),
        ("{continuous} --env {valves}", "does not fit"),
        ("{discrete} --env {tank}", "does not fit"),
        ("{discrete} --env {valves} --noise 2", "0 to 1"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_touched(command, words, policies, cli, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()
    runs = {"continuous": policies[PLANT].path, "discrete": policies[VALVES].path}
    policy, *flags = command_line(command, folder=tmp_path, tank=PLANT, valves=VALVES, **runs)
    usual = "--env", PLANT, "--steps", 10, "--out", tmp_path / "x"
    cli("collect", policy, *usual, *flags).assert_refused(words)
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "notes.txt"]
