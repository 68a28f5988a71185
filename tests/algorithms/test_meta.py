"""The losses of PEARL and Kant, and that both learn to adapt."""

import dataclasses
import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import linear

import offbeat
from offbeat import PEARL, InputError, Kant
from offbeat.learner.algorithm import Spec
from offbeat.learner.state import to_arrays
from offbeat.nn.actors import SquashedActor
from offbeat.nn.critics import FactoredCritic
from offbeat.nn.discrete import CategoricalActor
from offbeat.nn.encoder import ContextEncoder, kl_from_prior
from offbeat.nn.mlp import MLP
from offbeat.replay.multitask import SkillBatch, TaskBatch
from offbeat.replay.transition import Transition
from offbeat.spaces.actions import Heads

KEY, SPEC = jax.random.key(0), Spec(observation_size=1, action_size=1, steps=1)
SMALL = {"hidden": (6,), "latent_dim": 1}
BOTH = pytest.mark.parametrize("kind", [PEARL, Kant])


def make(kind, **settings):
    return kind(**SMALL | ({"num_skills": 2} if issubclass(kind, Kant) else {}) | settings)


def task_batch(algorithm, tasks=2):
    rng, rows = np.random.default_rng(0), 3 * tasks
    actions = np.eye(2)[np.arange(rows) % 2] if algorithm.skills else rng.uniform(-1, 1, (rows, 1))
    context = rng.normal(size=(tasks, 4, algorithm.context_width(SPEC)))
    observations, following = rng.normal(size=(2, rows, 1))
    rewards, standard = rng.normal(size=(2, rows))
    fields = observations, actions, rewards, following, np.arange(rows) % 2 * 0.9, np.ones(rows)
    steps = Transition(*fields, {"standard_rewards": standard})
    batch = TaskBatch(context, np.ones((tasks, 4), bool), steps)
    return jax.tree.map(jnp.array, batch)


def skill_batch(algorithm):
    tasks = task_batch(algorithm)
    return SkillBatch(
        tasks.context, tasks.present, tasks.transitions.observations, jnp.array([0, 1])
    )


def reached(gradients):
    return {name for name, part in gradients.items() if any(map(np.any, jax.tree.leaves(part)))}


@BOTH
def test_which_loss_reaches_which_network(kind):
    algorithm = make(kind)
    state, batch = algorithm.init(KEY, SPEC), task_batch(algorithm)

    def losses(networks):
        return algorithm.losses(networks, networks["slow"], batch, KEY)[0]

    gradients = jax.jit(jax.jacrev(losses))(state.networks | {"slow": state.targets["value"]})
    assert {loss: reached(parts) for loss, parts in gradients.items()} == {
        "critic_loss": {"critics", "encoder"},
        "kl_loss": {"encoder"},
        "value_loss": {"value"},
        "actor_loss": {"actor"},
        "reward_prediction_loss": {"decoder", "encoder"},
    }
    first, second = (to_arrays(critic) for critic in state.networks["critics"])
    assert not any(np.array_equal(first[name], second[name]) for name in first)


def worked_out(algorithm, networks):
    """The losses on two tasks, with networks whose outputs can be worked out."""
    batch, width = task_batch(algorithm), algorithm.context_width(SPEC)
    networks |= {
        "encoder": ContextEncoder(linear(np.eye(width)[:, 0]), (), bottleneck=False),
        "value": linear([1, 0], 0.5),
        "decoder": linear([0, 1, *[0] * batch.transitions.actions.shape[1], 2]),
    }
    losses, batch = jax.device_get(
        (algorithm.losses(networks, linear([2, 3]), batch, KEY)[0], batch)
    )
    s, following = batch.transitions.observations[:, 0], batch.transitions.next_observations[:, 0]
    z = np.repeat(batch.context[:, :, 0].mean(axis=1), 3)
    predicted = np.mean((z + 2 * following - batch.transitions.extras["standard_rewards"]) ** 2)
    assert losses["reward_prediction_loss"] == pytest.approx(
        algorithm.reward_prediction_weight * float(predicted), rel=1e-5
    )
    return (
        losses,
        batch,
        s,
        z,
        batch.transitions.rewards + batch.transitions.discounts * (2 * following + 3 * z),
    )


