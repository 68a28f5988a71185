import json
import logging
import shutil

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    PLANT,
    SMALL,
    Tank,
    final_arrays,
    same_arrays,
    tank_data,
    tank_file,
    tank_logs,
)

import offbeat
from offbeat import BC, CQL, IQL, Dataset, DivergedError, InputError, ReBRAC
from offbeat.runs.checkpoints import load_latest
from offbeat.runs.folder import clear, locked
from offbeat.training.diagnostics import value_warning


def train(out, algorithm=None, **changes):
    arguments = {"steps": 40, "eval_episodes": 2, "log_every": 10, "progress": False} | changes
    if "data" not in arguments:
        arguments["data"] = tank_data()
    return offbeat.train(algorithm or IQL(**SMALL), out=out, **arguments)


def checkpoints(run):
    return sorted(file.name for file in (run.path / "checkpoints").iterdir())


def unfinish(run):
    """Make a finished run look killed after its last checkpoint but one."""
    (run.path / "summary.json").unlink()
    (run.path / "checkpoints" / checkpoints(run)[-1]).unlink()


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return train(
        folder / "run", data=tank_file(folder), env=PLANT, eval_every=10, checkpoint_every=15
    )


def best_row(run):
    return max(run.metrics, key=lambda row: row["return_mean"])


def test_run_folder(finished):
    assert {file.name for file in finished.path.iterdir()} - {".lock"} == {
        "config.yaml",
        "metrics.jsonl",
        "checkpoints",
        "policy.safetensors",
        "figures.json",
        "report.html",
        "summary.json",
    }


def test_the_best_checkpoint_and_the_last_two_are_kept(finished):
    last = [f"step-{n:010d}.safetensors" for n in (30, 40)]
    assert checkpoints(finished) == ["best.safetensors", *last]


def test_the_config_and_the_policy_record_the_settings(finished):
    assert finished.config["data"] == str(finished.path.parent / "tank.npz")
    assert finished.config["hidden"] == [16, 16]
    assert finished.policy.provenance["hyperparameters"]["expectile"] == IQL().expectile


def test_the_summary(finished):
    summary, best = finished.summary, best_row(finished)
    assert summary["steps"] == 40 and summary["compile_seconds"] > 0 < summary["updates_per_second"]
    assert summary["logged_return_mean"] == pytest.approx(tank_logs()["rewards"].sum() / 30)
    assert summary["best_step"] == best["step"]
    assert summary["best_return_mean"] == best["return_mean"]


@pytest.mark.parametrize(
    ("file", "row"),
    [("", lambda run: run.metrics[-1]), ("checkpoints/best.safetensors", best_row)],
    ids=["last", "best"],
)
def test_a_stored_policy_earns_what_its_row_says(finished, file, row):
    found = offbeat.evaluate(finished.path / file, env=PLANT, episodes=2, seed=10**6)
    assert found.return_mean == row(finished)["return_mean"]


def test_best_checkpoint_is_not_simply_the_last(tmp_path):
    class Worsening(gym.RewardWrapper):
        calls = 0

        def reward(self, reward):
            self.calls += 1
            return -self.calls

    run = train(tmp_path, env=lambda: Worsening(gym.make(PLANT)), eval_every=10)
    assert offbeat.load_policy(run.path / "checkpoints/best.safetensors").provenance["steps"] == 10


def test_a_row_is_the_mean_or_the_extreme_of_its_updates(tmp_path):
    fine, (coarse,) = (train(tmp_path / str(n), log_every=n).metrics for n in (1, 40))
    assert coarse["q_loss"] == pytest.approx(np.mean([row["q_loss"] for row in fine]), rel=1e-5)
    assert coarse["min_q"] == min(row["min_q"] for row in fine)
    assert coarse["max_q"] == max(row["max_q"] for row in fine)


def test_progress_can_be_turned_off(tmp_path, capsys):
    for shown in True, False:
        train(tmp_path / str(shown), progress=shown)
        assert ("40/40 updates" in capsys.readouterr().err) == shown


