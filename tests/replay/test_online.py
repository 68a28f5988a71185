"""The replay of a simulator's steps, and batches that mix it with logs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close

from offbeat.replay.buffer import Sampling
from offbeat.replay.mixed import MixedBuffer
from offbeat.replay.offline import OfflineBuffer
from offbeat.replay.online import ReplayBuffer
from offbeat.replay.priorities import Priorities
from offbeat.replay.transition import Transition


def filled(rewards, capacity, num_envs=1, firsts=(), terminals=()):
    """Step t observes t and then t + 0.5. `firsts` are the steps that begin later episodes."""
    t = np.arange(len(rewards))
    follows = (t >= num_envs) & ~np.isin(t, firsts)
    column = np.float32(t)[:, None]
    discounts, extras = (
        np.float32(~np.isin(t, terminals)),
        {"follows": follows, "cost": np.float32(-t)},
    )
    steps = Transition(
        column, column, np.float32(rewards), column + 0.5, discounts, np.ones(len(t), "f"), extras
    )
    ring = ReplayBuffer.empty(capacity, jax.tree.map(lambda x: x[0], steps), (0,), num_envs)
    for start in range(0, len(t), 2):
        # Two rows at a time, and padding after an odd one out.
        chunk = jax.tree.map(lambda x, i=start: jnp.array(np.concatenate([x, x])[i : i + 2]), steps)
        ring, _ = ring.add(chunk, jnp.int32(min(2, len(t) - start)))
    return ring


@pytest.mark.parametrize(("terminals", "factors"), [((), [0.25, 0.25, 0.5]), (2, [0.25, 0, 0])])
def test_n_step_returns_stop_at_the_end_of_an_episode(terminals, factors):
    ring = filled([1, 2, 4, 100, 100], 8, firsts=3, terminals=terminals)
    batch = ring.gather(jnp.arange(3), 0.5, 2)
    assert_close([batch.rewards, batch.discounts], [np.array([2, 4, 4]), np.array(factors)])
    assert batch.next_observations[:, 0].tolist() == [1.5, 2.5, 2.5]
    assert batch.extras["has_next_action"].tolist() == [True, False, False]


@pytest.mark.parametrize(("steps", "capacity"), [(8, 20), (19, 8)])
def test_a_step_is_drawn_half_as_often_after_each_half_life(steps, capacity):
    ring = filled(np.zeros(steps), capacity)
    batch = ring.sample(jax.random.key(0), Sampling(80_000, half_life=0.125))
    ages = steps - 1 - np.asarray(batch.observations[:, 0], int)
    # A half-life is one of the eight steps, and an eighth of the batch is uniform.
    wanted = 7 / 8 * 2.0 ** -np.arange(1, 9) * 256 / 255 + 1 / 64
    np.testing.assert_allclose(np.bincount(ages) / len(ages), wanted, rtol=0.06)


def test_the_shortest_half_life_draws_the_newest_step():
    batch = filled(np.zeros(5), 8).sample(jax.random.key(0), Sampling(8, half_life=1e-300))
    assert batch.observations[1:, 0].tolist() == [4] * 7


def test_the_newest_step_does_not_run_on_into_the_oldest():
    ring = filled([0, 0, 1, 2, 4], capacity=3)
    batch = ring.gather(jnp.array([2, 0, 1]), 0.5, 2)
    assert int(ring.size) == 3 and batch.observations[:, 0].tolist() == [2, 3, 4]
    assert_close(
        [batch.rewards, batch.discounts], [np.array([2, 4, 4]), np.array([0.25, 0.25, 0.5])]
    )


@pytest.mark.parametrize("capacity", [5, 6, 9])
def test_parallel_environments_stay_apart(capacity):
    ring = filled([0, 0, 1, 10, 2, 20, 4], capacity, num_envs=2)
    batch = ring.gather(jnp.arange(2, 7) % capacity, 0.5, 3)
    assert batch.rewards.tolist() == [3, 20, 4, 20, 4]
    assert batch.discounts.tolist() == [0.125, 0.25, 0.25, 0.5, 0.5]


def test_new_steps_get_the_largest_priority_so_far_and_empty_slots_none():
    priorities = Priorities.empty(40).admit(jnp.array([0, 1]))
    priorities = priorities.update(jnp.array([0]), jnp.array([7.0]))
    priorities = priorities.update(jnp.array([0]), jnp.array([2.0])).admit(jnp.array([2, 2]))
    slots, _ = priorities.sample(jax.random.key(0), 5000, 1.0)
    np.testing.assert_allclose(np.bincount(slots) / 5000, [0.2, 0.1, 0.7], atol=0.025)


def test_a_mixture_takes_its_share_from_each_part_and_keeps_their_priorities_apart():
    rows, no = jnp.arange(4), jnp.zeros(4, bool)
    logs = OfflineBuffer(
        -jnp.ones((4, 1)), jnp.zeros((4, 1)), -jnp.ones(4), rows, no, no, rows, {}, (0,)
    )
    buffer = MixedBuffer(filled([1, 1, 1], capacity=50), logs, 25)
    batch = buffer.sample(jax.random.key(0), Sampling(100, 0.5))
    assert batch.rewards.tolist() == [-1] * 25 + [1] * 75

    values = jnp.where(batch.rewards < 0, 3.0, 5.0)
    priorities = buffer.update_priorities(buffer.init_priorities(), batch.extras["slots"], values)
    assert priorities["logs"].sums[0][:5].tolist() == [3, 3, 3, 3, 0]
    assert priorities["ring"].sums[0][:5].tolist() == [5, 5, 5, 0, 0]


def test_any_extra_reaches_the_batch_from_either_buffer():
    rows, no, zeros = jnp.arange(4), jnp.zeros(4, bool), jnp.zeros((4, 1))
    extras = {"cost": 10.0 + rows, "mask": jnp.ones((4, 2), bool)}
    dataset = OfflineBuffer(zeros, zeros, zeros[:, 0], rows, no, no, rows, extras, (0,))
    buffer = MixedBuffer(filled([1, 1, 1], capacity=50), dataset, 25)
    found = buffer.sample(jax.random.key(0), Sampling(100, 0.5)).extras
    assert_close(found["cost"], np.where(found["logged"], 10 + found["slots"], -found["slots"]))
    assert found["mask"].tolist() == [[True] * 2] * 25 + [[False] * 2] * 75
