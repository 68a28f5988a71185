"""AIRL's discriminator and relabelling, in closed form; and what may not reach its weights."""

import dataclasses
import functools

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    PLANT,
    SMALL,
    assert_close,
    final_arrays,
    gradients_of,
    linear,
    make_batch,
    same_arrays,
    set_up_run,
)
from plants import tank_demos

import offbeat
from offbeat import AIRL, BC, Dataset, InputError
from offbeat.algorithms.discriminator import (
    Discriminator,
    DiscriminatorInputs,
    RewardMask,
    group_lasso,
)
from offbeat.base.store import under
from offbeat.data.load import load
from offbeat.data.options import DataOptions
from offbeat.envs.info import EnvInfo
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import State
from offbeat.nn.actors import SquashedActor
from offbeat.nn.critics import q_values
from offbeat.policy.reward import RewardNetwork
from offbeat.runs.checkpoints import load_latest

KEY = jax.random.key(0)
# Two steps from s = 1 to s = 2, with the action 0. The second terminates.
BATCH = make_batch([[1], [1]], [[0], [0]], [99, 99], [[2], [2]], [0.5, 0])
LOG_DENSITY = -0.5 * np.log(2 * np.pi)
PLAIN_LOG_DENSITY = {"log_density_bound": 10, "center_log_density": False}


def transitions(log_densities=(0, 0)):
    parts = BATCH.observations, BATCH.actions + 4, BATCH.next_observations, BATCH.discounts
    return DiscriminatorInputs(*parts, jnp.array(log_densities, jnp.float32))


def state_with(algorithm, **networks):
    """π is tanh N(0, 1), and the named networks are as given."""
    state = algorithm.init(KEY, Spec(1, 1, 10))
    networks = state.networks | {"actor": SquashedActor(linear([[0, 0]]))} | networks
    inputs = len(networks["reward"].layers[0].weight)
    networks["reward_mask"] = RewardMask((True,) * inputs, jnp.zeros(inputs - algorithm.absorbing))
    return type(state).init(networks, 10, list(state.targets))


def test_a_reward_equal_to_the_log_density_cannot_tell_the_sides_apart():
    x = transitions(log_densities=(3, 3))
    losses = Discriminator(linear([3]), None, None, "state").losses(x, x)
    assert_close(losses["expert_loss"] + losses["replay_loss"], 2 * np.log(2))


def test_the_expert_is_the_positive_side():
    losses = Discriminator(linear([2]), None, None, "state").losses(
        transitions(), transitions((0, 5))
    )
    assert_close(losses["expert_loss"], np.log1p(np.exp(-2)))
    assert_close(losses["replay_loss"], np.log1p(np.exp([2, -3])).mean())
    assert (losses["expert_accuracy"], losses["replay_accuracy"]) == (1, 0.5)


def test_shaping_uses_the_discount_and_a_constant_in_it_lowers_f():
    def f(constant):
        return Discriminator(linear([3]), linear([10], constant), None, "state").f(transitions())

    assert_close(f(0), np.array([3 + 0.5 * 20 - 10, 3 - 10]))
    assert_close(f(0)[0] - f(6)[0], (1 - 0.5) * 6)


@pytest.mark.parametrize(("inputs", "value"), [("state-action", 41), ("state-next-state", 21)])
def test_what_the_reward_is_given(inputs, value):
    assert Discriminator(linear([1, 10]), None, None, inputs).g(transitions())[0] == value


def moved_on_a_linear_reward(**settings):
    """The gradients and the metrics where ∂g/∂s is (3, 4), and ∂logit/∂s is (12, 5)."""
    algorithm = AIRL(absorbing=False, **{"gradient_penalty": 10} | settings)
    state = state_with(algorithm, reward=linear([3, 4]), shaping=linear([-9, -1]))
    x = DiscriminatorInputs(
        jnp.ones((2, 2)), BATCH.actions, jnp.ones((2, 2)), BATCH.discounts, jnp.zeros(2)
    )
    gradients, (_, metrics) = gradients_of(algorithm.move_discriminator, state, x, x, KEY)
    return gradients, metrics


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 160), ({"penalty_norm": 0}, 250), ({"penalty_on": "logit"}, 1440)],
)
def test_the_penalty_of_a_linear_reward(settings, expected):
    assert_close(moved_on_a_linear_reward(**settings)[1]["penalty_loss"], expected)