def test_evaluation_settings(tmp_path):
    assert "return_mean" not in train(tmp_path / "a", env=PLANT, eval_episodes=0).metrics[-1]
    rows = train(tmp_path / "b", env=PLANT, eval_every=0, max_episode_steps=1).metrics
    assert ["return_mean" in row for row in rows] == [False, False, False, True]
    assert rows[-1]["return_mean"] > -2


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(tmp_path):
    train(tmp_path, steps=20)
    mine = "notes.txt", "checkpoints/notes.txt", "checkpoints/step-good.safetensors"
    for name in *mine, "checkpoints/best.safetensors", "checkpoints/reward-0000000020.safetensors":
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="already holds a run"):
        train(tmp_path)
    with pytest.raises(InputError, match="would be replaced"):
        train(tmp_path, init_from=tmp_path, overwrite=True)
    assert [row["step"] for row in train(tmp_path, steps=10, overwrite=True).metrics] == [10]
    assert all((tmp_path / name).read_text() == "mine" for name in mine)
    own = [f"step-{step:010d}.safetensors" for step in (0, 10)]
    assert checkpoints(offbeat.Run(tmp_path)) == ["notes.txt", *own, "step-good.safetensors"]
    clear(tmp_path)  # as a sweep does, before it starts the run anew
    assert train(tmp_path, steps=10).finished


def test_another_programs_checkpoints_are_never_overwritten(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/best.safetensors").touch()
    with pytest.raises(InputError, match="not an offbeat run's"):
        train(tmp_path, overwrite=True)


def test_one_writer_at_a_time(tmp_path):
    with locked(tmp_path), pytest.raises(InputError, match="another process"):
        train(tmp_path)


@pytest.mark.parametrize("source", ["arrays", "file", "file with options", "file and factory"])
def test_a_moved_run_finds_its_data_and_resumes(tmp_path, source):
    path = tank_file(tmp_path, terminals=tank_logs()["timeouts"], timeouts=None)
    data, env = {
        "arrays": (tank_data(), None),
        "file": (offbeat.load_dataset(path), PLANT),
        "file with options": (
            offbeat.load_dataset(path, time_limit=10, action_bounds=(-40, 40)),
            None,
        ),
        "file and factory": (path, lambda: gym.make(PLANT)),
    }[source]
    run = train(tmp_path / "run", data=data, env=env, checkpoint_every=25)
    assert (run.path / "data.safetensors").exists() == (source in ("arrays", "file and factory"))
    expected = final_arrays(run.path)
    unfinish(run)
    shutil.move(run.path, tmp_path / "moved")
    assert same_arrays(final_arrays(offbeat.resume(tmp_path / "moved").path), expected)


def test_resume_passes_over_a_damaged_checkpoint_and_a_half_written_row(tmp_path, caplog):
    run = train(tmp_path, checkpoint_every=25)
    weights, rows = final_arrays(tmp_path), run.metrics
    (tmp_path / "summary.json").unlink()
    (tmp_path / "checkpoints" / checkpoints(run)[-1]).write_bytes(b"cut")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 5')
    offbeat.resume(run)
    assert "damaged" in caplog.text
    assert same_arrays(final_arrays(tmp_path), weights)
    assert list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())) == rows


def test_resume_before_any_checkpoint(tmp_path):
    weights = final_arrays(train(tmp_path).path)
    (tmp_path / "summary.json").unlink()
    shutil.rmtree(tmp_path / "checkpoints")
    assert same_arrays(final_arrays(offbeat.resume(tmp_path).path), weights)


def test_resume_notices_changed_data(tmp_path):
    run = train(tmp_path / "run", data=tank_file(tmp_path))
    unfinish(run)
    tank_file(tmp_path, rewards=np.arange(300.0))
    with pytest.raises(InputError, match="has changed since"):
        offbeat.resume(run)


def test_resume_notices_changed_settings(finished, tmp_path):
    run = offbeat.Run(shutil.copytree(finished.path, tmp_path / "run"))
    unfinish(run)
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("batch_size: 32", "batch_size: 8"))
    with pytest.raises(InputError, match="batch_size: 8, but the run began with 32"):
        offbeat.resume(run)


