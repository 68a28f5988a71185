"""What a policy keeps from its table: formulas, its period, sentinels, and harmless constants."""

import json

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from helpers import SMALL, fit, policy_of, warned

import offbeat
from offbeat import BC, IQL, Dataset, InputError, load_dataset, load_policy
from offbeat.base.chunks import constant_columns
from offbeat.base.formulas import FUNCTIONS
from offbeat.data.dataset import episodes_of
from offbeat.spaces.kinds import Box
from offbeat.spaces.transforms import ObservationTransform
from offbeat.training.scalers import fit_reward

RNG = np.random.default_rng(0)
START = np.datetime64("2026-03-02T06:00:00", "ms")
LOG = pl.DataFrame({"Level": RNG.uniform(0, 9, 300), "SP": RNG.uniform(1, 9, 300)}).with_columns(
    time=START + np.arange(300) * np.timedelta64(15, "s"),
    Mode=RNG.choice(["day", "night"], 300),
    Valve=pl.col("SP") - pl.col("Level"),
)


def untrained(folder, source=LOG, **options):
    data = load_dataset(source, actions="Valve", **options)
    return offbeat.train(BC(**SMALL), data=data, steps=0, out=folder / "run", progress=False)


def exported(policy, folder, **options):
    offbeat.export(policy, folder / "policy.onnx", **options)
    return onnxruntime.InferenceSession(folder / "policy.onnx")


def test_the_policy_computes_its_formula(tmp_path, cli):
    data = load_dataset(LOG, observations="SP - Level", actions="Valve")
    np.testing.assert_array_equal(data.observations, data.actions)
    offbeat.train(BC(**SMALL), data=data, steps=1500, out=tmp_path, progress=False)
    policy = load_policy(tmp_path / "policy.safetensors")
    assert policy.observation_names == ("SP", "Level")
    assert policy([5, 3]) == policy({"Level": 103, "SP": 105}) == pytest.approx(2, abs=0.3)
    assert policy.is_familiar([[5, 3], [50, 3], [np.nan, 3]]).tolist() == [True, False, False]
    LOG.drop("Valve").write_csv(tmp_path / "a.csv")
    acted = cli("act", tmp_path / "policy.safetensors", tmp_path / "a.csv", "--json").json["values"]
    np.testing.assert_allclose(acted["Valve"], policy(LOG)[:, 0], atol=1e-6)


def test_formulas_beside_labels_and_history_in_every_runtime(tmp_path, cli):
    LOG.write_csv(tmp_path / "a.csv")
    options = {"observations": ["Mode", "Level", "(SP - Level) / SP"], "history": 2}
    run = untrained(tmp_path, tmp_path / "a.csv", **options)
    policy, session = run.policy, exported(run.path, tmp_path)
    assert policy.observation_names == ("Level", "Mode", "SP")
    LOG.drop("Valve").write_csv(tmp_path / "b.csv")
    acted = cli("act", run.path, tmp_path / "b.csv", "--json").json["values"]["Valve"]
    history = np.zeros((1, 8), "f")
    for step, row in enumerate(LOG[:5].iter_rows(named=True)):
        flat = np.float32([[row["Level"], row["Mode"] == "night", row["SP"]]])
        inputs = {"observation": flat, "history": history, "reset": np.array([not step])}
        action, history = session.run(None, inputs)
        assert action[0, 0] == pytest.approx(acted[step], abs=1e-4) == policy(row)[0]
    with pytest.raises(InputError, match=r"\(SP - Level\) / SP is -inf"):
        policy({"Mode": "day", "Level": 1, "SP": 0})


EVERY_FUNCTION = [
    "+SP * -Level / 3 + 2 ^ (SP / 4) - SP % 2 + (Level - 5) % 3",
    "(SP < 3) + (SP <= Level) + (2 > SP) + (SP >= 7) + (floor(SP) == 2) + (sign(SP - 4) != 1)",
    "(SP > 2 and Level > 2) + (SP > 7 or not Level > 1) + where(SP > 5, 1, Level)",
    "clip(SP, 2, Level + 2) + min(SP, 4) + max(Level, SP, 3) + abs(SP - 5) + sqrt(SP)",
    "square(SP) / 9 + exp(-SP) + log(SP) + sin(SP) + cos(SP) + tan(SP / 9) + tanh(SP)",
    "atan2(SP - 5, Level - 5)",
]


