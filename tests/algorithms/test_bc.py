import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import HIGH, LOW, assert_close, fit, linear, make_batch, policy_of, set_up_run

from offbeat import BC, Dataset, InputError
from offbeat.learner.state import State
from offbeat.nn.actors import TanhActor
from offbeat.nn.mlp import MLP, Linear


def test_cloning_costs_in_closed_form():
    net, observations, actions = linear([[0, 0]]), jnp.ones((1, 1)), jnp.array([[0.3, -0.4]])
    assert_close(TanhActor(net).cloning_cost(observations, actions), np.array([0.25]))
    gaussian = TanhActor(net, jnp.log(jnp.array([0.5, 0.5])))
    expected = 0.25 / (2 * 0.25) + 2 * np.log(0.5) + np.log(2 * np.pi)
    assert_close(gaussian.cloning_cost(observations, actions), np.array([expected]))


def test_dropout_keeps_the_mean():
    net = MLP((Linear(jnp.ones((1, 1)), jnp.zeros(1)),) * 2)
    outputs = np.asarray(net(jnp.ones((20_000, 1)), 0.25, jax.random.key(0)))
    np.testing.assert_allclose(np.unique(outputs), [0, 4 / 3], rtol=1e-6)
    assert outputs.mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("rate", [0, 0.25, 0.6])
def test_an_update_drops_the_actors_units_at_the_chosen_rate(rate):
    # The one hidden unit gives 1, and the logged action is 0, so a dropped unit costs nothing.
    actor = TanhActor(MLP((*linear([1]).layers, *linear([0.1]).layers)))
    ones = np.ones((20_000, 1))
    batch = make_batch(ones, 0 * ones, ones[:, 0], ones, ones[:, 0])
    algorithm, state = BC(deterministic=True, actor_dropout=rate), State.init({"actor": actor}, 10)
    loss = algorithm.update(state, batch, jax.random.key(0))[1]["actor_loss"]
    assert loss == pytest.approx((1 - rate) * np.tanh(0.1 / (1 - rate)) ** 2, rel=0.03)


@pytest.mark.parametrize("deterministic", [True, False])
def test_clones_a_controller_in_the_plants_units_without_rewards(deterministic):
    unit = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    observations, actions = 1e6 + 0.01 * unit, LOW + (HIGH - LOW) * (0.5 + 0.4 * unit[:, ::-1])
    data = Dataset.from_arrays(observations, actions, action_bounds=np.c_[LOW, HIGH])
    job, state, _ = fit(BC(hidden=(32,), batch_size=64, deterministic=deterministic), data, 3000)
    assert np.abs((policy_of(job, state)(observations) - actions) / (HIGH - LOW)).mean() < 0.01


@pytest.mark.parametrize(("fraction", "action"), [(1.0, -0.25), (0.25, 0.5)])
def test_best_fraction_clones_the_best_episodes(fraction, action):
    good = np.repeat(np.arange(40) % 4 == 1, 5)
    data = Dataset.from_arrays(
        np.zeros((200, 1)),
        np.where(good, 0.5, -0.5),
        good.astype(float),
        episode_ids=np.arange(200) // 5,
        action_bounds=(-1, 1),
    )
    job, state, _ = fit(BC(hidden=(8,), best_fraction=fraction), data, 1500)
    assert policy_of(job, state)([0.0])[0] == pytest.approx(action, abs=0.03)


def episodes_of_one_step(count, returns):
    rows = np.arange(float(count))[:, None]
    return Dataset.from_arrays(rows, rows / 7, returns, terminals=np.ones(count))


@pytest.mark.parametrize(
    ("returns", "settings", "chosen"),
    [
        (range(100), {"best_fraction": 0.07}, range(93, 100)),
        ([1, 3, 2], {"best_fraction": 0.01}, [1]),
        ([2, 1, 3], {"best_fraction": 0.5, "num_demos": 2}, [0]),
    ],
)
def test_best_fraction_counts_episodes(returns, settings, chosen):
    data = episodes_of_one_step(len(returns), np.array(returns, float))
    assert set_up_run(BC(**settings), data).job.dataset.rows.tolist() == list(chosen)


def test_best_fraction_needs_rewards():
    with pytest.raises(InputError, match="no rewards"):
        set_up_run(BC(best_fraction=0.5), episodes_of_one_step(3, None))
