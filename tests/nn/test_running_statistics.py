"""Running statistics, and folding them into a network."""

import jax
import jax.numpy as jnp
import numpy as np

from offbeat.nn.mlp import MLP
from offbeat.nn.running_statistics import RunningStatistics


def test_they_follow_the_batches_and_magnify_no_column():
    statistics = RunningStatistics.init(2)
    for seen, centre in enumerate([5.0, 9]):
        rows = jnp.array([[centre - 3, 1], [centre + 3, 1]])
        statistics = statistics.after(rows, jnp.int32(seen))
    np.testing.assert_allclose(statistics.mean, [7, 1])
    np.testing.assert_allclose(statistics.scale, [11**0.5, 1], rtol=1e-6)
    np.testing.assert_allclose(statistics.after(rows, jnp.int32(10**6)).mean, [7.004, 1], rtol=1e-6)


def test_a_folded_network_takes_plain_rows_and_its_actions_as_before():
    statistics = RunningStatistics(jnp.array([3.0, -1]), jnp.array([4.0, 100]))
    net, rows = MLP.init(jax.random.key(0), (3, 5, 2)), jnp.array([[5.0, 19, 0.3]])
    folded = statistics.fold({"net": net, "other": jnp.ones(3)})
    np.testing.assert_allclose(folded["net"](rows), net(jnp.array([[1, 2, 0.3]])), atol=1e-6)
    np.testing.assert_allclose(statistics.unfold(folded)["net"](rows), net(rows), atol=1e-5)
    assert folded["other"].tolist() == [1, 1, 1]