@pytest.mark.parametrize("double", [False, True])
def test_every_function_agrees_with_the_reward_and_with_onnx(tmp_path, double):
    data = load_dataset(LOG, observations=EVERY_FUNCTION, actions="Valve")
    stored = json.dumps(episodes_of(data).origin.formulas)
    assert not [name for name in FUNCTIONS if f'"{name}"' not in stored]
    for column, formula in zip(data.observations.T, EVERY_FUNCTION, strict=True):
        paid = load_dataset(LOG, observations="SP", actions="Valve", reward=formula)
        np.testing.assert_array_equal(column, paid.rewards)
    policy = untrained(tmp_path, observations=EVERY_FUNCTION).policy
    rows = LOG["SP", "Level"].to_numpy().astype("d" if double else "f")
    found = exported(policy, tmp_path, double=double).run(None, {"observation": rows})[0]
    np.testing.assert_allclose(found, policy(rows), atol=1e-4)


def test_formulas_survive_a_conversion_and_have_next_values(tmp_path):
    frame = LOG.with_columns(next_SP=pl.col("SP") + 2, next_Level=pl.col("Level") + 1)[:1]
    data = load_dataset(frame, observations="SP - Level", actions="Valve")
    assert data.next_observations() == pytest.approx(data.observations + 1)
    load_dataset(LOG, observations="SP - Level", actions="Valve", time="time").save(
        tmp_path / "a.npz"
    )
    policy = policy_of(*fit(BC(**SMALL), load_dataset(tmp_path / "a.npz"), 1)[:2])
    assert policy.observation_names == ("SP", "Level") and policy.period == 15


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("next(SP) - Level", "cannot have next or prev"),
        ("Valve - SP", "'Valve' is both an observation and an action"),
        ("log(SP - Level)", r"row \d+.* is nan"),
        ("SP - Levle", "'Levle' is no column or function. Did you mean Level"),
        ("Levle", "names no column. Did you mean Level"),
        ("Mode == 'day'", "holds labels"),
    ],
)
def test_a_bad_formula(formula, words):
    with pytest.raises(InputError, match=words):
        load_dataset(LOG, observations=formula, actions="Valve")


def test_an_environment_computes_no_formula():
    with pytest.raises(InputError, match="which Pendulum-v1 does not compute"):
        load_dataset(
            LOG, observations=["SP", "Level", "SP - Level"], actions="Valve", env="Pendulum-v1"
        )


@pytest.fixture(scope="module")
def periodic(tmp_path_factory):
    """Trained on a long table, with a sentinel that lies among the measurements."""
    folder = tmp_path_factory.mktemp("periodic")
    write_long(LOG, folder / "long.csv")
    options = {"long": ["tag", "value"], "time": "time", "period": 15, "missing_values": "Level=4"}
    return untrained(
        folder, folder / "long.csv", observations=["Level", "SP"], reward="SP", **options
    )


def write_long(log, path):
    log.drop("Mode").unpivot(index="time", variable_name="tag").write_csv(path)


def test_the_policy_acts_on_any_layout_with_its_period(periodic, cli, tmp_path):
    assert periodic.policy.period == 15
    write_long(LOG[:9], tmp_path / "other.csv")
    LOG[:9].rename({"time": "When"}).write_csv(tmp_path / "wide.csv")
    for name in "other.csv", "wide.csv":
        assert (
            cli("act", periodic.path, tmp_path / name, "--out", tmp_path / f"{name}.csv").status
            == 0
        )
        acted = pl.read_csv(tmp_path / f"{name}.csv", try_parse_dates=True)
        assert ("Mode" in acted.columns) == (name == "wide.csv")
        assert (
            acted["When" if name == "wide.csv" else "time"].to_list() == LOG["time"][:9].to_list()
        )
        np.testing.assert_allclose(acted[:, -2], periodic.policy(LOG[:9])[:, 0], atol=1e-5)


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, write_long])
def test_a_table_with_another_period_is_refused(periodic, cli, tmp_path, write):
    write(LOG[::4], slow := tmp_path / "slow.csv")
    for command in ("act", periodic.path, slow), ("evaluate", periodic.path, "--data", slow):
        cli(*command).assert_refused("period is 15, and that of the data is 60", "--period 15")
        cli(*command, "--period", 30).assert_refused("period is 15, and that of the data is 30")
    assert cli("act", periodic.path, slow, "--period", 15, "--json").json["rows"] == 297