def test_kant_takes_exact_expectations_over_skills():
    settings = {"use_information_bottleneck": False, "alpha": 0.5, "policy_std_reg_coeff": 7}
    algorithm, heads = make(Kant, **settings), Heads((2,))
    critics = linear([[1, 0], [0, 1]]), linear([[0, 0], [0, 0]], 0.25)
    networks = {
        "actor": CategoricalActor(linear([[0, 0], [0, 0]], jnp.log(jnp.array([1.0, 3.0]))), heads),
        "critics": tuple(FactoredCritic(net, heads) for net in critics),
    }
    losses, batch, s, z, targets = worked_out(algorithm, networks)
    chosen = np.where(batch.transitions.actions[:, 0], s, z)
    entropy = 0.25 * math.log(4) + 0.75 * math.log(4 / 3)
    soft = 0.25 * np.minimum(s, 0.25) + 0.75 * np.minimum(z, 0.25) + 0.5 * entropy
    expected = {
        "critic_loss": np.mean((chosen - targets) ** 2) + np.mean((0.25 - targets) ** 2),
        "value_loss": np.mean((s + 0.5 - soft) ** 2),
        "actor_loss": 1e-3 * math.log(3) ** 2 / 2 + 7 * (entropy - math.log(2)) ** 2 - soft.mean(),
    }
    assert {name: losses[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_pearl_losses_in_closed_form():
    penalties = {"policy_mean_reg_coeff": 2, "policy_std_reg_coeff": 0.1}
    algorithm = make(PEARL, use_information_bottleneck=False, alpha=1, **penalties)
    networks = {
        "actor": SquashedActor(linear([[0, 0], [0, 0]], jnp.array([0.3, -1.0]))),
        "critics": (linear([1, 1, 2]), linear([0, 0, 0], 0.25)),
    }
    losses, batch, s, z, targets = worked_out(algorithm, networks)
    noise = np.array(jax.random.normal(jax.random.split(KEY)[1], (6, 1)))[:, 0]
    drawn = np.tanh(0.3 + math.exp(-1) * noise)
    log_density = -(noise**2) / 2 + 1 - math.log(2 * math.pi) / 2 - np.log(1 - drawn**2)
    soft = np.minimum(s + z + 2 * drawn, 0.25) - log_density
    first = s + z + 2 * batch.transitions.actions[:, 0]
    expected = {
        "critic_loss": np.mean((first - targets) ** 2) + np.mean((0.25 - targets) ** 2),
        "value_loss": np.mean((s + 0.5 - soft) ** 2),
        "actor_loss": 2 * 0.3**2 + 0.1 - soft.mean(),
    }
    assert {name: losses[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_the_bottleneck_is_summed_over_tasks():
    encoder = ContextEncoder(linear(np.eye(2)), (), bottleneck=True)
    context = jnp.array([[[0, math.log(math.e - 1)], [2, math.log(math.e - 1)]]] * 3)
    codes, losses, _ = make(PEARL).infer(encoder, context, np.ones((3, 2), bool), KEY)
    assert losses["kl_loss"] == pytest.approx(0.1 * 3 * 0.5966, rel=1e-3)
    np.testing.assert_allclose(codes, 1 + 0.5**0.5 * jax.random.normal(KEY, (3, 1)), rtol=1e-5)


UNPENALISED = {"kl_lambda": 0, "policy_mean_reg_coeff": 0, "policy_std_reg_coeff": 0}
REASONER = make(Kant, **UNPENALISED, skills_reason_reward_scale=4, reasoning_lr=0.02)


@functools.cache
def reasoned():
    """The state before and after one update on skill paths, and its metrics."""
    state = advanced(REASONER, 0)[0]
    return state, *REASONER.update(state, skill_batch(REASONER), KEY)


def test_skill_reasoning_moves_the_controller_and_the_encoder():
    before, after, _ = reasoned()
    moves = jax.tree.map(jnp.subtract, after.networks, before.networks)
    assert reached(moves) == {"actor", "encoder"}


@pytest.mark.parametrize(("progress", "rate"), [(0, 0.02), (0.5, 0.01)])
def test_adaptations_large_gradients_do_not_shrink_skill_reasonings_steps(progress, rate):
    state = advanced(REASONER, 0)[0]
    huge = jax.tree.map(lambda x: 1e3 + 0 * x, state.networks)
    before = REASONER.descend(state, huge)
    batch = dataclasses.replace(skill_batch(REASONER), progress=progress)
    after = REASONER.update(before, batch, KEY)[0]
    for name in "actor", "encoder":
        moves = jax.tree.map(jnp.subtract, after.networks[name], before.networks[name])
        largest = max(np.abs(move).max() for move in jax.tree.leaves(moves))
        assert largest == pytest.approx(rate, rel=2e-3)


def test_more_paths_do_not_tilt_skill_reasoning_toward_the_prior():
    algorithm = dataclasses.replace(REASONER, kl_lambda=2)
    networks, batch = advanced(REASONER, 0)[0].networks, skill_batch(REASONER)
    networks = networks | {"actor": CategoricalActor(linear([[1, 0], [0, 0]]), Heads((2,)))}
    parts = batch.context, batch.present, batch.observations, batch.skills
    many = SkillBatch(*(jnp.concatenate([part] * 8) for part in parts))
    few, many = (algorithm.reasoning_loss(networks, paths, KEY)[0] for paths in (batch, many))
    assert many == pytest.approx(float(few), rel=1e-5)


@pytest.mark.parametrize(("column", "read"), [(-1, False), (-2, False), (-3, True)])
def test_skill_reasoning_cannot_read_the_answer(column, read):
    (state, _, metrics), batch = reasoned(), skill_batch(REASONER)
    other = dataclasses.replace(batch, context=batch.context.at[:, :, column].add(5))
    loss = REASONER.reasoning_loss(state.networks, other, KEY)[0]
    assert (abs(loss - metrics["reasoning_loss"]) > 1e-6) == read


def test_the_skill_reasoning_loss_in_closed_form():
    actor = CategoricalActor(linear([[0, 0], [0, 0]], jnp.log(jnp.array([1.0, 3.0]))), Heads((2,)))
    networks, batch = advanced(REASONER, 0)[0].networks | {"actor": actor}, skill_batch(REASONER)
    loss = REASONER.reasoning_loss(networks, batch, KEY)[0]
    assert loss == pytest.approx(4 * (0.75**2 + 0.25**2))
    penalised = dataclasses.replace(REASONER, kl_lambda=2, policy_mean_reg_coeff=3)
    blank = networks["encoder"](batch.context.at[:, :, -2:].set(0), batch.present)
    added = float(2 * kl_from_prior(blank).sum() / len(batch.skills)) + 3 * math.log(3) ** 2 / 2
    assert penalised.reasoning_loss(networks, batch, KEY)[0] - loss == pytest.approx(
        added, rel=1e-4
    )


@BOTH
def test_the_program_does_not_grow_with_the_tasks(kind):
    algorithm = make(kind)
    state = algorithm.init(KEY, SPEC)
    programs = (
        jax.make_jaxpr(algorithm.update)(state, task_batch(algorithm, n), KEY) for n in (2, 9)
    )
    assert len({len(program.eqns) for program in programs}) == 1


@functools.cache
def advanced(algorithm, updates):
    """The state after this many updates, and the last one's metrics."""
    if not updates:
        return algorithm.init(KEY, SPEC), {}
    return algorithm.update(advanced(algorithm, updates - 1)[0], task_batch(algorithm), KEY)


def learned(algorithm, updates):
    state = advanced(algorithm, updates)[0]
    return np.concatenate(jax.tree.leaves((state.networks, state.targets)), axis=None)


# Those that shape the episodes or the batches are in training/regimes/test_meta.py.
CHANGES = {
    "tau": 0.5, "alpha": 30, "actor_lr": 0.1, "critic_lr": 0.1, "value_lr": 0.1, "context_lr": 0.1,
    "optimizer": "sgd", "policy_mean_reg_coeff": 50, "policy_std_reg_coeff": 50, "layer_norm": True,
    "hidden": (5,), "latent_dim": 2, "encoder_hidden_sizes": (3,), "kl_lambda": 500,
    "use_information_bottleneck": False, "use_next_obs_in_context": True,
    "is_encoder_recurrent": True, "reward_prediction_weight": 0,
}  # fmt: skip


@pytest.mark.parametrize("name", CHANGES)
def test_setting_changes_what_is_learned(name):
    before, after = make(PEARL), make(PEARL, **{name: CHANGES[name]})
    assert not all(np.array_equal(learned(before, n), learned(after, n)) for n in (1, 2))


def first_moves(algorithm):
    """The largest change of a weight in the first update, for each network and the slow value."""
    before, after = (
        state.networks | {"slow": state.targets["value"]}
        for state, _ in (advanced(algorithm, n) for n in (0, 1))
    )
    moves = jax.tree.map(lambda x, y: np.abs(np.subtract(x, y)).max(), before, after)
    return {name: max(jax.tree.leaves(part)) for name, part in moves.items()}


@pytest.mark.parametrize(
    ("name", "networks"),
    [
        ("actor_lr", {"actor"}),
        ("critic_lr", {"critics"}),
        ("value_lr", {"value"}),
        ("context_lr", {"encoder", "decoder"}),
    ],
)
def test_each_learning_rate_moves_its_own_networks(name, networks):
    # Adam's first step moves a weight by the learning rate.
    moves = first_moves(make(PEARL, **{name: 0.1}))
    del moves["slow"]
    assert moves == pytest.approx({n: 0.1 if n in networks else 1e-3 for n in moves}, rel=2e-3)


def test_the_slow_value_follows_by_tau():
    moves = first_moves(make(PEARL, tau=0.5))
    assert moves["slow"] / moves["value"] == pytest.approx(0.5, rel=2e-3)


def first_metrics(**settings):
    return advanced(make(PEARL, **settings), 1)[1]


def test_alpha_weighs_the_entropy():
    usual, hot = first_metrics(), first_metrics(alpha=30)
    gain = usual["actor_loss"] - hot["actor_loss"]
    assert gain == pytest.approx(29.5 * float(usual["entropy"]), rel=1e-4)


@pytest.mark.parametrize(("progress", "alpha"), [(0, 32), (0.5, 8), (1, 2)])
def test_alpha_falls_exponentially_over_the_run(progress, alpha):
    def measured(**settings):
        algorithm = make(PEARL, **settings)
        state, batch = advanced(make(PEARL), 0)[0], task_batch(algorithm)
        batch = dataclasses.replace(batch, progress=progress)
        losses, metrics = algorithm.losses(state.networks, state.targets["value"], batch, KEY)
        return losses["actor_loss"], metrics["entropy"]

    (cold, entropy), (hot, _) = measured(alpha=0), measured(alpha=32, alpha_decay=1 / 16)
    assert cold - hot == pytest.approx(alpha * float(entropy), rel=1e-4)


@pytest.mark.parametrize(("limit", "discount"), [(5, 0.9), (40, 0.95), (1000, 0.96), (None, 0.96)])
def test_the_discount_follows_the_length_of_episodes(limit, discount):
    spec = dataclasses.replace(SPEC, time_limit=limit)
    assert PEARL()._resolved(spec).discount == pytest.approx(discount)
    assert PEARL(discount=0.5)._resolved(spec).discount == 0.5


def test_the_references_weight_is_welcome_without_skill_reasoning():
    assert not Kant(skill_reasoning=False, skills_reason_reward_scale=1).skill_reasoning
    with pytest.raises(InputError, match="does nothing"):
        Kant(skill_reasoning=False, skills_reason_reward_scale=2)


@pytest.mark.parametrize(("schedule", "rate"), [("cosine", 2.5e-4), ("constant", 1e-3)])
def test_the_rates_two_thirds_through_a_run(schedule, rate):
    algorithm = make(PEARL, lr_schedule=schedule)
    before, batch = advanced(make(PEARL), 0)[0], task_batch(algorithm)
    after = algorithm.update(before, dataclasses.replace(batch, progress=2 / 3), KEY)[0]
    moves = jax.tree.map(lambda x, y: np.abs(x - y).max(), before.networks, after.networks)
    assert [max(jax.tree.leaves(part)) for part in moves.values()] == pytest.approx(
        [rate] * 5, rel=5e-3
    )


class Halved(MLP):
    def __call__(self, x, *rest):
        return super().__call__(x, *rest) / 2

    def to_numpy(self):
        *layers, (weight, bias) = super().to_numpy()
        return *layers, (weight / 2, bias / 2)


class Squashed(MLP):
    def __call__(self, x, *rest):
        return jnp.sin(9 * super().__call__(x, *rest))


@BOTH
@pytest.mark.parametrize(("part", "name"), [("encoder", "encoder"), ("controller", "actor")])
def test_a_subclass_replaces_a_network_with_any_that_a_policy_can_store(kind, part, name):
    def deploy(network):
        algorithm = make(type("Own", (kind,), {f"{part}_class": network}))
        state = algorithm.init(KEY, SPEC)
        own = {n for n in ("encoder", "actor") if isinstance(state.networks[n].net, network)}
        algorithm.policy(state), algorithm.encoder(state)
        return own

    assert deploy(Halved) == {name}
    with pytest.raises(InputError, match=r"Squashed.to_numpy\(\) gives layers that compute"):
        deploy(Squashed)


@pytest.mark.parametrize(
    ("name", "value", "loss", "ratio"),
    [
        ("kl_lambda", 500, "kl_loss", 5000),
        ("reward_prediction_weight", 30, "reward_prediction_loss", 0.1),
    ],
)
def test_a_weight_scales_its_loss(name, value, loss, ratio):
    assert first_metrics(**{name: value})[loss] / first_metrics()[loss] == pytest.approx(
        ratio, 1e-4
    )


@pytest.mark.parametrize(
    ("settings", "loss"),
    [
        ({"use_information_bottleneck": False}, "kl_loss"),
        ({"reward_prediction_weight": 0}, "reward_prediction_loss"),
    ],
)
def test_a_loss_can_be_turned_off(settings, loss):
    assert loss in first_metrics() and loss not in first_metrics(**settings)


@pytest.mark.parametrize(
    ("kind", "settings", "network", "sizes"),
    [
        (PEARL, {}, "encoder", [3, 6, 2]),
        (PEARL, {"hidden": (5,)}, "actor", [2, 5, 2]),
        (PEARL, {"hidden": (5,)}, "value", [2, 5, 1]),
        (PEARL, {"hidden": (5,)}, "encoder", [3, 5, 2]),
        (PEARL, {"latent_dim": 2}, "actor", [3, 6, 2]),
        (PEARL, {"latent_dim": 2}, "encoder", [3, 6, 4]),
        (PEARL, {"encoder_hidden_sizes": (3,)}, "encoder", [3, 3, 2]),
        (PEARL, {"use_information_bottleneck": False}, "encoder", [3, 6, 1]),
        (PEARL, {"use_next_obs_in_context": True}, "encoder", [4, 6, 2]),
        (Kant, {"hidden": (5,), "num_skills": 3}, "actor", [2, 5, 3]),
        (Kant, {"hidden": (5,), "num_skills": 3}, "encoder", [6, 5, 2]),
    ],
)
def test_settings_give_the_networks_their_sizes(kind, settings, network, sizes):
    arrays = to_arrays(advanced(make(kind, **settings), 0)[0].networks[network])
    shapes = [array.shape for name, array in arrays.items() if name.endswith("weight")]
    assert shapes == list(itertools.pairwise(sizes))


@BOTH
@pytest.mark.parametrize("layer_norm", [False, True])
def test_layer_norm_is_for_the_critics_and_the_value(kind, layer_norm):
    algorithm = make(kind, layer_norm=True) if layer_norm else make(kind)
    names = to_arrays(advanced(algorithm, 0)[0].networks)
    normed = {name.split("/")[0] for name in names if name.endswith("gain")}
    assert normed == ({"critics", "value"} if layer_norm else set())


@pytest.mark.parametrize("recurrent", [False, True])
def test_only_a_recurrent_encoder_reads_the_order_of_its_context(recurrent):
    algorithm = make(PEARL, is_encoder_recurrent=recurrent)
    encoder, batch = advanced(algorithm, 0)[0].networks["encoder"], task_batch(algorithm)
    forward, backward = (encoder(batch.context[:, ::way], batch.present).mean for way in (1, -1))
    assert np.allclose(forward, backward, atol=1e-5) == (not recurrent)


def test_any_of_optaxs_optimizers():
    algorithm = make(PEARL, optimizer=functools.partial(optax.sgd, momentum=0.5), value_lr=0.25)
    assert (
        algorithm.optimizer == "sgd momentum=0.5"
        and PEARL(optimizer=optax.lion).optimizer == "lion"
    )
    start = state = algorithm.init(KEY, SPEC)
    for _ in range(2):
        state = algorithm.descend(
            state, {"value": jax.tree.map(jnp.ones_like, state.networks["value"])}
        )
    moved = state.networks["value"].layers[0].bias - start.networks["value"].layers[0].bias
    np.testing.assert_allclose(moved, -0.25 * (1 + 1.5), rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"optimizer": "adamm"}, "Did you mean adam"),
        ({"optimizer": "adam speed=3"}, "cannot be used"),
        ({"optimizer": "noisy_sgd key=0"}, "random numbers"),
        ({"optimizer": "lbfgs"}, "cannot be used"),
        ({"optimizer": optax.adam(0.1)}, "not yet given a rate"),
        ({"use_information_bottleneck": False, "kl_lambda": 1}, "`kl_lambda` does nothing"),
        ({"skill_reasoning": False, "reasoning_lr": 1}, "`reasoning_lr` does nothing"),
        ({"skill_reasoning": False, "num_skills_sample": 1}, "`num_skills_sample` does nothing"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        Kant(**settings)


@BOTH
@pytest.mark.usefixtures("optimised")
def test_learns_to_adapt(kind, tmp_path):
    """Nothing that ignores the task scores above -20."""
    env, settings = "offbeat/PointGoal-v0", {"eval_episodes": 0, "progress": False}
    if kind is Kant:
        usual = Kant()._discovery(dataclasses.replace(SPEC, time_limit=20))
        finder = dataclasses.replace(usual, hidden=(32, 32), batch_size=64, tau=0.05)
        settings["skills"] = offbeat.train(
            finder, env=env, steps=3000, out=tmp_path / "s", **settings
        )
    sizes = {
        "hidden": (32, 32),
        "batch_size": 12,
        "embedding_batch_size": 16,
        "num_train_tasks": 30,
    }
    algorithm = kind(**sizes, context_lr=3e-3, critic_lr=3e-3, value_lr=3e-3, actor_lr=3e-3)
    steps = 36_000 if kind is Kant else 12_000  # a wrong skill, at full speed, costs more
    run = offbeat.train(algorithm, env=env, steps=steps, out=tmp_path / "run", **settings)
    first, _, third = offbeat.evaluate(run, env=env, tasks=50).adaptation
    assert first < -18 and third > -16
