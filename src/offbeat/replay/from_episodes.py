"""From episodes in raw units to a buffer on the device."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from offbeat.base.chunks import chunks
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.replay.offline import OfflineBuffer
from offbeat.spaces.transforms import Scalers

_ALIGNMENT = 64


def offline_buffer(
    data: Episodes,
    scalers: Scalers,
    drawn: Bool[np.ndarray, "steps"],
    discount: float | None,
    with_returns: bool = False,
) -> OfflineBuffer:
    """Put `data` on the device. Without a discount, its rewards are left out."""
    steps = np.arange(data.num_steps, dtype=np.int32)
    terminated = data.terminal_rows()
    chained = (data.successors == steps + 1) & np.append(data.usable()[1:], False)
    extras = {}
    if discount is None or data.rewards is None:
        rewards = np.zeros(data.num_steps, np.float32)
    else:
        rewards = scalers.reward(data.rewards, terminated, discount)
        if with_returns:
            extras["returns"] = _lowest_returns(data, rewards, discount)
    return OfflineBuffer(
        observations=_convert(
            scalers.observation.standardize, data.observations, data.extra_observations
        ),
        actions=_convert(scalers.action.to_network, data.actions),
        rewards=jax.device_put(rewards),
        successors=jax.device_put(np.where(data.successors == UNKNOWN, steps, data.successors)),
        terminated=jax.device_put(terminated),
        chained=jax.device_put(chained),
        rows=jax.device_put(steps[drawn]),
        extras=jax.device_put(extras),
        widths=scalers.observation.widths,
    )


def value_range(
    rewards: Float[np.ndarray, "steps"], terminated: Bool[np.ndarray, "steps"], discount: float
) -> tuple[float, float]:
    """The least and the most that any policy could collect from these rewards.

    Every return is a weighted mean of two kinds of term: an ordinary reward kept up for ever,
    and a terminal reward.
    """
    if discount == 1:
        return -math.inf, math.inf
    values = np.where(terminated, rewards, rewards / (1 - discount))
    return float(values.min()), float(values.max())


def _lowest_returns(
    data: Episodes, rewards: Float[np.ndarray, "steps"], discount: float
) -> Float[np.ndarray, "steps"]:
    """Each step's discounted return, with a pessimistic tail where its episode was cut off.

    Leaving the tail out would overstate the return wherever rewards are negative. The tail is the
    episode's worst recent reward kept up for ever, or the worst termination if that is lower. The
    worst reward of the whole dataset would be safer still, but so low that it never binds.
    """
    horizon = math.ceil(1 / (1 - discount))
    worst_ending = rewards[data.terminal_rows()].min(initial=np.inf)
    returns = np.empty_like(rewards)
    for start, length, terminated in zip(
        data.first_rows(), data.episode_lengths, data.episode_terminated, strict=True
    ):
        recent = rewards[start : start + length][-horizon:]
        tail = min(recent.min() / (1 - discount), worst_ending)
        value, backward = 0.0 if terminated else float(tail), []
        for reward in reversed(rewards[start : start + length].tolist()):
            value = reward + discount * value
            backward.append(value)
        returns[start : start + length] = backward[::-1]
    return returns


def _convert(
    transform: Callable[[np.ndarray], np.ndarray], *tables: Float[np.ndarray, "_ columns"]
) -> Float[Array, "rows columns"]:
    """The transformed tables, stacked on the device with no full-size temporary."""
    shape = sum(map(len, tables)), tables[0].shape[1]
    # On a CPU, JAX adopts an aligned buffer where it would copy any other.
    size = math.prod(shape) * 4
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    result = rest = memory[start : start + size].view(np.float32).reshape(shape)
    for table in tables:
        for rows in chunks(*table.shape):
            rest[rows] = transform(table[rows])
        rest = rest[len(table) :]
    return jax.device_put(result, may_alias=True)