@pytest.mark.parametrize(("on", "tied"), [("reward", False), ("logit", True)])
def test_only_a_penalty_on_the_logit_ties_the_shaping_to_the_reward(on, tied):
    free = moved_on_a_linear_reward(gradient_penalty=0)[0]["shaping"].layers[0].weight
    held = moved_on_a_linear_reward(penalty_on=on)[0]["shaping"].layers[0].weight
    assert np.allclose(free, held) != tied


def test_sparsity_is_the_l1_norm_of_a_linear_reward_and_shaping():
    (free, _), (held, metrics) = (moved_on_a_linear_reward(sparsity=w) for w in (0, 0.5))
    assert_close(metrics["sparsity_loss"], 0.5 * (3 + 4 + 9 + 1))
    added = jax.tree.map(jnp.subtract, held, free)
    assert_close(added["reward"].layers[0].weight[:, 0], np.full(2, 0.5))
    assert_close(added["shaping"].layers[0].weight[:, 0], np.full(2, -0.5))


@pytest.mark.parametrize(("pruning", "kept"), [(0.25, [1, 1, 0]), (0.5, [1, 0, 0]), (0, [1, 1, 1])])
def test_the_saved_reward_drops_its_faint_observations_and_the_generators_does_not(pruning, kept):
    algorithm, weights = AIRL(pruning=pruning, discriminator_lr=1e-12), [-10, 3, 2, 0.1]
    state = algorithm.init(KEY, Spec(3, 1, 10))
    state = State.init(state.networks | {"reward": linear(weights)}, 10, ["critics"])
    batch = make_batch(np.ones((2, 3)), [[0], [0]], [0, 0], np.ones((2, 3)), [0.5, 0.5])
    x = algorithm.transitions(state, batch)
    state = algorithm.move_discriminator(state, x, x, KEY)[0]
    # The last input marks the absorbing state, and is never dropped.
    assert_close(algorithm._reward(state).layers[0][0][:, 0], np.array([*kept, 1]) * weights)
    assert_close(algorithm.relabel(state, x)[0], -10 + 3 + 2)


def test_an_observation_that_counts_only_in_the_next_state_is_in_use():
    layers = linear([1, 0, 0, 9, 0, 5, 0, 9]).to_numpy()
    assert RewardNetwork("state-next-state", True, 0.5, layers).used(3).tolist() == [1, 1, 0]


@pytest.mark.parametrize("smoothing", [0.2, 0.02])
def test_the_reward_of_an_ending_that_the_expert_never_meets_stops_falling(smoothing):
    rates = {"discriminator_lr": 0.03, "discriminator_schedule": "constant"}
    algorithm = AIRL(shaping="none", discount=0.5, label_smoothing=smoothing, **rates)
    state = state_with(algorithm, reward=linear([1, 0]))
    expert, replay = (
        algorithm.transitions(
            state, make_batch(*[np.ones((64, 1))] * 2, [0] * 64, [[1]] * 64, ends)
        )
        for ends in ([0.5] * 64, [0.5, 0] * 32)
    )

    def update(step, state):
        return algorithm.move_discriminator(state, expert, replay, jax.random.key(step))[0]

    state = jax.jit(lambda state: jax.lax.fori_loop(0, 2000, update, state))(state)
    absorbed = state.networks["reward"](jnp.eye(2))[1, 0]
    np.testing.assert_allclose(absorbed, np.log(smoothing / (1 - smoothing)), atol=0.15)


def test_the_lasso_prefers_slopes_that_keep_to_one_input():
    assert_close(group_lasso(jnp.array([[2.0, 0], [-2, 0]])), 2)
    assert_close(group_lasso(jnp.array([[2.0, 0], [0, -2]])), 2 * np.sqrt(2))


@pytest.mark.parametrize(
    ("size", "expected"), [(8, (10, 0, 0, 0)), (9, (1, 0.045, 0.3, 100)), (99, (1, 0.15, 0.3, 100))]
)
def test_the_number_of_observations_decides_the_settings_that_are_left_open(size, expected):
    found = AIRL()._resolved(Spec(size, 1, 10))
    assert (found.gradient_penalty, found.sparsity, found.pruning, found.cloning_weight) == expected
    assert AIRL(sparsity=0.3)._resolved(Spec(size, 1, 10)).sparsity == 0.3


