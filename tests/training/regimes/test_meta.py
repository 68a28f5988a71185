"""Meta-training as a whole: its epochs, buffers, checkpoints and refusals."""

import itertools
import os
import signal
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from families import QUIET, TANKS, TINY, Tanks, untrained, untrained_skills
from helpers import PLANT, command_line, final_arrays, same_arrays

import offbeat
from offbeat import PEARL, InputError, Kant
from offbeat.base.store import under
from offbeat.learner.algorithm import Spec
from offbeat.policy.policy import params_of
from offbeat.replay.multitask import HostTaskBuffers, MetaBatchShape, MultiTaskBuffer, SkillBuffer
from offbeat.runs.checkpoints import Checkpoint, load_latest
from offbeat.training.configs import make_config
from offbeat.training.regimes.meta_buffers import TaskBuffers
from offbeat.training.regimes.meta_epochs import phases
from offbeat.training.setup import set_up

SCHEDULE = {"steps": 400, "log_every": 50, "eval_every": 150, "progress": False}
KANT = Kant(
    **TINY, skill_hold=3, use_next_obs_in_context=True, update_post_train=2, num_steps_posterior=25
)
ALGORITHMS = {"pearl": PEARL(**TINY), "kant": KANT}
ALGORITHMS["recurrent"] = PEARL(**TINY, is_encoder_recurrent=True, use_information_bottleneck=False)


@pytest.fixture(scope="module")
def skills(tmp_path_factory):
    return untrained_skills(tmp_path_factory.mktemp("skills"))


def trainer(skills, folder):
    def run(algorithm, name="run", env=TANKS, **settings):
        given = {"skills": skills} if isinstance(algorithm, offbeat.Kant) else {}
        return offbeat.train(algorithm, env=env, out=folder / name, **SCHEDULE | given | settings)

    return run


@pytest.fixture
def train(skills, tmp_path):
    return trainer(skills, tmp_path)


class Watched(gym.Wrapper):
    """Notes each step in `log`, and calls `on_step` with their number."""

    def __init__(self, log, on_step=lambda steps: None, limit=10):
        super().__init__(gym.make(TANKS, max_episode_steps=limit))
        self.log, self.on_step = log, on_step

    def step(self, action):
        self.on_step(len(self.log))
        outcome = super().step(action)
        self.log.append((tuple(self.unwrapped.goal), *outcome[1:4]))
        return outcome


def interrupting(step):
    log = []
    return lambda: Watched(log, lambda n: n == step and os.kill(os.getpid(), signal.SIGINT))


def buffers(run):
    return load_latest(run.path).online.arrays


@pytest.fixture(scope="module", params=ALGORITHMS)
def algorithm(request):
    return ALGORITHMS[request.param]


@pytest.fixture(scope="module")
def run(algorithm, skills, tmp_path_factory):
    return trainer(skills, tmp_path_factory.mktemp("whole"))(algorithm)


def weights_of(run):
    parts = "state/networks", "state/targets"
    return {name: x for name, x in final_arrays(run.path).items() if name.startswith(parts)}


def test_every_weight_moves(algorithm, run, train):
    weights, start = weights_of(run), weights_of(train(algorithm, steps=0))
    assert weights and not [name for name in weights if np.array_equal(weights[name], start[name])]


def test_every_metric_is_finite(run):
    assert [row["step"] for row in run.metrics] == list(range(50, 401, 50))
    assert all(np.isfinite(value) for row in run.metrics for value in row.values())


def test_the_summary_has_the_steps_and_each_episode_of_adaptation(run):
    assert run.summary["env_steps"] == 400 and len(run.summary["adaptation"]) == 3


def test_neither_evaluations_nor_checkpoints_change_what_is_learned(algorithm, run, train):
    alone = train(algorithm, eval_episodes=0, checkpoint_every=77)
    assert same_arrays(buffers(alone), buffers(run))
    assert same_arrays(weights_of(alone), weights_of(run))


def test_another_seed_collects_other_steps(algorithm, run, train):
    assert not same_arrays(buffers(train(algorithm, seed=1)), buffers(run))


