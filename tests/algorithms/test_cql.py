import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import (
    SMALL,
    TESTS,
    assert_close,
    fit,
    gradients_of,
    linear,
    make_batch,
    policy_of,
    recorded_network,
    set_up_run,
    tank_data,
)

import offbeat
from offbeat import CQL, Dataset
from offbeat.algorithms import cql_penalty
from offbeat.algorithms.cql import Noise
from offbeat.algorithms.cql_penalty import (
    Candidates,
    exact_soft_maximum,
    sampled_soft_maximum,
    soft_maximum,
)
from offbeat.learner.state import State
from offbeat.nn.actors import SquashedActor
from offbeat.nn.critics import q_values
from offbeat.nn.mlp import MLP
from offbeat.nn.temperature import Temperature

KEY = jax.random.key(0)
RECORDED = np.load(TESTS / "oracle" / "cql.npz")
CASES = {
    "plain": {},
    "warmup": {"bc_iters": 1},
    "single": {"twin_q": False},
    "lagrange": {"lagrangian": True, "lagrangian_thresh": 5},
    "tempered": {"temperature": 0.5, "min_q_weight": 2},
}


def recorded_problem(case, **changes):
    settings = {"num_actions": 4, "bc_iters": 0, "min_q_weight": 5, "penalty_gradient": "exact"}
    cql = CQL(**settings | CASES[case] | changes)
    names = ("q1", "q2") if cql.twin_q else ("q1",)
    networks = {
        "actor": SquashedActor(recorded_network(RECORDED, "actor")),
        "critics": tuple(recorded_network(RECORDED, name) for name in names),
        "temperature": Temperature(jnp.array(RECORDED["log_alpha"])),
    }
    if cql.lagrangian:
        networks["log_multiplier"] = jnp.array(RECORDED["log_alpha_prime"])
    targets = tuple(recorded_network(RECORDED, f"target_{name}") for name in names)
    state = State.init(networks, 10)
    state = dataclasses.replace(state, targets=state.targets | {"critics": targets})
    columns = "observations", "actions", "rewards", "next_observations"
    factor = 0.9**3 if case == "tempered" else 0.9
    batch = make_batch(
        *(RECORDED[f"batch/{name}"] for name in columns), factor * (1 - RECORDED["batch/terminals"])
    )
    draws = [RECORDED[f"noise/{name}"] for name in ("actor", "target", "current", "next")]
    return cql, state, batch, Noise(*map(jnp.array, [*draws, RECORDED["uniform_actions"]]), KEY)


def differentiate(cql, state, batch, noise):
    return jax.jit(jax.grad(cql.loss, has_aux=True))(state.networks, state, batch, noise)


@pytest.mark.parametrize("case", CASES)
def test_losses_and_gradients_match_rllib(case):
    cql, *problem = recorded_problem(case)
    gradients, metrics = differentiate(cql, *problem)

    for name in "actor_loss", "alpha_loss", "critic_loss", "cql_loss":
        assert_close(metrics[name], RECORDED[f"{case}/{name}"].mean())
    assert_close(metrics["td_errors"], RECORDED[f"{case}/td_error"])
    prefix = f"{case}/gradient"
    assert_close(gradients["actor"], recorded_network(RECORDED, f"{prefix}/actor"))
    assert_close(gradients["temperature"], RECORDED[f"{prefix}/log_alpha"])
    assert len(gradients["critics"]) == RECORDED[f"{case}/critic_loss"].size
    for index, gradient in enumerate(gradients["critics"], start=1):
        assert_close(gradient, recorded_network(RECORDED, f"{prefix}/q{index}"))
    if cql.lagrangian:
        assert_close(metrics["alpha_prime_loss"], RECORDED[f"{case}/alpha_prime_loss"])
        assert_close(gradients["log_multiplier"], RECORDED[f"{prefix}/log_alpha_prime"])


def test_sampled_gradient_reports_the_exact_losses():
    gradients, metrics = differentiate(*recorded_problem("tempered", penalty_gradient="sampled"))
    for name in "critic_loss", "cql_loss":
        assert_close(metrics[name], RECORDED[f"tempered/{name}"].mean())
    assert_close(gradients["actor"], recorded_network(RECORDED, "tempered/gradient/actor"))


