"""Fitting an ensemble by regression: least squares, and then a network for what that leaves."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from offbeat.dynamics.regression import least_squares, robust_least_squares, spread
from offbeat.learner.cache import compiling
from offbeat.nn.ops import JAX
from offbeat.policy.residual import ResidualMLP

Loss = Literal["squared", "robust", "logistic"]

BATCH, RATE, WEIGHT_DECAY = 128, 1.5e-2, 0.01
_DRAWN = 1 << 15  # rows that a member draws its batches from
_EXACT = 2e-3  # of the targets' spread
_OPTIMIZER = optax.scale_by_adam()


def first_network(
    rng: np.random.Generator, sizes: Sequence[int], members: tuple[int, ...] = ()
) -> ResidualMLP:
    """Its output starts at zero, so that it begins as whatever it is added to."""
    layers = [
        (
            rng.normal(0, max(inputs, 1) ** -0.5, (*members, inputs, outputs)),
            rng.normal(0, 0.3, (*members, outputs)),
        )
        for inputs, outputs in itertools.pairwise(sizes)
    ]
    layers[-1] = np.zeros_like(layers[-1][0]), np.zeros_like(layers[-1][1])
    return ResidualMLP(np.zeros((*members, sizes[0], sizes[-1])), tuple(layers)).astype(np.float32)


def fit_ensemble(
    windows: Float[np.ndarray, "rows window"],
    regressors: Float[np.ndarray, "window regressors"],
    targets: Float[np.ndarray, "rows targets"],
    counts: Float[np.ndarray, "members rows"],
    unseen: Bool[np.ndarray, "members rows"],
    hidden: Sequence[int],
    steps: int,
    rng: np.random.Generator,
    loss: Loss = "squared",
) -> ResidualMLP:
    """Members that take windows. Each weighs the rows by its `counts`.

    A member's network is shrunk as far as the rows in `unseen` show that it has overfitted.
    """
    inputs = windows @ regressors
    center, scale = inputs.mean(axis=0), spread(inputs)
    # Steps are rare, so they lie many deviations out. In units of their own size the network takes
    # small moves as it takes those, where else it could give them any effect that feedback hides.
    scale *= np.sqrt(np.maximum((((inputs - center) / scale) ** 4).mean(axis=0) / 3, 1))
    inputs = (inputs - center) / scale
    if loss == "logistic":
        shares = np.clip(counts @ targets / counts.sum(axis=1, keepdims=True), 1e-6, 1 - 1e-6)
        linear = np.zeros((len(counts), inputs.shape[1], targets.shape[1]))
        bias, noise = np.log(shares / (1 - shares)), np.ones(shares.shape)
    elif loss == "robust":
        fits = (robust_least_squares(inputs[own > 0], targets[own > 0]) for own in counts)
        linear, bias, noise = map(np.array, zip(*fits, strict=True))
    else:
        pairs = (least_squares(inputs[own > 0], targets[own > 0], own[own > 0]) for own in counts)
        linear, bias = map(np.array, zip(*pairs, strict=True))
        left = np.square(targets - inputs @ linear - bias[:, None])
        noise = np.sqrt(np.einsum("mr,mrt->mt", counts, left) / counts.sum(axis=1, keepdims=True))
    noise = noise + 1e-9
    network = first_network(rng, (inputs.shape[1], *hidden, targets.shape[1]), (len(counts),))
    # Where the linear fit is exact, there is nothing left to learn.
    if steps and (loss == "logistic" or (noise > _EXACT * spread(targets)).any()):
        drawn = np.array([rng.choice(len(own), _DRAWN, p=own / own.sum()) for own in counts])
        data = inputs.astype("f"), targets.astype("f"), drawn.astype("i")
        start = linear.astype("f"), bias.astype("f"), noise.astype("f")
        with compiling():
            network = jax.device_get(_train(network, *data, *start, np.int32(steps), loss))
    for member, rows in enumerate(unseen if loss == "squared" else ()):
        if rows.any():
            added = network.members(member)(inputs[rows]) * noise[member]
            left = targets[rows] - inputs[rows] @ linear[member] - bias[member]
            share = (added * left).sum(axis=0) / (np.square(added).sum(axis=0) + 1e-30)
            noise[member] *= np.clip(share, 0, 1)
    network = network.scaled(noise, linear, bias).after(regressors / scale, -center / scale)
    return network.astype(np.float32)


@functools.partial(jax.jit, static_argnames="loss")
def _train(
    network: ResidualMLP,
    inputs: Float[Array, "rows inputs"],
    targets: Float[Array, "rows targets"],
    drawn: Int[Array, "members drawn"],
    linear: Float[Array, "members inputs targets"],
    bias: Float[Array, "members targets"],
    noise: Float[Array, "members targets"],
    steps: Int[Array, ""],
    loss: Loss,
) -> ResidualMLP:
    """The network's output is in units of `noise`, on top of the linear fit."""

    def cost(network: ResidualMLP, rows: Int[Array, "members batch"]) -> Array:
        x, y = inputs[rows], targets[rows]
        predicted = x @ linear + bias[:, None] + noise[:, None] * network(x, JAX)
        if loss == "logistic":
            return optax.sigmoid_binary_cross_entropy(predicted, y).mean(axis=(1, 2)).sum()
        squares = jnp.square((predicted - y) / noise[:, None])
        return (jnp.log1p(squares) if loss == "robust" else squares).mean(axis=(1, 2)).sum()

    def update(
        step: Array, carry: tuple[ResidualMLP, optax.OptState]
    ) -> tuple[ResidualMLP, optax.OptState]:
        network, optimizer = carry
        # The rows were drawn at random already, and an odd stride keeps the batches from repeating.
        rows = jax.lax.dynamic_slice_in_dim(drawn, step * (BATCH + 1) % (_DRAWN - BATCH), BATCH, 1)
        direction, optimizer = _OPTIMIZER.update(jax.grad(cost)(network, rows), optimizer)
        rate = RATE * 0.5 * (1 + jnp.cos(jnp.pi * step / steps))
        moved = jax.tree.map(lambda w, d: w - rate * (d + WEIGHT_DECAY * w), network, direction)
        return moved, optimizer

    return jax.lax.fori_loop(0, steps, update, (network, _OPTIMIZER.init(network)))[0]
