"""Drawing dpc's rollouts: where each starts, and what will disturb it."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from offbeat.dynamics.rollouts import COPIES, Plant, Rollouts
from offbeat.dynamics.simulation import LOAD
from offbeat.dynamics.trajectories import window_rows
from offbeat.replay.buffer import Buffer, Sampling

# The shares of rollouts with a lasting load on the plant's inputs, which calls for integral
# action, and with a controller that has just been reset.
LOADED, COLD = 0.3, 0.1
GAINS = 0.7, 2.0  # the loaded plants' gains also differ from the model's, for a gain margin
# A policy drifts from the logged states to its own, where it may switch more or near a limit. So
# with either, this share of the rollouts first burn in for so many horizons, with no gradient.
BURNED_IN, BURN_IN = 0.8, 2
# The logs near a limit few times, and a policy could learn just those. So this share of the
# rollouts, from those that burn in, meet their set points under another one's disturbances.
RECOMBINED = 0.5


class RolloutSampler(Buffer):
    """The training segments on the device."""

    plant: Plant
    table: Float[Array, "rows columns"]
    first: Int[Array, "rows"]
    last: Int[Array, "rows"]
    starts: Int[Array, "starts"]
    lengths: Int[Array, "starts"]  # the steps from each that count as ordinary
    residuals: Float[Array, "residuals readings"]
    # The model's logged errors where a trajectory has too little history yet, and else zero.
    corrections: Float[Array, "rows readings"]
    rest: Float[Array, "action"]  # what a policy that was reset takes the last action for
    history: int = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    runs: int = eqx.field(static=True)  # for each member

    def sample(self, key: PRNGKeyArray, sampling: Sampling, priorities: Any = None) -> Rollouts:
        plant, actions = self.plant, len(self.rest)
        shape, size = (len(plant.dynamics.skip), self.runs), plant.structure.width - actions
        # One draw for all, because each is slow to compile.
        uniform = jax.random.uniform(key, (self.horizon + 2 + 2 * actions, *shape))
        drawn = (uniform[0] * len(self.starts)).astype(int)
        starts = self.starts[drawn]
        batch = self._from(starts, uniform[2 : self.horizon + 2])

        loaded, cold = uniform[1] < LOADED, uniform[1] > 1 - COLD
        draws = jnp.split(jnp.moveaxis(uniform[self.horizon + 2 :], 0, -1), 2, axis=-1)
        loads = (2 * draws[0] - 1) * np.sqrt(3) * LOAD
        excess = GAINS[0] * (GAINS[1] / GAINS[0]) ** draws[1] - 1
        loads, excess = (
            jnp.pad(part * loaded[..., None], ((0, 0), (0, 0), (size, 0)))
            for part in (loads, excess)
        )
        rest = jnp.broadcast_to(self.rest, (*shape, actions))
        at_rest = jnp.concatenate([batch.rows[1, ..., :size], rest], axis=-1)
        at_rest = jnp.tile(at_rest, (1, 1, self.history + 1))
        within = np.arange(self.horizon)[:, None, None] < self.lengths[drawn][None]
        batch = dataclasses.replace(
            batch,
            policy_windows=jnp.where(cold[..., None], at_rest, batch.policy_windows),
            gains=1 + excess,
            loads=loads - excess * batch.rows[0],
            ordinary=~(loaded | cold)[None] & within,
        )
        if not (plant.switches or plant.keep):
            return batch

        steps, keys = BURN_IN * self.horizon, jax.random.split(jax.random.fold_in(key, 1), 3)
        uniform = jax.random.uniform(keys[0], (steps + 1, *shape))
        earlier = jnp.maximum(starts - steps, self.first[starts])
        # A start-up is left as it was logged.
        warm = (uniform[0] < BURNED_IN) & ~cold & (starts - self.first[starts] >= self.horizon)
        burn_in = self._from(earlier, uniform[1:], starts)
        if plant.keep:
            batch, burn_in = (
                _recombined(one, warm & (uniform[0] < RECOMBINED)) for one in (batch, burn_in)
            )
        if plant.switches:
            noise = jax.random.logistic(keys[1], (steps, *shape, actions))
            burn_in = dataclasses.replace(burn_in, switch_noise=noise)
            noise = jax.random.logistic(
                keys[2], (self.horizon, shape[0], COPIES * self.runs, actions)
            )
            batch = dataclasses.replace(batch, switch_noise=noise)
        return dataclasses.replace(batch, burn_in=burn_in, warm=warm)

    def _from(
        self,
        starts: Int[Array, "members runs"],
        uniform: Float[Array, "steps members runs"],
        ends: Int[Array, "members runs"] | None = None,
    ) -> Rollouts:
        """Plain rollouts. Where they must end at `ends` too soon, their first row is held."""
        steps, before = len(uniform), jnp.maximum(starts - 1, self.first[starts])
        later = (starts if ends is None else ends - steps)[None] + np.arange(steps + 1)[
            :, None, None
        ]
        logged = jnp.clip(later, starts[None], self.last[starts][None])
        rows = self.table[jnp.concatenate([before[None], logged])]
        noise = self.residuals[(uniform * len(self.residuals)).astype(int)]
        noise += self.corrections[logged[:-1]] * (later[:-1] >= starts[None])[..., None]

        def windows(lags: int) -> Array:
            return self.table[window_rows(before, self.first, lags, jnp)].reshape(*starts.shape, -1)

        plant_windows, gains = windows(self.plant.structure.lags), jnp.ones_like(rows[0])
        ordinary = jnp.ones(uniform.shape, bool)
        return Rollouts(
            self.plant,
            plant_windows,
            windows(self.history),
            rows,
            noise,
            gains,
            0 * gains,
            ordinary,
        )


def _recombined(batch: Rollouts, chosen: Bool[Array, "members runs"]) -> Rollouts:
    """The chosen runs take their measured disturbances from the next member's."""
    structure = batch.plant.structure
    outside = set(structure.exogenous) - set(dict(structure.set_points))
    columns = np.isin(np.arange(structure.width), list(outside))

    def swapped(x: Array) -> Array:
        taken = chosen[..., None] & np.resize(columns, x.shape[-1])[None, None]
        return jnp.where(jnp.broadcast_to(taken, x.shape), jnp.roll(x, 1, axis=-3), x)

    names = "rows", "plant_windows", "policy_windows"
    changes: dict[str, Any] = {name: swapped(getattr(batch, name)) for name in names}
    return dataclasses.replace(batch, **changes)