def random_candidates(floors, batch=11):
    rng = np.random.default_rng(0)
    shapes = (batch, 3), (batch, 9, 2), (batch, 9)
    arrays = [jnp.array(rng.normal(size=shape), jnp.float32) for shape in shapes]
    floor = jnp.array(rng.normal(size=(batch, 9)) * 0.2, jnp.float32) if floors else None
    return MLP.init(KEY, (5, 16, 16, 1)), Candidates(*arrays, floor)


def flat(tree):
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize("floors", [False, True])
def test_tiles_change_neither_value_nor_gradient(monkeypatch, floors):
    # Tiles of 4 states, so that 11 leave 3 over.
    monkeypatch.setattr(cql_penalty, "TILE_VALUES", 4 * 9 * 16)
    critic, candidates = random_candidates(floors)
    plain = jax.jit(
        jax.value_and_grad(lambda c: 3 * soft_maximum(candidates.scores(c), 0.5).mean())
    )
    tiled = jax.jit(jax.value_and_grad(lambda c: 3 * exact_soft_maximum(c, candidates, 0.5)))
    assert_close(tiled(critic), plain(critic), 1e-5)
    assert_close(3 * sampled_soft_maximum(critic, candidates, 0.5, 2, KEY), plain(critic)[0], 1e-5)


@pytest.mark.parametrize(("floors", "draws"), [(False, 1), (False, 2), (True, 2)])
def test_mean_of_the_sampled_gradient_converges_to_the_exact_one(floors, draws):
    critic, candidates = random_candidates(floors)
    exact = flat(jax.jit(jax.grad(lambda c: exact_soft_maximum(c, candidates, 0.5)))(critic))

    def sampled(key):
        return flat(jax.grad(sampled_soft_maximum)(critic, candidates, 0.5, draws, key))

    samples = np.asarray(jax.jit(jax.vmap(sampled))(jax.random.split(KEY, 10_000)))
    errors = [np.linalg.norm(samples[:n].mean(0) - exact) for n in (100, 10_000)]
    # Any bias would stop the error from falling as one over the root of the count.
    standard_error = np.sqrt(samples.var(0).sum() / 10_000)
    assert errors[1] < 2 * standard_error < 0.01 * np.linalg.norm(exact)
    assert errors[1] < errors[0] / 4


def test_more_penalty_draws_bring_the_sampled_gradient_nearer_to_the_exact_one():
    critic, candidates = random_candidates(floors=False)

    def gradients(**settings):
        def one(key):
            penalty = lambda c: CQL(**settings).soft_maxima((c,), candidates, key)[0]  # noqa: E731
            return flat(jax.grad(penalty)(critic))

        return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(KEY, 200)))

    exact = gradients(penalty_gradient="exact")
    few, many = (np.square(gradients(penalty_draws=n) - exact).mean() for n in (1, 8))
    # Independent draws would give an eighth, and evenly spaced ones do better.
    assert 0 < many < few / 8


def test_gap_of_a_constant_q_over_uniform_candidates():
    log_densities = jnp.full((4, 10), 3 * np.log(0.5), jnp.float32)
    candidates = Candidates(jnp.zeros((4, 1)), jnp.zeros((4, 10, 3)), log_densities)
    gap = exact_soft_maximum(linear([0] * 4, bias=7), candidates, 1.0) - 7
    assert_close(gap, np.log(10) + 3 * np.log(2))


def raise_q(state, amount):
    def lift(critic):
        last = dataclasses.replace(critic.layers[-1], bias=critic.layers[-1].bias + amount)
        return MLP((*critic.layers[:-1], last))

    critics = tuple(map(lift, state.networks["critics"]))
    return dataclasses.replace(state, networks=state.networks | {"critics": critics})


def test_adding_a_constant_to_q_leaves_the_penalty():
    cql, state, batch, noise = recorded_problem("plain")
    _, metrics = differentiate(cql, raise_q(state, 50.0), batch, noise)
    assert_close(metrics["cql_loss"], RECORDED["plain/cql_loss"].mean())


def test_importance_weights_scale_the_squared_error_alone():
    cql, state, batch, noise = recorded_problem("plain")
    halved = dataclasses.replace(batch, weights=batch.weights / 2)
    penalty, loss = RECORDED["plain/cql_loss"].mean(), RECORDED["plain/critic_loss"].mean()
    assert_close(differentiate(cql, state, halved, noise)[1]["critic_loss"], (penalty + loss) / 2)