@pytest.mark.parametrize(
    "settings",
    [
        {"reward_observations": (1, 2)},
        {"normalize_observations": False},
        {"reward_inputs": "state-next-state"},
        {"sparsity": 0},
    ],
)
def test_nothing_is_pruned_unasked_where_slopes_would_mislead(settings):
    assert AIRL(**settings)._resolved(Spec(20, 1, 10)).pruning == 0


def test_a_logit_without_the_policys_density_gets_a_warning():
    def cautions(**settings):
        return AIRL(generator_reward="logit", **settings)._cautions(Spec(1, 1, 10))

    assert "same as f" in cautions()[0] and not cautions(log_density_bound=5)


def test_the_penalty_flattens_the_reward_in_proportion_to_its_weight():
    free, held = (moved_on_a_linear_reward(gradient_penalty=w)[0]["reward"] for w in (0, 3))
    added = held.layers[0].weight - free.layers[0].weight
    assert_close(added[:, 0], 3 * 2 * (5 - 1) * np.array([3, 4]) / 5)


def test_a_row_is_mixed_with_one_share_in_all_its_parts():
    zeros = jax.tree.map(jnp.zeros_like, transitions())
    mixed = zeros.mixed(jax.tree.map(jnp.ones_like, zeros), jnp.array([0.25, 1]))
    assert all(part.ravel().tolist() == [0.25, 1] for part in jax.tree.leaves(mixed))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0, 0]),
        ({"log_density_bound": 7, "center_log_density": False}, [-7, LOG_DENSITY]),
        ({"log_density_bound": 7}, [(-7 - LOG_DENSITY) / 2, (7 + LOG_DENSITY) / 2]),
    ],
)
def test_an_action_on_the_bound_has_a_bounded_log_density(settings, expected):
    algorithm = AIRL(**settings)
    batch = dataclasses.replace(BATCH, actions=jnp.array([[1.0], [0]]))
    found = algorithm.transitions(state_with(algorithm), batch).log_densities
    assert_close(found, np.array(expected))


@pytest.mark.parametrize(
    ("settings", "living"),
    [
        ({}, 0),
        ({"log_density_bound": 5}, 0),
        ({"log_density_bound": 5, "center_log_density": False}, -5),
    ],
)
def test_saturated_actions_do_not_make_dying_pay(settings, living):
    """Both sides are alike, so the best logit is 0, and g is log π: that is 0 once absorbed."""
    rates = {"discriminator_lr": 0.02, "discriminator_schedule": "constant"}
    algorithm = AIRL(shaping="none", discount=0.5, label_smoothing=0, **rates, **settings)
    state = state_with(algorithm, reward=linear([1, 0]))
    batch = make_batch([[1]] * 64, [[1]] * 64, [0] * 64, [[1]] * 64, [0.5, 0] * 32)
    x = algorithm.transitions(state, batch)

    def update(step, state):
        return algorithm.move_discriminator(state, x, x, jax.random.key(step))[0]

    state = jax.jit(lambda state: jax.lax.fori_loop(0, 1500, update, state))(state)
    rewards = state.networks["reward"](jnp.eye(2))[:, 0]
    np.testing.assert_allclose(rewards, [living, 0], atol=0.2)


def sac_batch(monkeypatch, **settings):
    """What SAC gets, where g is 3s, the demonstrations observe 0 to 7 and the replay 10 to 17."""
    algorithm = AIRL(absorbing=False, discriminator_lr=1e-12, **settings)
    rows = np.array([*range(8), *range(10, 18)])[:, None]
    batch = make_batch(rows, rows / 100, [99] * 16, rows, [0.5] * 16)
    seen = []
    monkeypatch.setattr(
        offbeat.SAC, "update", lambda _, state, batch, key: (seen.append(batch), {})
    )
    algorithm.update(state_with(algorithm, reward=linear([3])), batch, KEY)
    return seen[0]


