"""Discounted values from logs: a policy's by fitted Q evaluation, and the logging policy's own.

Both are values of a task that goes on for ever: an episode that was only cut off, by a time limit
or by the end of the log, is carried on by the fitted value of where it stood.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Real

from offbeat.algorithms.fqe import FQE, RESAMPLINGS, QNetwork
from offbeat.base.chunks import chunks, constant_columns
from offbeat.base.errors import DivergedError, Interrupted
from offbeat.base.progress import ProgressBar
from offbeat.base.signals import stop_requests
from offbeat.data.episodes import Episodes
from offbeat.learner.algorithm import Spec
from offbeat.learner.cache import compiling
from offbeat.learner.compiled import BlockLength, compile_block, init_carry
from offbeat.replay.bootstrap import BootstrapBuffer
from offbeat.replay.from_episodes import offline_buffer, value_range
from offbeat.spaces.action_transforms import action_transform
from offbeat.spaces.transforms import ObservationTransform, RewardTransform, Scalers

# Past this many episodes, several share their draws, which keeps the table of counts small.
_MOST_GROUPS = 4096
# What a cut-off episode leaves to be fitted is ignored below this share of its value.
_NEGLIGIBLE = 1e-3
# The share of the updates after which the values are noted, to see if they still move.
_EARLIER = 0.6

Act = Callable[[np.ndarray], np.ndarray]  # flat observations to flat actions, in the plant's units


@dataclass(frozen=True)
class Fit:
    """Values in the plant's units. Column 0 is for the logs as they are, and the rest resampled."""

    values: Float[np.ndarray, "states resamplings"]
    earlier: Float[np.ndarray, "states"]
    impossible: float  # the share of next states whose value no policy could reach