@pytest.mark.parametrize(
    ("fade", "step", "share"),
    [(0.5, 10, 1), (0.5, 20, 1), (0.5, 30, 0.75), (0.25, 30, 0.5), (0.5, 90, 0), (None, 90, 1)],
)
def test_the_penalty_fades_over_its_share_of_the_online_updates(fade, step, share):
    cql, state, batch, _ = recorded_problem("plain", penalty_fade=fade)
    counts = {"step": step, "first_online": 20, "steps": 100}
    state = dataclasses.replace(state, **{name: jnp.int32(n) for name, n in counts.items()})
    q, gaps = jnp.zeros((2, 12)), jnp.array([1.0, 3.0])
    loss, metrics = cql.critic_loss(state.networks, state, q, q[0], gaps, batch)
    assert_close([loss, metrics["cql_loss"]], [share * 5 * 4, share * 5 * 2])


def test_cal_ql_bounds_the_policys_candidates_only():
    cql, state, batch, noise = recorded_problem("plain", cal_ql=True)
    low = dataclasses.replace(batch, extras={"returns": jnp.full(12, -1e3)})
    assert_close(
        differentiate(cql, state, low, noise)[1]["cql_loss"], RECORDED["plain/cql_loss"].mean()
    )

    policy = state.networks["actor"](batch.observations)
    high = dataclasses.replace(batch, extras={"returns": jnp.full(12, 30.0)})
    candidates = cql.candidates(policy, policy, high, noise)
    critic = state.networks["critics"][0]
    q = np.asarray(candidates.scores(critic) + candidates.log_densities)
    assert (q[:, :4] < 10).all() and np.allclose(q[:, 4:], 30)
    # Values under the bound are not pushed further down.
    gradient = jax.grad(exact_soft_maximum)(critic, candidates, 1.0)
    assert np.abs(flat(gradient)).max() < 1e-6


def test_warm_up_ends_inside_one_compiled_program():
    cql, state, batch, noise = recorded_problem("warmup")
    loss = jax.jit(cql.loss)
    for case in "warmup", "plain":
        metrics = loss(state.networks, state, batch, noise)[1]
        assert_close(metrics["actor_loss"], RECORDED[f"{case}/actor_loss"])
        state = state.advance()


@pytest.mark.parametrize(
    ("given", "steps", "expected"), [(None, 5000, 500), (None, 10**6, 20_000), (0, 5000, 0)]
)
def test_warm_up_follows_the_length_of_the_run(given, steps, expected):
    job = set_up_run(CQL(bc_iters=given), tank_data(), steps=steps).job
    assert job.config.algorithm.bc_iters == expected


def test_saved_critics_need_no_warm_up(tmp_path):
    offbeat.train(CQL(**SMALL), data=tank_data(), steps=0, eval_episodes=0, out=tmp_path)
    job = set_up_run(CQL(), tank_data(), steps=5000, init_from=tmp_path).job
    assert job.config.algorithm.bc_iters == 0


def test_a_warm_up_as_long_as_the_run_gets_a_warning():
    whole, nearly = (set_up_run(CQL(bc_iters=n), tank_data(), steps=5000) for n in (5000, 4999))
    assert "only clone" in whole.warnings[0] and nearly.warnings == []


def test_noise_is_independent_and_covers_the_box():
    noise = Noise.draw(KEY, batch=2000, draws=2, size=1)
    table = np.hstack([x.reshape(2000, -1) for x in jax.tree.leaves(noise)[:-1]])
    np.testing.assert_allclose(table.mean(axis=0), 0, atol=0.08)
    np.testing.assert_allclose(np.cov(table.T), np.diag([1] * 6 + [1 / 3] * 2), atol=0.1)
    assert np.abs(noise.uniform).max() <= 1


@pytest.mark.parametrize(
    ("name", "rate"),
    [("actor", 0.1), ("critics", 0.02), ("log_multiplier", 0.02), ("temperature", 0.003)],
)
def test_each_optimiser_has_its_own_rate_and_its_own_clipping(name, rate):
    gradients, state, after = clipped_update()
    # Adam's first step is rate × g / (|g| + 1e-8), so a gradient of that size shows in it.
    clipped = flat(gradients[name]) * 1e-8 / np.linalg.norm(flat(gradients[name]))
    step = flat(state.networks[name]) - flat(after.networks[name])
    np.testing.assert_allclose(step, rate * clipped / (np.abs(clipped) + 1e-8), atol=1e-3 * rate)