@pytest.mark.parametrize(("share", "shown"), [(0, 0), (0.25, 2), (0.99, 7)])
def test_a_share_of_sacs_batch_is_demonstrations_that_the_learned_reward_pays(
    share, shown, monkeypatch
):
    batch = sac_batch(monkeypatch, demo_share=share)
    assert (len(batch.rewards), (batch.observations < 10).sum()) == (8, shown)
    assert_close(batch.rewards, 3 * batch.observations[:, 0])
    assert_close(batch.actions, batch.observations / 100)


def test_only_the_demonstrations_are_cloned(monkeypatch):
    batch = sac_batch(monkeypatch, demo_share=0)
    actor = SquashedActor(linear([[1, 0]]))  # its mean is tanh s
    # The first two demonstrations are at 0 and 1, with the actions 0 and 0.01.
    expected = 4 * (np.tanh(1) - 0.01) ** 2 / 2
    assert_close(AIRL(cloning_weight=4)._pull(actor, None, batch), expected)
    assert AIRL(cloning_weight=0)._pull(actor, None, batch) is None


@pytest.mark.parametrize(("schedule", "rate"), [("constant", 0.1), ("cosine", 0.05)])
def test_the_discriminators_rate_halfway_through_a_run(schedule, rate):
    algorithm = AIRL(absorbing=False, discriminator_lr=0.1, discriminator_schedule=schedule)
    state = dataclasses.replace(state_with(algorithm, reward=linear([3])), step=jnp.int32(5))
    after = algorithm.move_discriminator(state, transitions(), transitions(), KEY)[0]
    assert_close(after.networks["reward"].layers[0].weight, np.array([[3 - rate]]))


def test_each_termination_leads_to_the_absorbing_state_and_adds_a_step_there():
    x = transitions(log_densities=(-3, -3)).absorbed(0.5)
    assert x.states.tolist() == [[1, 0], [1, 0]] and x.next_states.tolist() == [[2, 0], [0, 1]]
    assert x.discounts.tolist() == [0.5, 0.5]
    many = jax.tree.map(lambda a: jnp.repeat(a, 6000, axis=0), x).with_loops(KEY)
    columns = many.states, many.actions, many.next_states, many.log_densities[:, None]
    kinds, counts = np.unique(np.hstack(columns), axis=0, return_counts=True)
    assert kinds[0].tolist() == [0, 1, 0, 0, 1, 0]
    np.testing.assert_allclose(counts / 12_000, [1 / 3] * 3, atol=0.015)


# g is 3s, or 5 when absorbed; h is 10s, or 2. For each: the first step's reward, the terminating
# step's own, and the absorbing state's.
F = np.array([3 + 0.5 * 20 - 10, 3 + 0.5 * 2 - 10, 5 + 0.5 * 2 - 2])
LOGITS = F - [LOG_DENSITY, LOG_DENSITY, 0]


@pytest.mark.parametrize(
    ("quantity", "parts"),
    [("g", [3, 3, 5]), ("f", F), ("logit", LOGITS), ("softplus", np.log1p(np.exp(LOGITS)))],
)
def test_what_the_generator_learns_from(quantity, parts):
    algorithm = AIRL(generator_reward=quantity, discount=0.5, **PLAIN_LOG_DENSITY)
    state = state_with(algorithm, reward=linear([3, 5]), shaping=linear([10, 2]))
    rewards = algorithm.relabel(state, algorithm.transitions(state, BATCH))
    assert_close(rewards, np.array([parts[0], parts[1] + parts[2] * 0.5 / (1 - 0.5)]))


@pytest.mark.parametrize(
    ("absorbing", "constant", "expected"),
    [(True, 1, [2, 2]), (True, -1, [-2, -2]), (False, 1, [2, 1])],
)
def test_with_absorbing_states_neither_surviving_nor_dying_pays(absorbing, constant, expected):
    settings = {"alpha": 0, "discount": 0.5, "tau": 0.1, "critic_lr": 0.003, "hidden": (16,)}
    algorithm = AIRL(absorbing=absorbing, discriminator_lr=1e-12, actor_lr=1e-12, **settings)
    state = state_with(algorithm, reward=linear([0] * (1 + absorbing), constant))
    # The policy always takes the action that goes on. The other one ends the episode.
    state.networks["actor"] = SquashedActor(linear([[9, -20]]))
    batch = make_batch([[1]] * 4, [[1], [-1]] * 2, [0] * 4, [[1]] * 4, [0.5, 0] * 2)
    update = lambda _, state: algorithm.update(state, batch, KEY)[0]  # noqa: E731
    state = jax.jit(lambda state: jax.lax.fori_loop(0, 4000, update, state))(state)
    q = q_values(state.networks["critics"], batch.observations[:2], batch.actions[:2])
    np.testing.assert_allclose(q, [expected] * 2, atol=0.03)


