import jax
import jax.numpy as jnp
import numpy as np
import pytest

from offbeat.algorithms.registry import ALGORITHMS, algorithm_class
from offbeat.base.ops import NUMPY
from offbeat.learner.algorithm import Spec
from offbeat.nn.mlp import MLP
from offbeat.nn.ops import JAX
from offbeat.policy.mlp import mlp
from offbeat.spaces.actions import Heads


@pytest.mark.parametrize(("ops", "array"), [(NUMPY, np.float32), (JAX, jnp.array)])
def test_the_forward_pass_in_closed_form(ops, array):
    layers = [(array([[1.0, -1]]), array([0.0, 1])), (array([[2.0], [5]]), array([0.5]))]
    x = array([[3.0], [-1]])
    assert mlp(ops, layers, x).tolist() == [[6.5], [10.5]]
    # Two values are standardised to ±1.
    normed = mlp(ops, layers, x, [(array([3.0, 1]), array([0.0, 0.5]))])
    np.testing.assert_allclose(normed, [[6.5], [8]], rtol=1e-5)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_network_comes_from_the_specs_factory(name):
    def one_layer_deeper(key, sizes, layer_norm=False):
        return MLP.init(key, (sizes[0], 13, *sizes[1:]), layer_norm)

    algorithm = algorithm_class(name)(hidden=(4,))
    heads = None if algorithm.continuous else Heads((3,))
    spec = Spec(10, 1, 1, heads=heads, columns=(0, 0, 8), mlp=one_layer_deeper)
    state = jax.eval_shape(lambda: algorithm.init(jax.random.key(0), spec))
    found = jax.tree.leaves(state.networks, is_leaf=lambda node: hasattr(node, "layers"))
    firsts = [jax.tree.leaves(net.layers[0])[0] for net in found if hasattr(net, "layers")]
    assert firsts and {weight.shape[-1] for weight in firsts} == {13}