def test_each_tensor_can_be_clipped_on_its_own():
    def gradients(**settings):
        cql, state, batch, _ = recorded_problem("lagrange", **settings)
        return jax.jit(functools.partial(gradients_of, cql.update))(state, batch, KEY)[0]

    whole = clipped_update()[0]
    norms = [np.linalg.norm(tensor) for tensor in jax.tree.leaves(whole)]
    limit = float(np.median(norms))
    expected = jax.tree.map(lambda g: g * limit / max(np.linalg.norm(g), limit), whole)
    assert_close(gradients(grad_clip=limit, grad_clip_per="tensor"), expected)


@functools.cache
def clipped_update():
    rates = {"actor_lr": 0.1, "critic_lr": 0.02, "alpha_lr": 0.003, "grad_clip": 1e-8}
    cql, state, batch, _ = recorded_problem("lagrange", **rates)
    gradients, (after, _) = jax.jit(functools.partial(gradients_of, cql.update))(state, batch, KEY)
    return gradients, state, after


def narrow_bandit():
    """Actions cover [-0.6, 0] only, and the reward rises toward the part that is not covered."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-0.6, 0, (500, 1))
    return Dataset.from_arrays(
        rng.normal(size=(500, 1)),
        actions,
        actions[:, 0],
        terminals=np.ones(500),
        action_bounds=(-1, 1),
    )


BANDIT = {"hidden": (32, 32), "batch_size": 64, "num_actions": 4, "reward_normalization": "none"}


@pytest.mark.parametrize("gradient", [pytest.param("exact", marks=pytest.mark.slow), "sampled"])
@pytest.mark.usefixtures("optimised")
def test_penalty_lowers_q_outside_the_data(gradient):
    def q_and_action(weight):
        cql = CQL(min_q_weight=weight, penalty_gradient=gradient, **BANDIT)
        job, state, _ = fit(cql, narrow_bandit(), 1200)
        q = q_values(state.networks["critics"], jnp.zeros((2, 1)), jnp.array([[-0.3], [0.7]]))
        return *np.asarray(q).mean(axis=0), policy_of(job, state)([0.0])[0]

    inside, outside, action = q_and_action(1.0)
    plain_inside, plain_outside, plain_action = q_and_action(0.0)
    assert plain_outside > plain_inside
    assert outside < min(inside, plain_outside) - 1
    assert -0.6 < action < 0.05 < plain_action


@pytest.mark.parametrize(
    ("weight", "side"), [(0.1, 1), pytest.param(5.0, -1, marks=pytest.mark.slow)]
)
@pytest.mark.usefixtures("optimised")
def test_multiplier_brings_the_gap_to_its_threshold_from_both_sides(weight, side):
    target = 2.45
    settings = BANDIT | {"min_q_weight": weight, "critic_lr": 3e-3, "reward_scale": 10}
    free, held = (
        fit(CQL(**settings, **more), narrow_bandit(), 2500)[2]
        for more in ({}, {"lagrangian": True, "lagrangian_thresh": weight * target})
    )
    assert side * (free["cql_gap"] - target) > 0.25
    assert held["cql_gap"] == pytest.approx(target, abs=0.1)
    assert side * held["log_alpha_prime_value"] > 0


def test_multiplier_is_capped_but_can_come_down_again():
    def loss(log_multiplier):
        _, metrics = CQL(lagrangian=True).constrain(jnp.zeros(2), log_multiplier)
        return metrics["alpha_prime_loss"], metrics["alpha_prime_value"]

    gradient, multiplier = jax.grad(loss, has_aux=True)(jnp.array(20.0))
    assert multiplier == pytest.approx(1e6, rel=1e-4) and gradient > 0


def test_reports_all_of_rllibs_metrics():
    assert differentiate(*recorded_problem("lagrange"))[1].keys() >= {
        *("actor_loss", "critic_loss", "alpha_loss", "alpha_value", "target_entropy", "cql_loss"),
        *("mean_q", "min_q", "max_q", "mean_td_error"),
        *("alpha_prime_value", "log_alpha_prime_value", "alpha_prime_loss"),
    }