def test_resume_names_a_changed_reward_and_not_the_table(tmp_path):
    rows = (f"{n % 7}.5,{n % 3}.5\n" for n in range(30))
    (table := tmp_path / "log.csv").write_text("obs,action\n" + "".join(rows))
    run = train(tmp_path / "run", data=offbeat.load_dataset(table, reward="obs * 2"), steps=0)
    (run.path / "summary.json").unlink()
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("obs * 2", "obs * 3"))
    with pytest.raises(InputError, match=r"reward: obs \* 3, but the run began with obs \* 2"):
        offbeat.resume(run)


@pytest.mark.parametrize("rows", [0, 1])
def test_resume_makes_a_lost_last_row_of_metrics_again(finished, tmp_path, rows):
    run = offbeat.Run(shutil.copytree(finished.path, tmp_path / "run"))
    for name in "summary.json", "metrics.jsonl":
        (run.path / name).unlink()
    if rows:
        (run.path / "metrics.jsonl").write_text(json.dumps(finished.metrics[0]) + "\n")
    summary = offbeat.resume(run).summary
    assert [row["step"] for row in run.metrics] == [10] * rows + [40]
    assert all(summary[key] == finished.summary[key] for key in ("return_mean", "best_step"))


def test_resume_writes_a_damaged_policy_again(finished, tmp_path, cli):
    file = shutil.copytree(finished.path, tmp_path / "run") / "policy.safetensors"
    whole = file.read_bytes()
    file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    result = cli("resume", file.parent)
    assert result.status == 0 and f"{file} is damaged" in result.err
    assert file.read_bytes() == whole
    assert "already finished" in cli("resume", file.parent).err


def test_divergence_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(DivergedError, match=r"at step \d: .*q_loss"):
        train(tmp_path, IQL(**SMALL, critic_lr=1e12), checkpoint_every=1)
    arrays = final_arrays(tmp_path)
    assert arrays["state/step"] > 0 and all(np.isfinite(a).all() for a in arrays.values())
    assert not (tmp_path / "policy.safetensors").exists()


def test_an_environment_that_fails_leaves_a_run_that_resumes(tmp_path):
    class Broken(Tank):
        def step(self, action):
            raise RuntimeError("pump offline")

    with pytest.raises(InputError, match=r"after 20 updates, .*RuntimeError: pump offline"):
        train(tmp_path / "a", env=Broken, eval_every=20)
    resumed = offbeat.resume(tmp_path / "a", env=PLANT)
    assert resumed.metrics == train(tmp_path / "b", env=PLANT, eval_every=20).metrics


def test_impossible_q_values_are_reported_once_with_the_setting_to_try(tmp_path, caplog):
    # Actions cover a sliver of their range, and nothing holds the policy's values down.
    logs = tank_logs() | {"actions": np.random.default_rng(0).normal(0, 0.01, (300, 2))}
    data = Dataset.from_arrays(**logs, action_bounds=(-1, 1))
    settings = {"discount": 0.9, "tau": 0.2, "critic_lr": 0.01, "twin_q": False, "num_actions": 2}
    caplog.set_level(logging.WARNING)
    wild, crushed = (
        train(tmp_path / str(w), CQL(min_q_weight=w, **settings, **SMALL), data=data, steps=1500)
        for w in (0, 50)
    )
    (warning,) = wild.summary["warnings"]
    assert "possible range" in warning and "a higher --min-q-weight" in warning
    assert caplog.messages.count(warning) == 1
    assert "a lower --min-q-weight" in crushed.summary["warnings"][0]
    assert train(tmp_path / "ordinary", CQL(**SMALL), steps=1500).summary["warnings"] == []


def test_advice_depends_on_the_side():
    def advice(mean_q):
        row = {"step": 1, "mean_q": mean_q, "min_q": mean_q, "max_q": mean_q}
        return value_warning(CQL(), row, (100.0, 200.0))

    assert advice(0.0) is None and advice(205.0) is None
    assert "a lower --min-q-weight" in advice(-20.0) and "a higher --min-q-weight" in advice(220.0)