def test_a_period_that_the_times_showed_counts_too(cli, tmp_path):
    roles = {"observations": "SP", "time": "time", "reward": "SP"}
    run, slow = untrained(tmp_path, **roles), load_dataset(LOG[::2], actions="Valve", **roles)
    with pytest.raises(InputError, match="period is 15"):
        offbeat.evaluate(run.policy, data=slow)
    LOG[::2].rename({"time": "When"}).write_csv(tmp_path / "slow.csv")
    assert "another rate" in cli("act", run.path, tmp_path / "slow.csv").err
    remembering = untrained(tmp_path / "history", **roles, history=1)
    cli("act", remembering.path, tmp_path / "slow.csv").assert_refused("period is 15")
    with pytest.raises(InputError, match="its period is 15"):
        offbeat.train(BC(**SMALL), data=slow, init_from=run.path, out=tmp_path / "next")


def test_a_sentinel_is_never_familiar(periodic, tmp_path):
    rows = np.float32([[4, 5], [4.01, 5], [5, 4]])
    assert periodic.policy.is_familiar(rows).tolist() == [False, True, True]
    session = exported(periodic.path, tmp_path, familiar=True)
    assert session.run(["familiar"], {"observation": rows})[0].tolist() == [False, True, True]
    metadata = {
        entry.key: entry.value for entry in onnx.load(tmp_path / "policy.onnx").metadata_props
    }
    assert json.loads(metadata["period"]) == 15


def test_rounding_makes_no_column_vary():
    steady = [*(np.full(3000, tenths / 10) for tenths in range(1, 301))]
    steady += [
        np.resize(pair, 3000) for pair in ([0.3, 0.1 + 0.2], [21.7, np.float32(21.7)], [0, 5e-17])
    ]
    rows = np.column_stack(steady)
    assert ObservationTransform.fit(Box((rows.shape[1],)), rows).scale.min() == 1
    small = [1e8 + RNG.random(3000), 1e8 + RNG.integers(2, size=3000), 1e-15 * RNG.random(3000)]
    assert not constant_columns(np.column_stack([*small, np.arange(3000) == 2999])).any()


@pytest.mark.parametrize("gains", [[21.7], [0.3, 0.1 + 0.2]])
def test_a_constant_column_does_not_pin_the_action(tmp_path, gains):
    frame = LOG.with_columns(Gain=np.resize(gains, len(LOG)))
    run = untrained(tmp_path, frame, observations=["SP", "Gain"])
    row, policy = np.array([[5, gains[0]]]), run.policy
    found = exported(policy, tmp_path).run(None, {"observation": row.astype("f")})[0]
    for action in found, policy(row.astype("f")), policy(row * [1, 1.001]):
        assert action == pytest.approx(policy(row), abs=0.01)
    assert policy.is_familiar(row.astype("f")).all()
    assert any(
        "Constant in all of the data: Gain" in warning for warning in run.summary["warnings"]
    )


def test_a_rewards_offset_changes_nothing_or_is_warned_of():
    def scaled(offset):
        formula = f"{offset} - abs(next(Level) - SP)"
        data = episodes_of(load_dataset(LOG, observations="SP", actions="Valve", reward=formula))
        return fit_reward(IQL(), data)(data.rewards[:-1], data.terminal_rows()[:-1], 0.99)

    np.testing.assert_allclose(scaled(1e8), scaled(0), atol=1e-5)
    steps = RNG.random(50)
    ending = Dataset.from_arrays(steps, steps, 1e8 + steps, terminals=np.arange(50) % 10 == 9)
    assert warned(ending, "Make the offset smaller")


def test_act_passes_over_what_the_run_said_of_its_actions(cli, tmp_path):
    frame = LOG.with_columns(pl.lit("Good").alias("Valve Quality"))
    frame.with_columns(SP=pl.col("SP").replace(LOG["SP"][0], -9999)).write_csv(tmp_path / "a.csv")
    (tmp_path / "config.yaml").write_text(
        "missing_values: [-9999, Valve=99]\nquality: Valve Quality"
    )
    flags = "--observations", "SP", "--actions", "Valve", "--config", tmp_path / "config.yaml"
    cli(
        "train", "bc", "--data", tmp_path / "a.csv", *flags, "--steps", 0, "--out", tmp_path / "run"
    )
    acted = cli("act", tmp_path / "run", tmp_path / "a.csv", "--json").json["values"][
        "policy_Valve"
    ]
    assert acted[0] is None and None not in acted[1:]


def test_a_run_from_before_the_check_for_sentinels_resumes(tmp_path):
    LOG.with_columns(SP=pl.col("SP").replace(LOG["SP"][0], -9999)).write_csv(tmp_path / "a.csv")
    run = untrained(tmp_path, tmp_path / "a.csv", observations="SP", check_sentinels=False)
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("check_sentinels: false\n", ""))
    (run.path / "summary.json").unlink()
    assert "check_sentinels" not in run.config and offbeat.resume(run.path).finished
