"""What any release stored must open in this one."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TESTS, final_arrays, same_arrays

import offbeat
from offbeat.algorithms.meta import with_latents
from offbeat.algorithms.registry import algorithm_class
from offbeat.base.store import under
from offbeat.policy.policy import params_of
from offbeat.replay.multitask import SkillBatch
from offbeat.sweeps import tune

RUNS = sorted(config.parent for config in TESTS.glob("fixtures/format-*/*/config.yaml"))
ONLINE = sorted(config.parent for config in TESTS.glob("fixtures/format-*/online/*/config.yaml"))
META = sorted(config.parent for config in TESTS.glob("fixtures/format-*/meta/*/config.yaml"))


def test_there_are_fixtures():
    assert {run.name for run in RUNS} >= {"bc", "iql", "cql", "rebrac"}
    assert {run.name for run in ONLINE} >= {"sac", "revalued", "iql", "airl"}
    assert {run.name for run in META} >= {"diayn", "kant", "pearl"}
    assert {f.name for f in TESTS.glob("fixtures/format-*/*")} >= {
        "tables",
        "many",
        "model",
        "limits",
    }


@pytest.mark.parametrize("folder", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_policy_dataset_and_checkpoint_open(folder, tmp_path):
    expected = np.load(folder.parent / "expected.npz")
    observations, actions = expected["observations"], expected[folder.name]
    run = offbeat.Run(shutil.copytree(folder, tmp_path / "run"))
    np.testing.assert_allclose(run.policy(observations), actions, atol=1e-6)
    assert run.policy.action_names == ("torque",) and run.summary["steps"] == 4

    data = offbeat.load_dataset(run.path / "data.safetensors")
    np.testing.assert_array_equal(data.observations, observations)
    assert data.episode_lengths.tolist() == [10, 30] and data.num_transitions == 40

    rows = run.metrics
    (run.path / "policy.safetensors").unlink()
    offbeat.resume(run, progress=False)
    np.testing.assert_allclose(run.policy(observations), actions, atol=1e-4)
    assert run.metrics[-1].keys() >= rows[-1].keys()
    assert run.metrics[-1]["actor_loss"] == pytest.approx(rows[-1]["actor_loss"], abs=1e-3)


@pytest.mark.parametrize("folder", ONLINE, ids=lambda run: f"{run.parents[1].name}-{run.name}")
def test_online_runs_and_rewards_open_and_resume(folder, tmp_path, caplog):
    expected = np.load(folder.parent / "expected.npz")
    observations = expected["observations"]
    run = offbeat.Run(shutil.copytree(folder, tmp_path / "run"))
    rows = run.metrics

    def check(tolerance):
        np.testing.assert_allclose(run.policy(observations), expected[folder.name], atol=tolerance)
        if folder.name == "airl":
            reward = offbeat.load_reward(run)
            np.testing.assert_allclose(reward(observations), expected["reward"], atol=tolerance)
            assert reward.absorbing_reward == pytest.approx(
                expected["absorbing_reward"], abs=tolerance
            )

    check(1e-6)
    (run.path / "policy.safetensors").unlink()
    offbeat.resume(run, progress=False)
    check(1e-4)
    assert "new episode" not in caplog.text
    assert run.metrics[-1]["mean_td_error"] == pytest.approx(rows[-1]["mean_td_error"], abs=1e-3)


class FirstKant(offbeat.Kant):
    """With the faulty skill reasoning that made format 1's fixture, whose end it must reproduce."""

    def update(self, state, batch, key):
        if not isinstance(batch, SkillBatch):
            return super().update(state, batch, key)

        def loss(networks):
            context = batch.context.at[:, :, -self.skills :].set(0)
            latents, terms, _ = self.infer(networks["encoder"], context, batch.present, key)
            logits = networks["actor"].net(with_latents(batch.observations, latents))
            skills = jnp.repeat(batch.skills, len(logits) // len(batch.skills))
            gaps = jax.nn.softmax(logits) - jax.nn.one_hot(skills, self.skills)
            return jnp.square(gaps).mean() + self._penalty(logits) + sum(terms.values())

        own = {name: state.networks[name] for name in ("actor", "encoder")}
        return self.descend(state, jax.grad(loss)(own)), {}


def test_kants_first_runs_go_on_with_todays_skill_reasoning(tmp_path):
    run = offbeat.Run(shutil.copytree(TESTS / "fixtures/format-1/meta/kant", tmp_path / "run"))
    rows = run.metrics
    (run.path / "policy.safetensors").unlink()
    offbeat.resume(run, progress=False)
    assert run.metrics[-1]["updates"] == rows[-1]["updates"]
    assert run.metrics[-1]["reasoning_loss"] != pytest.approx(rows[-1]["reasoning_loss"], abs=0.01)


@pytest.mark.parametrize("folder", META, ids=lambda run: f"{run.parents[1].name}-{run.name}")
def test_skills_and_adaptive_policies_open_and_resume(folder, tmp_path, monkeypatch):
    if folder.parents[1].name == "format-1":
        monkeypatch.setattr("offbeat.algorithms.kant.Kant", FirstKant)
    expected = np.load(folder.parent / "expected.npz")
    observations, actions = expected["observations"], expected["actions"]
    run = offbeat.Run(shutil.copytree(folder, tmp_path / "run"))

    def check(tolerance):
        policy, skill = run.policy, {"skill": 1} if folder.name == "diayn" else {}
        if not skill:
            policy.observe(observations, actions, actions[:, 0], observations[::-1], done=True)
            np.testing.assert_allclose(
                policy.belief, expected[f"{folder.name}_belief"], atol=tolerance
            )
        np.testing.assert_allclose(
            policy(observations, **skill), expected[folder.name], atol=tolerance
        )

    check(1e-6)
    (run.path / "policy.safetensors").unlink()
    offbeat.resume(run, progress=False)
    check(1e-4)


@pytest.mark.parametrize("name", ["online/airl", "meta/diayn", "meta/kant", "meta/pearl"])
def test_a_run_from_before_todays_defaults_starts_another(name, tmp_path):
    old = offbeat.Run(TESTS / "fixtures/format-1" / name)
    algorithm, env = algorithm_class(old.config["algorithm"])(), old.config["env"]
    settings = {"steps": 0, "eval_episodes": 0, "progress": False}
    run = offbeat.train(algorithm, env=env, init_from=old, out=tmp_path, **settings)
    before, after = (under("state/networks", final_arrays(one.path)) for one in (old, run))
    assert same_arrays(before, {name: after[name] for name in before})


each_folder_of_tables = pytest.mark.parametrize(
    "folder", sorted(TESTS.glob("fixtures/format-*/tables")), ids=lambda f: f.parent.name
)


@each_folder_of_tables
@pytest.mark.parametrize(
    "name", ["minari-v0", "data.hdf5", "data.npz", "data.parquet", "iql/data.safetensors"]
)
def test_converted_datasets_open(folder, name):
    data = offbeat.load_dataset(folder / name)
    assert data.observations.tolist() == [[20.5, 0], [21, 1], [23, 1], [22, 0], [19.5, 0]]
    assert data.labels == {"mode": ("a", "b"), "fan": ("off", "on")}
    assert data.rewards.tolist() == [-21, -23, 0, -19.5, 0] and data.num_transitions == 3


@each_folder_of_tables
def test_a_policy_with_labels_and_history_opens_and_resumes(folder, tmp_path):
    data = offbeat.load_dataset(folder / "iql/data.safetensors")
    run = offbeat.Run(shutil.copytree(folder / "iql", tmp_path / "run"))
    rows = [{"heat": heat, "mode": "ab"[int(mode)]} for heat, mode in data.observations]
    for _ in "opened", "resumed":
        policy, rng = run.policy, np.random.default_rng(0)
        drawn = [policy.sample(row, rng) for row in rows for _ in range(8)]
        assert drawn == np.load(folder / "expected.npz")["drawn"].tolist()
        assert params_of(policy).history.steps == 2
        (run.path / "policy.safetensors").unlink()
        offbeat.resume(run, progress=False)


@pytest.mark.parametrize(
    "folder", sorted(TESTS.glob("fixtures/format-*/many")), ids=lambda f: f.parent.name
)
def test_a_sweep_and_a_search_go_on(folder, tmp_path, monkeypatch):
    folder, expected = shutil.copytree(folder, tmp_path / "many"), np.load(folder / "expected.npz")
    [done] = folder.glob("sweep/*/*/summary.json")
    summary = done.read_bytes()
    rows = offbeat.sweep(folder / "sweep.yaml", out=folder / "sweep", progress=False)
    assert [row["status"] for row in rows] == ["finished"] * 2 and done.read_bytes() == summary
    assert len(list(folder.glob("sweep/*/seed-*"))) == 2
    assert "The policy against the logs" in offbeat.report(done.parent).read_text()

    monkeypatch.setattr(tune, "CONTINUOUS_CANDIDATES", tune.CONTINUOUS_CANDIDATES[:1])
    found = tune.resume_search(folder / "tune", None)
    familiar = found.policy.is_familiar(expected["observations"])
    assert familiar.tolist() == expected["familiar"].tolist() and 0 < familiar.mean() < 1


@pytest.mark.parametrize(
    "folder", sorted(TESTS.glob("fixtures/format-*/model")), ids=lambda f: f.parent.name
)
def test_a_plant_model_opens_and_its_dpc_run_resumes(folder, tmp_path):
    expected, model = np.load(folder / "expected.npz"), offbeat.load_model(folder / "dpc")
    assert model.summary["responses"][0]["gain"] == pytest.approx(expected["gain"], rel=1e-3)
    assert model.summary["reward"] == "learned" and model._fitted.ensemble.termination
    run = offbeat.Run(shutil.copytree(folder / "dpc", tmp_path / "run"))
    assert "How well the model predicts" in offbeat.report(run).read_text()
    for tolerance in 1e-6, 1e-3:
        actions = [*map(run.policy, expected["observations"])]
        np.testing.assert_allclose(actions, expected["actions"], atol=tolerance)
        (run.path / "policy.safetensors").unlink()
        offbeat.resume(run, progress=False)


@pytest.mark.parametrize(
    "folder", sorted(TESTS.glob("fixtures/format-*/limits")), ids=lambda f: f.parent.name
)
def test_a_run_with_limits_and_mixed_actions_opens_and_resumes(folder, tmp_path):
    expected = np.load(folder / "expected.npz")
    run = offbeat.Run(shutil.copytree(folder / "dpc", tmp_path / "run"))
    for tolerance in 1e-6, 1e-3:
        policy = run.policy
        assert policy.max_move == (1, 0.9) and policy.provenance["keep"] == ["level<0"]
        actions = [*map(policy, expected["observations"])]
        np.testing.assert_allclose(actions, expected["actions"], atol=tolerance)
        (run.path / "policy.safetensors").unlink()
        offbeat.resume(run, progress=False)