@pytest.mark.parametrize("step", [43, 333], ids=["in-the-first-steps", "in-a-later-episode"])
def test_it_resumes_exactly_with_its_buffers(algorithm, run, train, tmp_path, step):
    with pytest.raises(KeyboardInterrupt, match="Stopped at step"):
        train(algorithm, "stopped", env=interrupting(step))
    resumed = offbeat.resume(tmp_path / "stopped", env=TANKS, progress=False)
    assert same_arrays(final_arrays(resumed.path), final_arrays(run.path))
    assert resumed.metrics == run.metrics
    assert same_arrays(buffers(resumed), buffers(run))


def test_its_policy_exports(run, tmp_path):
    assert offbeat.export(run, tmp_path / "policy.onnx")[0].largest_error <= 1e-5


def test_its_weights_can_start_another_run(algorithm, run, train):
    copied = train(type(algorithm)(), steps=0, init_from=run, skills=None).policy
    np.testing.assert_array_equal(copied([1000, 3]), run.policy([1000, 3]))


def test_an_epoch_has_its_phases_in_order():
    counts = {"num_steps_prior": 7, "num_steps_posterior": 0, "num_skills_reason_steps": 9}
    settings = TINY | counts | {"num_skills": 3, "num_skills_sample": 1}
    spec = Spec(2, 2, 1, time_limit=10)
    kant = Kant(**settings)._resolved(spec)
    first, later = ([phase[:2] for phase in phases(kant, epoch, 4, 0)] for epoch in (0, 1))
    assert first == [("initial", 25)] * 4 + [("skill", 25)] * 3 + [("adapt", 3)]
    assert later == [("skill", 9), ("reason", 3), *[("prior", 7), ("extra", 10)] * 2, ("adapt", 3)]
    plain = Kant(skill_reasoning=False, num_tasks_sample=1, num_extra_rl_steps_posterior=4)
    kinds = [phase[:2] for phase in phases(plain._resolved(spec), 1, 4, 0)]
    assert kinds == [("prior", 10), ("posterior", 10), ("extra", 4), ("adapt", 6)]


def test_each_buffer_holds_what_it_should(train):
    log, short = [], {"eval_episodes": 0, "max_episode_steps": 6}
    # With one task, an epoch is an episode from the prior, one from the posterior and an extra one.
    counts = {"num_steps_prior": 1, "num_steps_posterior": 1, "num_extra_rl_steps_posterior": 1}
    counts |= {"num_train_tasks": 1, "num_tasks_sample": 1, "num_initial_steps": 1}
    raw = {"normalize_observations": False, "reward_normalization": "none", "reward_scale": 2}
    algorithm = Kant(**TINY | counts | raw, skill_hold=4, discount=0.5, skill_reasoning=False)
    train(algorithm, "long", env=lambda: Watched(log, limit=6), **short)
    ends = np.flatnonzero([terminated or truncated for *_, terminated, truncated in log]) + 1
    assert len(set(np.diff(ends))) > 2
    ends = np.append(0, ends[:10])
    stored = buffers(train(algorithm, steps=ends[-1], **short))

    rewards = np.array([reward for _, reward, *_ in log])
    np.testing.assert_allclose(stored["contexts/rows"][:, 4], rewards[ends[7] : ends[9]], rtol=1e-6)
    expected = []
    for first, end in itertools.pairwise(ends):
        for start in range(first, end, 4):
            held = rewards[start : min(start + 4, end)]
            factor = 0 if log[start + len(held) - 1][2] else 0.5 ** len(held)
            expected.append([2 * held @ 0.5 ** np.arange(len(held)), factor, held.mean()])
    assert {0, 0.5**2, 0.5**4} <= {factor for _, factor, _ in expected}
    np.testing.assert_allclose(stored["rl/rows"][:, -3:], expected, rtol=1e-5)


def test_training_and_held_out_tasks_are_kept_apart(train):
    logs = []

    def watched():
        logs.append([])
        return Watched(logs[-1])

    run = train(ALGORITHMS["pearl"], env=watched)
    offbeat.evaluate(run, env=watched, tasks=5)
    training, validation, test = ({goal for goal, *_ in log} for log in logs if log)
    assert (len(training), len(validation), len(test)) == (4, 2, 5)
    assert len(training | validation | test) == 11
    assert buffers(run)["rl/added"].sum() == 400


