import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_close, linear

from offbeat.nn.encoder import ContextEncoder, kl_from_prior

VARIANTS = [(bottleneck, recurrent) for bottleneck in (True, False) for recurrent in (False, True)]
ROWS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def belief(encoder, rows, present=None):
    present = np.ones(len(rows), bool) if present is None else np.array(present)
    return jax.tree.map(lambda x: x[0], encoder(jnp.array(rows)[None], present[None]))


def make(bottleneck, recurrent):
    return ContextEncoder.init(jax.random.key(0), 3, (8, 5), 2, bottleneck, recurrent)


def test_the_posterior_is_the_product_of_the_rows_gaussians():
    encoder = ContextEncoder(linear(np.eye(2)), (), bottleneck=True)  # a row is [μ, softplus⁻¹ v]
    one = math.log(math.e - 1)
    found = belief(encoder, [[0, one], [2, one]])
    assert_close(tuple(found), (np.array([1]), np.array([0.5])))
    assert kl_from_prior(found) == pytest.approx(0.5966, abs=1e-4)

    means, variances = ROWS[:, 0], np.log1p(np.exp(ROWS[:, 1]))
    variance = 1 / (1 / variances).sum(keepdims=True)
    assert_close(
        tuple(belief(encoder, ROWS[:, :2])), (variance * (means / variances).sum(), variance)
    )
    assert belief(encoder, [[3.0, -1000]]).variance[0] == pytest.approx(1e-7)


def test_without_the_bottleneck_the_code_is_the_mean_output():
    found = belief(ContextEncoder(linear(np.eye(3)), (), bottleneck=False), ROWS)
    assert_close(tuple(found), (ROWS.mean(axis=0), np.zeros(3)))


@pytest.mark.parametrize(("bottleneck", "recurrent"), VARIANTS)
def test_padding_changes_nothing_and_order_matters_only_when_recurrent(bottleneck, recurrent):
    encoder = make(bottleneck, recurrent)
    padded = np.insert(ROWS, [2, 6], np.nan, axis=0)
    present = ~np.isnan(padded[:, 0])
    assert_close(belief(encoder, padded, present), belief(encoder, ROWS), 1e-6)
    gradient = jax.grad(lambda encoder: belief(encoder, padded, present).mean.sum())(encoder)
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(gradient))
    same = np.allclose(belief(encoder, ROWS[::-1]).mean, belief(encoder, ROWS).mean, atol=1e-6)
    assert same != recurrent


@pytest.mark.parametrize(("bottleneck", "recurrent"), VARIANTS)
def test_the_numpy_twin_agrees_row_by_row_and_starts_from_the_prior(bottleneck, recurrent):
    encoder = make(bottleneck, recurrent)
    twin, prior = encoder.export(), (np.zeros(2), np.full(2, float(bottleneck)))
    memory = np.zeros(twin.memory_size)
    assert_close(tuple(twin.belief(memory)), prior)
    assert_close(tuple(belief(encoder, ROWS, [False] * 6)), prior)
    for rows in ROWS[:1], ROWS[1:]:
        memory = twin.read_all(memory, rows)
    assert_close(twin.belief(memory), belief(encoder, ROWS), 1e-5)
