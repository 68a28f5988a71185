"""ONNX for the policies that keep state, and for rewards. The contract test has the plain ones."""

import json
import sys

import gymnasium as gym
import numpy as np
import onnx
import pytest
from families import TANKS, TINY, play, untrained, untrained_skills
from helpers import HIGH, LOW, PLANT, SMALL, TESTS, command_line, tank_data, tank_logs
from plants import tank_demos
from runtime import assert_exports, session_of

import offbeat
from offbeat import PEARL, Kant
from offbeat.exporters.onnx import OnnxOps

QUIET = {"steps": 0, "eval_episodes": 0, "progress": False}
ROWS = tank_logs()["observations"]
FIXTURES = TESTS / "fixtures/format-1"


def assert_same_actions(found, wanted):
    assert (np.abs(found - wanted) <= 1e-5 * (HIGH - LOW)).all()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return offbeat.train(
        offbeat.BC(**SMALL), data=tank_data(), out=tmp_path_factory.mktemp("bc"), **QUIET
    )


def test_the_command(plain, cli, tmp_path):
    file = tmp_path / "new/policy.onnx"
    result = cli("export", plain.path, file, "--json")
    assert result.json["inputs"] == {"observation": "float32[batch, 2]"}
    assert result.json["outputs"] == {"action": "float32[batch, 2]"}
    assert "observation[0] varies so little" in result.err and "--double" in result.err
    # In float32 too, the large offset costs nothing beyond the input's own rounding.
    assert_exports(plain.policy, ROWS.astype(np.float32), tmp_path)
    model = onnx.load(file)
    assert onnx.TensorProto.DOUBLE not in {tensor.data_type for tensor in model.graph.initializer}
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["action_space"]["high"] == HIGH.tolist()


def test_the_graph_can_say_what_is_familiar(plain, cli, tmp_path):
    (file := tmp_path / "policy.onnx").write_text("the one before")
    assert cli("export", plain.path, file, "--double", "--familiar").err == ""
    rows = np.concatenate([ROWS[:50], ROWS[:50] + np.array([0, 900]), [[np.nan, 0]]])
    assert session_of(file)(observation=rows)["familiar"].tolist() == [True] * 50 + [False] * 51


def test_a_graph_that_disagrees_is_not_kept(plain, cli, tmp_path, monkeypatch):
    (file := tmp_path / "policy.onnx").write_text("the one before")
    monkeypatch.setattr(OnnxOps, "dense", lambda _, x, weight, bias: x @ weight + bias + 1e-4)
    cli("export", plain.path, file, "--double").assert_refused("differs from NumPy")
    assert file.read_text() == "the one before" and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("{run} {run}/policy.safetensors", "ends in .onnx"),
        ("{run} {run}/config.yaml/a.onnx", "cannot write"),
        ("{run} {file} --skill 1", "--skill does nothing"),
        ("{run} {file} --learned-reward", "reward.safetensors"),
        ("{older} {file} --familiar", "no record"),
    ],
)
def test_refusals(command, words, plain, cli, tmp_path):
    places = {"run": plain.path, "older": FIXTURES / "iql", "file": tmp_path / "policy.onnx"}
    cli("export", *command_line(command, **places)).assert_refused(words)


def test_a_missing_extra_gives_its_install_command(plain, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = cli("export", plain.path, tmp_path / "policy.onnx")
    result.assert_refused("pip install onnx onnxruntime")


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.rglob("policy.safetensors")), ids=lambda f: f.parent.name
)
def test_every_stored_policy_exports(file, tmp_path):
    assert all(one.largest_error <= 1e-5 for one in offbeat.export(file, tmp_path / "a.onnx"))