@pytest.mark.parametrize(("period", "steps"), [(1, [5, 6, 7, 8, 9, 10]), (4, [5, 9])])
def test_the_posterior_is_inferred_once_in_its_period(period, steps, train, monkeypatch):
    log, inferred, context = [], [], TaskBuffers.context
    monkeypatch.setattr(TaskBuffers, "context", lambda *a: inferred.append(len(log)) or context(*a))
    # Episodes have one step. Four are random and one is from the prior, before the posterior's six.
    counts = {"num_train_tasks": 1, "num_tasks_sample": 1, "num_initial_steps": 4}
    counts |= {"num_steps_prior": 1, "num_steps_posterior": 6, "update_post_train": period}
    train(PEARL(**TINY | counts), env=lambda: Watched(log, limit=1), steps=11, eval_episodes=0)
    assert inferred == steps


def test_updates_know_how_much_of_the_run_came_before_their_epoch(train, monkeypatch):
    shares, upload = [], TaskBuffers.task_buffer
    monkeypatch.setattr(TaskBuffers, "task_buffer", lambda *a: shares.extend(a[1:]) or upload(*a))
    # Episodes have one step, so the first epoch has four, and each later one six.
    algorithm = PEARL(**TINY | {"num_initial_steps": 1})
    train(algorithm, env=lambda: Watched([], limit=1), steps=20, eval_episodes=0)
    assert shares == [0, 4 / 20, 10 / 20, 16 / 20]


@pytest.mark.parametrize(("limit", "steps"), [(10, 150_000), (150, 225_000), (1000, 300_000)])
def test_longer_episodes_get_more_steps(limit, steps):
    config = make_config(PEARL(), {"env": TANKS, "max_episode_steps": limit}, frozenset())
    assert set_up(config, Path("unwritten"), None, None).job.schedule.steps == steps


def test_buffers_that_the_memory_cannot_hold_are_refused(monkeypatch):
    monkeypatch.setattr("offbeat.data.limits._memory", lambda: 1e8)
    config = make_config(
        PEARL(), {"env": TANKS, "steps": 10**6, "replay_size": 10**11}, frozenset()
    )
    with pytest.raises(InputError, match=r"needs 144\.0 MB.*Lower `replay_size`"):
        set_up(config, Path("unwritten"), None, None)


def test_the_replay_size_bounds_the_buffers(train):
    assert len(buffers(train(KANT, replay_size=24))["rl/rows"]) == 24


def test_the_batch_sizes_shape_a_meta_batch():
    spec = Spec(2, 2, 1, env_steps=9)
    held = TaskBuffers(PEARL(**TINY)._resolved(spec), spec, 4, 100)
    batch = held.task_buffer().sample(jax.random.key(0), None)
    assert batch.context.shape == (3, 5, 5) and batch.transitions.observations.shape == (3 * 4, 2)


def settings_of(policy):
    return vars(params_of(policy).adaptation) | {"encoder": None}


def numbered_rings(capacity, lengths):
    """Each row is [owner, its number, the rows of its path before it, and those after it]."""
    rings = HostTaskBuffers(len(lengths) + 1, capacity, 5)
    for owner, paths in enumerate(lengths):
        for first, length in zip(np.cumsum([0, *paths]), paths, strict=False):
            steps = np.arange(length)
            columns = owner + 0 * steps, first + steps, first + 0 * steps, steps, steps[::-1]
            rings.add(owner, np.column_stack(columns))
    return rings.on_device()


