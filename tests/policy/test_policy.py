import json
import stat

import numpy as np
import pytest
from helpers import HIGH, LOW, finish, spawn
from safetensors.numpy import save_file

from offbeat import InputError, Policy, load_policy
from offbeat.base import store
from offbeat.policy.actors import ContinuousActor
from offbeat.policy.params import PolicyParams
from offbeat.spaces import kinds
from offbeat.spaces.action_transforms import ContinuousActionTransform
from offbeat.spaces.kinds import Box
from offbeat.spaces.transforms import ObservationTransform

PLAIN = ObservationTransform(Box((2,)), np.array([100.0, 0]), np.array([10.0, 1]))


def hand_policy(head="deterministic", observation=PLAIN, weight=None, **options):
    """One linear layer, the identity unless another weight is given."""
    weight = np.array(np.eye(2) if weight is None else weight, np.float32)
    log_std = np.log([0.05, 0.2], dtype=np.float32) if head == "gaussian" else None
    actor = ContinuousActor(head, ((weight, np.zeros(weight.shape[1], np.float32)),), log_std)
    return Policy(
        PolicyParams(
            actor, observation, ContinuousActionTransform(kinds.box((2,), LOW, HIGH)), **options
        )
    )


def test_raw_observations_in_and_plant_units_out():
    observation, expected = [110, -0.5], [0.05 + 0.05 * np.tanh(1), -10 + 20 * np.tanh(-0.5)]
    policy = hand_policy()
    np.testing.assert_allclose(policy(observation), expected, rtol=1e-6)
    assert policy(observation).dtype == np.float32
    for batch in (1,), (5,), (3, 4), (0,):
        actions = policy(np.broadcast_to(observation, (*batch, 2)))
        np.testing.assert_allclose(actions, np.broadcast_to(expected, (*batch, 2)), rtol=1e-6)


def test_saturated_actions_respect_a_bound_that_float32_cannot_hold():
    assert 0.0999999 < float(hand_policy()([1e6, 0])[0]) <= 0.1


def nested_policy():
    space = kinds.group({"b": kinds.group([kinds.discrete(3, 5), Box((1,))]), "a": Box(())})
    weight = [[1, 0], [0, -1], [0, 0], [0, 1], [2, 0]]
    return hand_policy(observation=ObservationTransform.identity(space), weight=weight)


def test_dicts_tuples_and_discrete_values():
    policy, expected = nested_policy(), hand_policy()([100 + 10 * 0.5, 1])
    np.testing.assert_allclose(policy({"a": 0.1, "b": (7, [0.2])}), expected, rtol=1e-6)
    batch = policy({"a": [0, 0], "b": ([5, 6], [[0], [0]])})
    assert batch[:, 1].tolist() == pytest.approx([-25.232, -10], abs=1e-3)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"a": 0, "b": (8, [0])}, r"observation.b.0 is 8, but must be one of 5, 6, 7"),
        ({"a": 0}, "keys a, b"),
        ({"a": 0, "b": (5,)}, "tuple of 2"),
        ({"a": [0, 0], "b": (5, [0])}, "batch sizes"),
    ],
)
def test_bad_nested_observations_are_refused(observation, message):
    with pytest.raises(InputError, match=message):
        nested_policy()(observation)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([1, 2, 3], r"shape \(3,\)"),
        (1.0, "shape"),
        ([0, np.nan], "flow is nan"),
        (["a", "b"], "numbers"),
    ],
)
def test_bad_observations_are_refused(observation, message):
    with pytest.raises(InputError, match=message):
        hand_policy(observation_names=("level", "flow"))(observation)


@pytest.mark.parametrize(
    ("head", "spread"),
    [("deterministic", [0.1, 0.1]), ("gaussian", [0.05, 0.2]), ("squashed", [0.05, 0.05])],
)
def test_samples_are_seeded_and_have_the_actors_spread(head, spread):
    weight = (
        [[0, 0, np.log(0.05), np.log(0.05)], [0] * 4] if head == "squashed" else np.zeros((2, 2))
    )
    policy, observations = hand_policy(head, weight=weight), np.tile([110, 0], (20_000, 1))
    actions = policy.sample(observations, np.random.default_rng(1))
    np.testing.assert_array_equal(actions, policy.sample(observations, 1))
    assert not np.array_equal(actions, policy.sample(observations, 2))
    unit = (actions - policy(observations)) / (HIGH - LOW) * 2
    np.testing.assert_allclose(unit.std(axis=0), spread, rtol=0.03)
    np.testing.assert_allclose(unit.mean(axis=0), 0, atol=0.005)


def test_file_keeps_everything(tmp_path):
    names = {"observation_names": ("Füllstand", "flow"), "action_names": ("in", "out")}
    policy = hand_policy("gaussian", **names, provenance={"seed": 3})
    policy.save(tmp_path / "p")
    loaded = load_policy(tmp_path / "p")
    for name in *names, "provenance", "observation_space", "action_space":
        assert getattr(loaded, name) == getattr(policy, name)
    np.testing.assert_array_equal(loaded.sample([1, 2], 0), policy.sample([1, 2], 0))


def test_file_has_ordinary_permissions(tmp_path):
    hand_policy().save(tmp_path / "p")
    (tmp_path / "other").touch()
    assert len({stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}) == 1


def test_runs_with_only_numpy_and_safetensors(tmp_path):
    hand_policy().save(tmp_path / "p")
    script = """
import json, sys, numpy, numpy.random, safetensors.numpy
before = set(sys.modules)
import offbeat
action = offbeat.load_policy(sys.argv[1])([110, 0])
new = {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
print(json.dumps([action.tolist(), sorted(new - {"numpy"})]))
"""
    result = finish(spawn(tmp_path / "p", python=("-c", script)))
    assert result.json == [hand_policy()([110, 0]).tolist(), ["offbeat"]]


def test_any_cut_or_flipped_bit_is_detected(tmp_path):
    hand_policy().save(tmp_path / "p")
    content = (tmp_path / "p").read_bytes()
    flips = [content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :] for i in range(len(content))]
    for damaged in *flips, *(content[:size] for size in range(0, len(content), 37)):
        (tmp_path / "p").write_bytes(damaged)
        with pytest.raises(InputError):
            load_policy(tmp_path / "p")


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(store.VERSIONS, "policy", store.VERSIONS["policy"] + 1)
        hand_policy().save(tmp_path / "p")
    with pytest.raises(InputError, match="Upgrade offbeat"):
        load_policy(tmp_path / "p")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("model", "not an offbeat"),
        ("notes", "not an offbeat"),
        ("gone", "no such"),
        ("", "run folder"),
    ],
)
def test_other_files_are_refused(name, message, tmp_path):
    save_file({"w": np.zeros(1)}, tmp_path / "model")
    (tmp_path / "notes").write_text(json.dumps({"a": 1}))
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / name)
