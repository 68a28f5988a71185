import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, counting_logs, fit, flags

from offbeat import IQL, Dataset
from offbeat.data.dataset import episodes_of
from offbeat.replay.from_episodes import offline_buffer, value_range
from offbeat.replay.priorities import Priorities
from offbeat.training.problem import Problem
from offbeat.training.scalers import fit_scalers

RAW = IQL(normalize_observations=False, reward_normalization="none")
KEY = jax.random.key(0)


def gather_all(discount=0.5, n_step=1, **columns):
    data = episodes_of(Dataset.from_arrays(**columns, action_bounds=(-100, 100)))
    replay = offline_buffer(
        data,
        fit_scalers(RAW, Problem.of_data(data)),
        data.usable(),
        discount,
        with_returns=True,
    )
    return replay.gather(jnp.arange(replay.size), discount, n_step)


@pytest.mark.parametrize(
    ("flag", "factors"), [("timeouts", [0.25, 0.25, 0.5]), ("terminals", [0.25, 0, 0])]
)
def test_n_step_returns_stop_at_the_end_of_an_episode(flag, factors):
    following = np.array([[1.0], [2], [50], [4], [5], [60]])
    logs = counting_logs(rewards=[1.0, 2, 4] * 2, next_observations=following)
    batch = gather_all(n_step=2, **logs, **{flag: flags(6, 2, 5)})
    assert batch.rewards.tolist() == [2, 4, 4] * 2
    assert batch.discounts.tolist() == factors * 2
    assert batch.next_observations[:, 0].tolist() == [2, 50, 50, 5, 60, 60]
    assert batch.extras["has_next_action"].tolist() == [True, False, False] * 2
    assert_close(batch.extras["next_actions"][::3, 0], np.array([0.02, 0.05]))


def test_n_step_stops_before_a_step_with_no_known_successor():
    batch = gather_all(n_step=5, **counting_logs(timeouts=flags(6, 2)))
    assert batch.observations[:, 0].tolist() == [0, 1, 3, 4]
    assert batch.next_observations[:, 0].tolist() == [2, 2, 5, 5]
    assert batch.rewards.tolist() == [0.5, 1, 5, 4]
    assert batch.discounts.tolist() == [0.25, 0.5, 0.25, 0.5]
    assert batch.extras["has_next_action"].all()


def test_n_step_stops_at_a_gap_inside_an_episode():
    logs = counting_logs(3, next_observations=[[1.0], [9.0], [3.0]], episode_ids=[0, 0, 0])
    assert gather_all(n_step=3, **logs).next_observations[:, 0].tolist() == [9, 9, 3]


@pytest.mark.parametrize("n_step", [1, 2])
def test_logged_returns_give_a_truncated_episode_a_pessimistic_tail(n_step):
    following = [[1.0], [9], [3], [4], [9]]
    logs = counting_logs(5, rewards=[-1.0, -2, -8, -2, -1], next_observations=following)
    batch = gather_all(n_step=n_step, **logs, terminals=flags(5, 1))
    # The worst of the last 1/(1 - γ) rewards is -2, which for ever is worth -4.
    assert batch.extras["returns"].tolist() == [-2, -2, -9.75, -3.5, -3]


def test_a_truncated_episodes_tail_allows_for_termination():
    logs = counting_logs(2, rewards=[1.0, 4], next_observations=[[8.0], [9]])
    assert gather_all(**logs, terminals=flags(2, 0)).extras["returns"].tolist() == [1, 4.5]


def test_value_range():
    rewards, terminated = np.array([1.0, 2, -7]), np.array([False, False, True])
    assert value_range(rewards, terminated, 0.75) == (-7, 8)


def test_discrete_observations_reach_the_batch_as_one_hot_vectors():
    observations = {"gear": np.array([3, 5, 4]), "speed": np.array([0.5, 1.5, 2.5])}
    batch = gather_all(**counting_logs(3, observations=observations))
    assert batch.observations.tolist() == [[1, 0, 0, 0.5], [0, 0, 1, 1.5]]
    assert batch.next_observations.tolist() == [[0, 0, 1, 1.5], [0, 1, 0, 2.5]]


@pytest.mark.parametrize("size", [1, 16, 17, 300])
def test_draws_follow_the_priorities(size):
    values = np.random.default_rng(0).uniform(0.1, 5, size).astype(np.float32)
    tree = jax.jit(Priorities.update)(Priorities.uniform(size), jnp.arange(size), values)
    slots, weights = jax.jit(lambda tree: tree.sample(KEY, 200_000, beta=0.4))(tree)
    counts, expected = np.bincount(slots, minlength=size), 200_000 * values / values.sum()
    assert len(counts) == size  # never the padding
    assert (np.abs(counts - expected) < 5 * np.sqrt(expected)).all()
    raw = (size * values[np.asarray(slots)] / values.sum()) ** -0.4
    assert_close(weights, raw / raw.max())


def test_a_slot_drawn_twice_is_counted_once():
    tree = Priorities.uniform(40).update(jnp.array([7, 7, 7]), jnp.array([0.2, 0.5, 0.3]))
    assert tree.sums[0][7] == 0.5 and tree.sums[-1].sum() == 39.5


def test_sums_do_not_drift_and_tiny_priorities_are_still_drawn():
    slots, tree, update = jnp.arange(300), Priorities.uniform(300), jax.jit(Priorities.update)
    tree = update(update(tree, slots, jnp.full(300, 1e8)), slots, jnp.full(300, 1e-6))
    assert float(tree.sums[-1].sum()) == pytest.approx(3e-4, rel=1e-5)
    assert set(tree.sample(KEY, 10_000, 1.0)[0].tolist()) == set(range(300))


def test_tree_depth_is_logarithmic():
    assert len(Priorities.uniform(1_000_000).sums) == 5


def test_importance_weights_undo_the_priorities():
    # One outcome in ten pays 1, so those have the larger TD errors and are drawn more often.
    rewards = (np.arange(500) % 10 == 0).astype(float)
    data = Dataset.from_arrays(
        np.zeros((500, 1)), np.zeros((500, 1)), rewards, terminals=np.ones(500)
    )
    settings = {"hidden": (8,), "reward_normalization": "none", "prioritized_replay": True}
    corrected, biased = (
        fit(IQL(priority_alpha=1, priority_beta=beta, **settings), data, 2000)[2]["mean_q"]
        for beta in (1, 0)
    )
    assert corrected == pytest.approx(0.1, abs=0.02)
    # Uncorrected, Q settles where 0.1(1 - Q)² = 0.9Q².
    assert biased == pytest.approx(0.25, abs=0.02)