def test_empowerment_is_trained_by_its_own_loss_alone_and_costs_the_generator():
    settings = {"empowerment_weight": 0.1, "tau": 0.5, "gradient_penalty": 10}
    algorithm = AIRL(shaping="empowerment", absorbing=False, **settings)
    # q is N(0, e⁻²), so log q - log π = 1; and Φ = 4.
    inverse = SquashedActor(linear([[0, -1], [0, 0]]))
    state = state_with(algorithm, reward=linear([3]), shaping=linear([4]), inverse=inverse)
    state.targets["shaping"] = linear([6])
    x = algorithm.transitions(state, BATCH)
    assert_close(algorithm.discriminator(state.networks, state).f(x)[0], 3 + 0.5 * 12 - 4)
    assert_close(algorithm.relabel(state, x), np.full(2, 3 - 0.1 * 9))

    gradients, (after, metrics) = gradients_of(algorithm.move_discriminator, state, x, x, KEY)
    assert_close([metrics["empowerment_loss"], metrics["inverse_loss"]], [9, -LOG_DENSITY - 1])
    assert_close(metrics["penalty_loss"], 10 * (3 - 1) ** 2)  # g's slope, without Φ's
    assert_close(gradients["shaping"].layers[0].bias, np.array([6]))
    assert_close(gradients["inverse"].net.layers[0].bias, np.array([0, 1]))
    assert_close(after.targets["shaping"].layers[0].weight, np.array([[5]]), 1e-3)


def job_of(algorithm, data, seed=0, **options):
    return set_up_run(algorithm, data, PLANT, steps=10, seed=seed, **options).job


@functools.cache
def thinned(kind, seed=0):
    """A job on every fifth step of the first eight demonstrations."""
    data = Dataset.from_arrays(**tank_demos(), env=PLANT)
    return job_of(kind(num_demos=8, subsample=5), data, seed)