@pytest.mark.parametrize("in_order", [False, True])
def test_a_meta_batch_keeps_tasks_and_paths_together(in_order):
    shape, key = MetaBatchShape(60, 2, 4, in_order, inputs=1), jax.random.key(0)
    rings = numbered_rings(6, [[3], [5, 4]])  # the second has lost its rows 0 to 2
    batch = MultiTaskBuffer(rings, numbered_rings(50, [[20], [20]]), shape).sample(key, None)
    owners, numbers = np.array(batch.context[:, 0, 0]), np.array(batch.context[:, :, 1])
    np.testing.assert_array_equal(batch.transitions.observations[:, 0], np.repeat(owners, 2))
    for owner, kept in (0, range(3)), (1, range(3, 9)):
        assert set(numbers[owners == owner][np.array(batch.present)[owners == owner]]) == set(kept)
    assert (np.diff(numbers[owners == 1]) == 1).all() == in_order

    batch = SkillBuffer(rings, shape).sample(key, None)
    firsts = np.where(batch.present, batch.context[:, :, 2], batch.context[:, :1, 2])
    assert (firsts == firsts[:, :1]).all() and set(firsts[:, 0]) == {0, 5}
    np.testing.assert_array_equal(batch.observations[:, 0], np.repeat(batch.skills, 2))


def test_skill_paths_come_from_the_skill_env_whose_rewards_count_for_nothing(train):
    runs = train(KANT, steps=200), train(KANT, "far", skill_env="families:FarTank-v0", steps=200)
    own, far = (under("skills", buffers(run))["rows"] for run in runs)
    assert far[:, 1].min() > 10 > own[:, 1].max() and own[:, 4].any() and not far[:, 4].any()
    assert load_latest(runs[0].path).scalers.reward == load_latest(runs[1].path).scalers.reward


def test_the_policy_is_never_the_one_that_skill_reasoning_leaves(train):
    def midway(weight):
        """The actor's last bias in the policy and in the state, just after the first reasoning."""
        settings = {"num_skills_sample": 0, "skills_reason_reward_scale": weight}
        schedule = {"steps": 251, "checkpoint_every": 250, "log_every": 1, "eval_episodes": 0}
        run = train(Kant(**KANT.to_dict() | settings), str(weight), **schedule)
        assert sum("reasoning_loss" in row for row in run.metrics) == 1
        assert "reasoning_loss" not in run.metrics[-1]
        found = Checkpoint.read(min((run.path / "checkpoints").iterdir()))
        trained = found.arrays["state/networks/actor/net/layers/1/bias"]
        return found.policy.actor.layers[1][1][0], trained

    # The two runs are the same until they reason, so their policies must still be the same.
    (policy, trained), (other_policy, other_trained) = midway(1), midway(1e-6)
    np.testing.assert_array_equal(policy, other_policy)
    assert np.abs(trained - other_trained).max() > 1e-4 and np.abs(trained - policy).max() > 1e-4


def test_saved_weights_keep_the_encoders_units(train):
    run = train(KANT, steps=200)
    policy = train(Kant(reward_scale=50), "next", init_from=run, steps=0).policy
    assert settings_of(policy) == pytest.approx(settings_of(run.policy))


def test_a_run_that_cannot_learn_much_is_warned(train):
    warnings = train(ALGORITHMS["pearl"], env=Tanks, steps=9, eval_episodes=0).summary["warnings"]
    assert "no time limit" in warnings[0] and "never acts" in warnings[1]


def test_kant_finds_its_own_skills_and_resumes_among_them(train, cli, tmp_path):
    algorithm, settings = (
        Kant(**KANT.to_dict() | {"num_skills": 3}),
        {"skills": None, "skill_steps": 510},
    )
    run = train(algorithm, **settings)
    found = offbeat.Run(run.path / "skills")
    assert found.summary["steps"] == 510 and found.policy.num_skills == 3
    with pytest.raises(KeyboardInterrupt, match=r"finding skills.*stopped'"):
        train(algorithm, "stopped", env=interrupting(9), **settings)
    resumed = offbeat.resume(tmp_path / "stopped", env=TANKS, progress=False)
    assert same_arrays(final_arrays(resumed.path), final_arrays(run.path))

    with pytest.raises(InputError, match="would be replaced"):
        train(algorithm, skills=found, overwrite=True)
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("critic_lr:", "qf_lr:"))
    again = "train", "kant", "--config", run.path / "config.yaml", "--out", run.path, "--overwrite"
    assert "by episode" in cli(*again, "--skill-steps", 0, "--vf-lr", 1e-3).out
    assert found.summary["steps"] == 0