def test_history(tmp_path):
    policy = offbeat.train(
        offbeat.BC(**SMALL), data=tank_data(), history=3, out=tmp_path, **QUIET
    ).policy
    offbeat.export(policy, tmp_path / "a.onnx", double=True)
    run, history = session_of(tmp_path / "a.onnx"), np.full((2, 12), np.nan)
    for step, rows in enumerate(ROWS[:24].reshape(12, 2, 2)):
        if step % 6 == 0:
            policy.reset()
        found = run(observation=rows, history=history, reset=np.full(2, step % 6 == 0))
        assert_same_actions(found["action"], policy(rows))
        history = found["next_history"]


def test_skills(cli, tmp_path):
    skills = untrained_skills(tmp_path, actor="mcp", primitives=3)
    assert_exports(skills.policy, ROWS, tmp_path, skill=np.arange(len(ROWS)) % 3)
    cli("export", skills.path, tmp_path / "one.onnx", "--skill", 2, "--double")
    assert_same_actions(
        session_of(tmp_path / "one.onnx")(observation=ROWS)["action"], skills.policy(ROWS, 2)
    )


@pytest.mark.parametrize(
    "algorithm",
    [
        PEARL(**TINY),
        PEARL(**TINY, is_encoder_recurrent=True, use_information_bottleneck=False),
        Kant(**TINY, skill_hold=3, use_next_obs_in_context=True),
    ],
    ids=["pearl", "recurrent", "kant"],
)
def test_a_belief_and_a_held_skill_over_three_episodes(algorithm, tmp_path):
    policy = untrained(algorithm, tmp_path).policy
    # Untrained, it has no statistics, and the tank's offset of 1000 would swamp its networks.
    env = gym.wrappers.TransformObservation(
        gym.make(TANKS), lambda x: (x - [1000, 0]) * [1000, 0.02], None
    )
    acting, observing = offbeat.export(policy, tmp_path / "a.onnx", double=True)
    act, observe = session_of(acting.path), session_of(observing.path)
    belief = np.zeros((1, int(acting.inputs["belief"].split()[-1][:-1])), np.float32)
    steps, draws = 0, np.random.default_rng(0)  # as the policy's own
    for episode in range(3):
        noise, fixed, skill = draws.standard_normal((1, 2)).astype(np.float32), belief, None
        for number, (row, action, reward, following, _) in enumerate(play(policy, env, episode)):
            held = (
                {"skill": skill if number % 3 else np.array([-1])}
                if isinstance(algorithm, offbeat.Kant)
                else {}
            )
            found = act(observation=row[None], belief=fixed, noise=noise, **held)
            assert_same_actions(found["action"][0], action)
            skill = found.get("next_skill")
            step = {
                "observation": row[None],
                "action": action[None],
                "reward": np.float32([reward]),
            }
            step |= (
                {"next_observation": following[None]} if isinstance(algorithm, offbeat.Kant) else {}
            )
            belief = observe(belief=belief, **step)["next_belief"]
            steps += 1
    assert belief[0, 0] == steps > 3


@pytest.mark.parametrize("inputs", ["state", "state-action", "state-next-state"])
def test_rewards(inputs, cli, tmp_path):
    logs, data = tank_logs(), offbeat.Dataset.from_arrays(**tank_demos())
    run = offbeat.train(
        offbeat.AIRL(**SMALL, reward_inputs=inputs), data=data, env=PLANT, out=tmp_path, **QUIET
    )
    source = (
        [run.path, "--learned-reward"] if inputs == "state" else [run.path / "reward.safetensors"]
    )
    names = cli("export", *source, tmp_path / "r.onnx", "--double", "--json").json["inputs"]
    step = {"observation": ROWS, "action": logs["actions"].astype(np.float32)}
    step |= {"next_observation": logs["next_observations"], "terminated": logs["timeouts"]}
    found = session_of(tmp_path / "r.onnx")(**{name: step[name] for name in names})["reward"]
    np.testing.assert_allclose(found, offbeat.load_reward(run)(**step), atol=1e-5)
    assert np.ptp(found) > 1e-3 and len(names) == 1 + [
        "state",
        "state-action",
        "state-next-state",
    ].index(inputs)