def test_subsampling_takes_evenly_spaced_steps_of_the_first_episodes():
    rows = np.array(thinned(AIRL).dataset.rows).reshape(8, 2)
    assert (rows // 10 == np.arange(8)[:, None]).all() and (np.diff(rows) == 5).all()
    assert len(set(rows[:, 0] % 10)) > 1


def test_subsampling_keeps_each_transition_whole():
    job = thinned(AIRL)
    following = tank_demos()["next_observations"][np.array(job.dataset.rows)]
    batch = job.dataset.gather(jnp.arange(16), 0.9)
    assert_close(batch.next_observations, job.scalers.observation(following))


def test_what_subsampling_leaves_out_does_not_help_with_the_units():
    batch = thinned(AIRL).dataset.gather(jnp.arange(16), 0.9)
    assert_close(batch.observations.mean(axis=0), np.zeros(2))


def test_bc_and_airl_take_the_same_steps_for_the_same_seed():
    rows = thinned(AIRL).dataset.rows.tolist()
    assert thinned(BC).dataset.rows.tolist() == rows != thinned(BC, seed=1).dataset.rows.tolist()


def test_more_demonstrations_than_there_are_is_refused():
    with pytest.raises(InputError, match="has 30 episodes"):
        job_of(AIRL(num_demos=31), Dataset.from_arrays(**tank_demos(), env=PLANT))


@pytest.mark.parametrize(
    ("lengths", "options", "terminations"),
    [
        ([10, 10], {}, 0),
        ([7, 7], {}, 0),
        ([7, 7], {"time_limit": 8}, 2),
        ([10, 4, 6], {}, 2),
        ([7, 4, 7], {}, 1),
    ],
)
def test_a_time_limit_marked_as_a_termination_is_not_absorbed(lengths, options, terminations):
    logs = {name: a[: sum(lengths)] for name, a in tank_demos().items() if name != "timeouts"}
    logs["terminals"] = np.isin(np.arange(sum(lengths)) + 1, np.cumsum(lengths))
    logs["episode_ids"] = np.repeat(np.arange(len(lengths)), lengths)
    data = Dataset.from_arrays(**logs, env=PLANT, **options)
    assert job_of(AIRL(), data).dataset.terminated.sum() == terminations


def test_a_longer_limit_for_the_simulator_does_not_make_the_old_one_an_ending(tmp_path):
    logs = tank_demos()
    np.savez(tmp_path / "demos.npz", terminals=logs.pop("timeouts"), **logs)
    info = dataclasses.replace(EnvInfo.probe(PLANT), limit_override=20)
    assert not load(tmp_path / "demos.npz", DataOptions(), info).episode_terminated.any()


def test_going_on_from_a_run_keeps_its_share_of_the_demonstrations(tmp_path):
    data, settings = (
        Dataset.from_arrays(**tank_demos(), env=PLANT),
        {"steps": 0, "eval_episodes": 0},
    )
    offbeat.train(AIRL(**SMALL, num_demos=2), data=data, env=PLANT, out=tmp_path, **settings)
    assert job_of(AIRL(), data, init_from=tmp_path).dataset.size == 20


def train_briefly(out, logs, env):
    data = Dataset.from_arrays(**logs, env=env)
    run = offbeat.train(
        AIRL(**SMALL), data=data, env=env, steps=300, warmup_steps=100, out=out, progress=False
    )
    return run, under("state", final_arrays(out))


def test_the_units_weigh_the_demonstrations_and_the_warm_up_alike_and_survive_a_resume(tmp_path):
    data = Dataset.from_arrays(**tank_demos(), env=PLANT)
    schedule = {"steps": 340, "warmup_steps": 300, "checkpoint_every": 310, "eval_episodes": 0}
    run = offbeat.train(AIRL(**SMALL), data=data, env=PLANT, out=tmp_path, **schedule)
    checkpoint = load_latest(tmp_path)
    warm_up = checkpoint.online.arrays["experience/ring/observations"][:300]
    both = np.concatenate([warm_up, checkpoint.scalers.observation(data.observations)])
    assert_close([both.mean(axis=0), both.std(axis=0)], [np.zeros(2), np.ones(2)])

    (tmp_path / "summary.json").unlink()
    max((tmp_path / "checkpoints").iterdir()).unlink()
    assert same_arrays(final_arrays(offbeat.resume(run).path), checkpoint.arrays)


def test_the_true_reward_never_reaches_learning(tmp_path):
    rng = np.random.default_rng(0)
    noisy = lambda: gym.wrappers.TransformReward(gym.make(PLANT), lambda _: rng.normal() * 1e17)  # noqa: E731
    run, weights = train_briefly(tmp_path / "a", tank_demos(), PLANT)
    other, same = train_briefly(
        tmp_path / "b", tank_demos() | {"rewards": rng.normal(size=300)}, noisy
    )
    assert same_arrays(weights, same)
    assert run.metrics[-1]["return_mean"] != other.metrics[-1]["return_mean"]
    assert any("on a bound" in warning for warning in run.summary["warnings"])


def test_an_offset_in_an_observation_changes_nothing(tmp_path):
    logs, offset = tank_demos(), np.array([0, 1000])
    moved = logs | {name: logs[name] + offset for name in ("observations", "next_observations")}

    def env():
        plain = gym.make(PLANT)
        return gym.wrappers.TransformObservation(
            plain, lambda x: x + offset, plain.observation_space
        )

    (first, _), (second, _) = (
        train_briefly(tmp_path / "a", logs, PLANT),
        train_briefly(tmp_path / "b", moved, env),
    )
    for read in offbeat.load_reward, offbeat.load_policy:
        assert_close(read(first)(logs["observations"]), read(second)(moved["observations"]), 1e-3)


def reward_of_some(out, observations, inputs="state"):
    data = Dataset.from_arrays(**tank_demos(), env=PLANT, observation_names=["level", "0"])
    algorithm = AIRL(**SMALL, reward_observations=observations, reward_inputs=inputs)
    settings = {"steps": 150, "warmup_steps": 100, "checkpoint_every": 125, "eval_episodes": 0}
    return offbeat.train(algorithm, data=data, env=PLANT, out=out, progress=False, **settings)


@pytest.mark.parametrize(
    ("named", "used", "inputs"), [(["level"], 0, "state"), ([1], 1, "state-next-state")]
)
def test_the_reward_depends_only_on_the_named_observations(named, used, inputs, tmp_path):
    run = reward_of_some(tmp_path, named, inputs)
    reward, rows = offbeat.load_reward(run), np.array([[1000, 0], [1000.001, 0], [1000, 50]])
    usual, *moved = (reward(row, next_observation=row) for row in rows)
    assert [value != usual for value in moved] == [used == 0, used == 1]
    assert reward.used_observations == (used,)
    # An observation that it ignores cannot make a state unfamiliar.
    assert reward.is_familiar([[1001, 0], [1000, 1e4]]).tolist() == [used != 0, used != 1]
    weights = final_arrays(tmp_path)
    (tmp_path / "summary.json").unlink()
    max((tmp_path / "checkpoints").iterdir()).unlink()
    assert same_arrays(final_arrays(offbeat.resume(run, progress=False).path), weights)


def test_a_one_hot_observation_is_hidden_whole():
    spec = Spec(5, 1, 10, columns=(0, 3, 0))
    assert AIRL(reward_observations=(0, 2))._mask(spec).kept(0).tolist() == [1, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("named", "words"),
    [("levl", "Did you mean level"), (2, "from 0 to 1"), (0, "one column's name and another's")],
)
def test_an_unclear_observation_for_the_reward_is_refused(named, words, tmp_path):
    with pytest.raises(InputError, match=words):
        reward_of_some(tmp_path, [named])
    assert not list(tmp_path.iterdir())


def test_a_sparse_reward_ignores_an_observation_that_the_task_does_not_involve(tmp_path):
    rng = np.random.default_rng(0)

    def with_noise(x):
        return np.concatenate([x, rng.normal(size=(*x.shape[:-1], 1))], axis=-1)

    def env():
        space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
        return gym.wrappers.TransformObservation(gym.make(PLANT), with_noise, space)

    logs = tank_demos()
    logs |= {name: with_noise(logs[name]) for name in ("observations", "next_observations")}
    settings = {"sparsity": 0.15, "pruning": 0.25, "gradient_penalty": 1, "discriminator_lr": 3e-3}
    algorithm, data = AIRL(**SMALL, **settings), Dataset.from_arrays(**logs, env=env)
    run = offbeat.train(algorithm, data=data, env=env, steps=1500, out=tmp_path, progress=False)
    rows = [[1000, 0, 0], [1000.001, 0, 0], [1000, 50, 0], [1000, 0, 30]]
    best, first, second, noisy = offbeat.load_reward(run)(rows)
    assert noisy == best and max(first, second) < best - 0.5


def test_learns_that_ending_is_bad_when_the_expert_never_does(tmp_path):
    def cliff():
        env = gym.make(PLANT)
        step = env.step

        def falling(action):
            observation, reward, _, truncated, info = step(action)
            return observation, reward, np.abs(env.unwrapped.levels).max() > 1.1, truncated, info

        env.step = falling
        return env

    algorithm = AIRL(hidden=(32, 32), batch_size=64, discount=0.8, tau=0.02, discriminator_lr=1e-3)
    data = Dataset.from_arrays(**tank_demos(), env=PLANT)
    run = offbeat.train(algorithm, data=data, env=cliff, steps=2000, out=tmp_path, progress=False)
    reward = offbeat.load_reward(run)
    assert reward.absorbing_reward < np.median(reward(data.observations)) - 0.5
    assert run.metrics[-1]["episode_length"] > 9.5


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_imitates_rllibs_pendulum_expert_with_default_settings(public_data, cli, tmp_path):
    data = public_data / "rllib-pendulum-zip/pendulum_expert_sac_50eps.zip"
    flags = "--normalized-actions", "--num-demos", 4, "--env", "Pendulum-v1", "--steps", 12_000
    assert cli("train", "airl", "--data", data, *flags, "--out", tmp_path).status == 0
    assert offbeat.evaluate(tmp_path, env="Pendulum-v1", episodes=30).return_mean > -200
    assert offbeat.Run(tmp_path).metrics[-1]["reward_correlation"] > 0.85