def test_a_failing_family_leaves_a_checkpoint(train, tmp_path):
    log = []
    with pytest.raises(InputError, match=r"failed at step 131: ZeroDivisionError.*is saved"):
        train(
            ALGORITHMS["pearl"], env=lambda: Watched(log, lambda n: 1 / (n - 130)), eval_episodes=0
        )
    assert offbeat.resume(tmp_path / "run", env=TANKS, progress=False).summary["steps"] == 400


def test_resuming_needs_the_same_tasks(tmp_path):
    run = untrained(ALGORITHMS["pearl"], tmp_path)
    (run.path / "summary.json").unlink()
    with pytest.raises(InputError, match="other training tasks"):
        offbeat.resume(run, env=lambda: gym.make("FaultyTanks-v0", fault="chance"))


def test_resuming_needs_the_same_replay_size(train):
    run = train(ALGORITHMS["pearl"], steps=200)
    (run.path / "summary.json").unlink()
    with (run.path / "config.yaml").open("a") as file:
        file.write("replay_size: 20\n")
    with pytest.raises(InputError, match="replay's size has changed"):
        offbeat.resume(run)


def test_tasks_that_are_not_held_out_get_a_warning(tmp_path, caplog):
    env = {"env": "families:FaultyTanks-v0", "env_kwargs": {"fault": "same"}}
    run = offbeat.train(ALGORITHMS["pearl"], steps=0, out=tmp_path, progress=False, **env)
    assert len(offbeat.evaluate(run, **env).returns) == 1
    assert caplog.text.count("1 of the 1 held-out tasks are also training tasks") == 2


@pytest.fixture(scope="module")
def saved(skills, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    envs = {
        "point": "offbeat/PointGoal-v0",
        "maze": "offbeat/PointMaze-v0",
        "pendulum": "Pendulum-v1",
    }
    paths = {name: untrained_skills(folder / name, env).path for name, env in envs.items()}
    pearl = untrained(ALGORITHMS["pearl"], folder / "pearl").path
    return paths | {"pearl": pearl, "tanks": skills.path, "absent": folder / "absent"}


FAULTY = "pearl --env families:FaultyTanks-v0 --env-kwargs"
POINT = "kant --env offbeat/PointGoal-v0"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("pearl --env Pendulum-v1", "Pendulum-v1 is a plain environment"),
        ("kant --env Pendulum-v1", "no draw_tasks or set_task"),
        ("kant", "--env"),
        (FAULTY + " fault=spaces", "differ in their spaces: the observations of training task"),
        (FAULTY + " fault=empty", "no list of training tasks"),
        (FAULTY + " fault=raises", "set_task of FaultyTanks-v0 failed: KeyError"),
        (POINT + " --skills {pendulum}", "the skills: the observations are continuous [3]"),
        (POINT + " --skills {maze}", "the actions are continuous [2] in [-1, 1]"),
        (POINT + " --skills {pearl}", "a pearl policy with no skills"),
        (POINT + " --skills {absent}", "--skills"),
        (POINT + " --skills {point} --num-skills 5", "there are 3 skills"),
        (POINT + " --skills {point} --skill-steps 5", "--skill-steps does nothing"),
        (POINT + " --skill-env Pendulum-v1", "--skill-env: the observations"),
        (POINT + " --init-from {point}", "Give it with --skills"),
        (POINT + " --num-envs 2", "--num-envs does nothing for kant"),
        ("diayn --env {family} --data logs", "--data does nothing for diayn"),
        ("diayn --env CartPole-v1", "continuous"),
        ("sac --env {family} --init-from {tanks}", "takes other inputs"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, words, saved, cli, tmp_path):
    flags = command_line(flags, family=TANKS, **saved)
    cli("train", *flags, "--out", tmp_path / "run").assert_refused(words)
    assert not (tmp_path / "run").exists()


def test_a_policy_that_adapts_is_not_evaluated_in_a_plain_environment(saved, cli):
    cli("evaluate", saved["pearl"], "--env", PLANT).assert_refused("plain environment")


def test_pearl_refuses_skills(skills, tmp_path):
    with pytest.raises(InputError, match="`skills` does nothing for pearl"):
        offbeat.train(PEARL(), env=Tanks, skills=skills, out=tmp_path / "run", **QUIET)