def test_init_from_brings_architecture_and_units_but_a_fresh_schedule(tmp_path):
    source = train(tmp_path / "a", IQL(**SMALL, layer_norm=True, reward_scale=3))
    logs = tank_logs(seed=1) | {
        "observations": tank_logs()["observations"] + 5,
        "next_observations": None,
    }
    other = Dataset.from_arrays(**logs)
    copy = train(tmp_path / "b", IQL(), data=other, init_from=source, steps=0)
    assert (copy.config["hidden"], copy.config["layer_norm"], copy.config["reward_scale"]) == (
        [16, 16],
        True,
        3,
    )
    np.testing.assert_array_equal(
        copy.policy(other.observations), source.policy(other.observations)
    )
    before, after = final_arrays(source.path), final_arrays(copy.path)
    for name, array in after.items():
        if name.startswith(("state/networks", "state/targets")):
            np.testing.assert_array_equal(array, before[name])
        else:
            assert not array.any()


def test_init_from_another_algorithm_takes_its_actor(tmp_path):
    source, observations = train(tmp_path / "bc", BC(**SMALL)), tank_logs()["observations"]
    copy = train(tmp_path / "iql", IQL(), init_from=source, steps=0)
    np.testing.assert_array_equal(copy.policy(observations), source.policy(observations))
    with pytest.raises(InputError, match="same algorithm"):
        train(tmp_path / "sac", offbeat.SAC(actor="mcp"), init_from=source, env=PLANT)


@pytest.mark.parametrize(
    ("algorithm", "logs", "message"),
    [
        (IQL(hidden=(8,)), {}, "Leave `hidden` out"),
        (None, {"actions": np.zeros(300)}, "its actions are"),
        (None, {"action_bounds": (-99, 99)}, "same `action_bounds`"),
    ],
)
def test_init_from_refuses_what_does_not_fit(algorithm, logs, message, finished, tmp_path):
    data = Dataset.from_arrays(**tank_logs() | logs) if logs else tank_data()
    with pytest.raises(InputError, match=message):
        train(tmp_path / "b", algorithm, data=data, init_from=finished)
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gone", "no such run"),
        ("", "no checkpoints"),
        ("run/policy.safetensors", "Give a checkpoint"),
    ],
)
def test_init_from_refuses_what_is_no_checkpoint(source, message, finished, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "b", init_from=finished.path.parent / source)
    assert not (tmp_path / "b").exists()


def test_fresh_critics_keep_their_own_architecture_and_reward_scale(tmp_path):
    source = train(tmp_path / "iql", IQL(**SMALL, deterministic=True, reward_scale=9))
    larger = Dataset.from_arrays(**tank_logs() | {"rewards": 1000 * tank_logs()["rewards"]})
    run = train(tmp_path / "rebrac", ReBRAC(), data=larger, init_from=source, steps=0)
    assert run.config["layer_norm"] and run.config["reward_scale"] == 1
    assert load_latest(run.path).scalers.reward.scale == pytest.approx(1 / larger.rewards.std())
    arrays = final_arrays(run.path)
    name = "actor/net/layers/0/weight"
    assert np.array_equal(arrays[f"state/targets/{name}"], arrays[f"state/networks/{name}"])


def test_chosen_settings_win_over_saved_ones_even_at_their_defaults(tmp_path, cli):
    source = train(tmp_path / "a", CQL(**SMALL, reward_scale=9))
    flags = "--reward-scale", 1, "--initial-alpha", 0.01, "--steps", 0, "--out", tmp_path / "b"
    assert (
        cli(
            "train", "cql", "--data", tank_file(tmp_path), "--init-from", source.path, *flags
        ).status
        == 0
    )
    assert offbeat.Run(tmp_path / "b").config["reward_scale"] == 1
    assert np.exp(
        final_arrays(tmp_path / "b")["state/networks/temperature/log_alpha"]
    ) == pytest.approx(0.01)