class FQEFitter:
    """One dataset on the device, on which any number of policies can be valued."""

    def __init__(
        self, data: Episodes, algorithm: FQE, steps: int, seed: int, progress: bool
    ) -> None:
        self.data, self.discount, self.progress = data, algorithm.discount, progress
        self.algorithm, self.steps, self.seed = algorithm, steps, seed
        # An episode's last row is only where it ended, if nothing is known to follow it.
        self.lengths = data.episode_lengths - ~data.usable()[data.last_rows()]
        self.scalers = Scalers(
            ObservationTransform.fit(data.observation_space, data.observations),
            action_transform(data.action_space),
            self._reward_units(),
        )
        self.buffer = offline_buffer(data, self.scalers, data.usable(), self.discount)
        # Poisson counts stand in for drawing as many episodes with replacement.
        groups = min(data.num_episodes, _MOST_GROUPS)
        counts = np.random.default_rng(seed).poisson(size=(groups, 1 + RESAMPLINGS))
        counts[:, 0] = 1
        self._counts = counts.astype(np.float32)
        self._groups = np.arange(data.num_episodes, dtype=np.int32) % groups

    def mean(
        self, values: Float[np.ndarray, "states resamplings"], episodes: Int[np.ndarray, "states"]
    ) -> Float[np.ndarray, "resamplings"]:
        """The mean over states of these `episodes`, in each resampling that drew any of them."""
        counts = self._counts[self._groups[episodes]]
        with np.errstate(invalid="ignore"):
            return (counts * values).sum(axis=0) / counts.sum(axis=0)

    def of_policy(self, act: Act, rows: Int[np.ndarray, "states"]) -> Fit:
        """The value of following `act` from each of these logged steps."""
        data, unit = self.data, self.scalers.action.to_network
        following = np.empty(data.actions.shape, np.float32)
        for part in chunks(*data.observations.shape):
            following[part] = unit(act(data.next_observations(np.arange(part.start, part.stop))))
        starts = data.observations[rows]
        return self._fit("estimating", following, starts, unit(act(starts)))

    @cached_property
    def logged(self) -> Float[np.ndarray, "episodes resamplings"]:
        """Each episode's own discounted rewards, and the fitted value of what was cut off."""
        data = self.data
        totals = np.tile(self._discounted()[:, None], 1 + RESAMPLINGS)
        left = np.where(data.episode_terminated, 0, self.discount**self.lengths)
        if left.mean() < _NEGLIGIBLE:
            return totals + left[:, None] * self.scalers.reward.center / (1 - self.discount)
        # With no action to look at, Q is the logging policy's V.
        ends, nothing = data.next_observations(data.last_rows()), np.zeros((data.num_steps, 0))
        tails = self._fit("the logs' value", nothing, ends, nothing[: len(ends)])
        return totals + left[:, None] * tails.values

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the most that any policy could collect."""
        data, paid = self.data, self.data.usable()
        assert data.rewards is not None
        return value_range(
            data.rewards[paid].astype(float), data.terminal_rows()[paid], self.discount
        )

    def _discounted(self) -> Float[np.ndarray, "episodes"]:
        data = self.data
        assert data.rewards is not None
        ages = np.arange(data.num_steps) - np.repeat(data.first_rows(), data.episode_lengths)
        terms = np.where(data.usable(), data.rewards * self.discount**ages, 0)
        return np.add.reduceat(terms, data.first_rows())

    def _reward_units(self) -> RewardTransform:
        """Units in which the logs' values have about mean 0 and spread 1, as a new network's do."""
        data, discount = self.data, self.discount
        assert data.rewards is not None
        rewards = data.rewards[data.usable()].astype(float)
        rows = np.linspace(0, data.num_steps - 1, 500).astype(int)
        episodes = np.searchsorted(data.last_rows(), rows)
        ends, values = (data.first_rows() + self.lengths)[episodes], []
        for row, end, terminated in zip(rows, ends, data.episode_terminated[episodes], strict=True):
            ahead = data.rewards[row : min(end, row + math.ceil(5 / (1 - discount)))]
            stops = terminated and row + len(ahead) == end
            rest = 0 if stops else discount ** len(ahead) * rewards.mean() / (1 - discount)
            values.append(ahead @ discount ** np.arange(len(ahead)) + rest)
        center = float(np.mean(values))
        spread = max(float(np.std(values)), float(rewards.std()))
        if constant_columns(rewards[:, None])[0]:
            spread = max(spread, 1e-5 * abs(center)) or 1.0
        return RewardTransform(center * (1 - discount), 1 / spread)

    def _fit(
        self,
        name: str,
        next_actions: Float[np.ndarray, "steps action"],
        states: Real[np.ndarray, "states columns"],
        actions: Float[np.ndarray, "states action"],
    ) -> Fit:
        reward, size = self.scalers.reward, next_actions.shape[1]
        zero = reward.center / (1 - self.discount)
        groups = np.repeat(self._groups, self.data.episode_lengths)
        extras = jax.device_put({"next_actions": next_actions.astype(np.float32), "group": groups})
        buffer = BootstrapBuffer(
            dataclasses.replace(self.buffer, actions=self.buffer.actions[:, :size], extras=extras),
            counts=jax.device_put(self._counts),
            bounds=jax.device_put(((np.array(self.bounds) - zero) * reward.scale).astype("f")),
        )
        heads = self.scalers.action.spec.heads if size else None
        spec = Spec(self.scalers.observation.size, size, self.steps, heads=heads)
        with compiling():
            carry = init_carry(self.algorithm, spec, buffer, self.seed)
            block = compile_block(self.algorithm, carry, buffer, self.seed)
        noted, length, step = [], BlockLength(), 0
        reporter = ProgressBar(name, "updates", 0, self.steps, self.progress)
        with reporter, stop_requests() as request:
            for stop in int(_EARLIER * self.steps), self.steps:
                carry = carry.take_metrics()[0]
                while step < stop:
                    if request.is_set():
                        raise Interrupted("Stopped before the estimate was done.")
                    with length.block(stop - step) as updates:
                        carry = block(carry, buffer, step + updates)
                        step = int(carry.state.step)
                    if not carry.is_finite():
                        raise DivergedError(
                            f"the estimate diverged at update {step:,}, so there is none. "
                            "Look for wild values in the logs with offbeat inspect."
                        )
                    reporter.update(step)
                q = self._read(carry.state.networks["q"], states, actions)
                noted.append(np.clip(q / reward.scale + zero, *self.bounds))
        return Fit(noted[1], noted[0][:, 0], carry.totals.row()["impossible"])

    def _read(
        self,
        q: QNetwork,
        states: Real[np.ndarray, "states columns"],
        actions: Float[np.ndarray, "states action"],
    ) -> Float[np.ndarray, "states resamplings"]:
        inputs = self.scalers.observation
        with compiling():
            parts = [
                _apply(q, inputs(states[rows]), actions[rows].astype(np.float32))
                for rows in chunks(len(states), inputs.size)
            ]
        return np.concatenate(parts, dtype=float)


@jax.jit
def _apply(
    q: QNetwork, inputs: Float[Array, "batch inputs"], actions: Float[Array, "batch action"]
) -> Float[Array, "batch resamplings"]:
    return q(inputs, actions)
