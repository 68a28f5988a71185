"""A network explores in a compiled program as its policy does on NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from offbeat.nn.actors import PrimitivesActor, SquashedActor, TanhActor, TanhCategoricalActor
from offbeat.nn.discrete import CategoricalActor, FactoredQEnsemble
from offbeat.nn.mlp import MLP
from offbeat.spaces.actions import Heads

HEADS, KEY = Heads((2, 3)), jax.random.key(1)


def net(outputs):
    return jax.tree.map(lambda x: 2 * x, MLP.init(KEY, (2, 4, outputs)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: TanhActor(net(2)),
        lambda: TanhActor(net(2), jnp.array([-1.0, 0.5])),
        lambda: TanhCategoricalActor(net(6), jnp.array([-1.0]), HEADS),
        lambda: SquashedActor(net(4)),
        lambda: PrimitivesActor(net(8), net(2), "mcp", False),
        lambda: CategoricalActor(net(5), HEADS),
        lambda: FactoredQEnsemble.init(KEY, 2, (4,), HEADS, True, 4),
    ],
)
def test_the_distributions_are_equal(make):
    network, inputs = make(), np.tile(np.float32([0.5, -1]), (40_000, 1))
    drawn = np.asarray(jax.jit(type(network).draw)(network, inputs, KEY))
    sampled = network.export().sample(inputs, np.random.default_rng(0))
    for ours, theirs in zip(drawn.T, sampled.T, strict=True):
        cuts = np.quantile(theirs, np.linspace(0.01, 0.99, 25))[:, None] + 1e-5
        np.testing.assert_allclose((ours < cuts).mean(1), (theirs < cuts).mean(1), atol=0.012)
