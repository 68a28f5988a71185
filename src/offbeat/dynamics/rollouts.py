"""Short rollouts of a controller through the ensemble, in JAX, to be differentiated."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from offbeat.dynamics.ensemble import on_circles, reward_errors, reward_inputs
from offbeat.dynamics.formula import RewardFormula
from offbeat.dynamics.gradients import formula_values
from offbeat.dynamics.limits import SafetyLimit
from offbeat.dynamics.structure import Structure
from offbeat.dynamics.trajectories import shifted
from offbeat.nn.ops import JAX
from offbeat.policy.residual import ResidualMLP

_FAR = 1e6


# With discrete actions, this many rollouts share each start and its disturbances, and so are each
# other's baseline for the score-function gradient.
COPIES = 4


class Switches(eqx.Module):
    """The discrete actions. Each row has one action's choices, and then infinities."""

    choices: Float[Array, "action most"]
    temperatures: Float[Array, "action"]
    travel: Float[Array, "action"]  # the present controller's
    discrete: tuple[bool, ...] = eqx.field(static=True)

    def draw(
        self,
        wanted: Float[Array, "members runs action"],
        reach: tuple[Float[Array, "members runs action"], Float[Array, "members runs action"]],
        noise: Float[Array, "members runs action"],
        cooling: Float[Array, ""],
    ) -> tuple[Float[Array, "members runs action"], Float[Array, "members runs"]]:
        """The choices within `reach` that are nearest to `wanted` plus logistic noise.

        With them, the logarithm of their probability.
        """
        choices, scale = self.choices[None, None], cooling * self.temperatures[None, None]
        below, above = choices[..., :-1], choices[..., 1:]
        edges = jnp.where(above > reach[1][..., None], _FAR, (below + above) / 2)
        edges = jnp.where(below < reach[0][..., None], -_FAR, edges)
        passed = (wanted + scale * noise)[..., None] > edges
        taken = jnp.where(passed, above, choices[..., :1]).max(axis=-1)
        ends = jnp.where(passed, edges, -_FAR).max(axis=-1), jnp.where(passed, _FAR, edges).min(-1)
        lower, upper = ((end - wanted) / scale for end in ends)
        # The rest of log(σ(upper) - σ(lower)) does not depend on `wanted`.
        logs = jax.nn.log_sigmoid(upper) + jax.nn.log_sigmoid(-lower)
        return taken, (logs * np.array(self.discrete)[None, None]).sum(axis=-1)


class Limits(eqx.Module):
    """The safety limits, with the margin and the scale of each one's excess."""

    margins: Float[Array, "limits"]
    spreads: Float[Array, "limits"]
    formulas: tuple[SafetyLimit, ...] = eqx.field(static=True)


class Plant(eqx.Module):
    """The training members, in the standardised units of `Trajectories`."""

    dynamics: ResidualMLP
    reward: ResidualMLP | None
    termination: ResidualMLP | None
    noise: Float[Array, "readings"]
    mean: Float[Array, "columns"]
    scale: Float[Array, "columns"]
    region: Float[Array, "2 columns"]  # where the model is known to hold
    limits: Float[Array, "2 columns"]  # the actions' bounds, and how far a reading may run away
    worst_reward: Float[Array, ""]
    reward_spread: Float[Array, ""]
    travel: Float[Array, ""]  # the present controller's mean move, as a share of the range
    # A policy's stacked observation is a window times this matrix, plus the offset.
    to_policy: Float[Array, "window stacked"]
    policy_offset: Float[Array, "stacked"]
    lag: Int[Array, ""]  # the steps in which an action has most of its effect
    structure: Structure = eqx.field(static=True)
    formula: RewardFormula | None = eqx.field(static=True)
    max_move: Float[Array, "action"] | None = None
    switches: Switches | None = None
    keep: Limits | None = None

    def excesses(
        self, rows: Float[Array, "steps_and_two members runs columns"]
    ) -> Float[Array, "limits steps members runs"]:
        """How far each step lies past each limit's margin, in that limit's spreads."""
        assert self.keep is not None
        raw = rows * self.scale[None, None, None] + self.mean[None, None, None]
        flat = tuple(x.reshape(-1, rows.shape[-1]) for x in (raw[:-2], raw[1:-1], raw[2:]))
        excesses = [
            (formula_values(limit, flat, spread) + margin) / spread
            for limit, margin, spread in zip(
                self.keep.formulas, self.keep.margins, self.keep.spreads, strict=True
            )
        ]
        return jnp.stack(excesses).reshape(-1, len(rows) - 2, *rows.shape[1:3])

    def rewards(
        self, rows: Float[Array, "steps_and_two members runs columns"]
    ) -> tuple[Array, Array]:
        """Each step's reward, and the probability that the episode has lasted until then."""
        # A rollout ends before its last actions pay off. Charging for them would make it stingy.
        size = len(self.structure.readings) + len(self.structure.exogenous)
        late = jnp.arange(len(rows))[:, None, None, None] >= len(rows) - 1 - self.lag
        unpaid = late & (np.arange(rows.shape[-1]) >= size)[None, None, None]
        rows = jnp.where(unpaid, jax.lax.stop_gradient(rows), rows)
        around = rows[:-2], rows[1:-1], rows[2:]
        shape, flat = around[0].shape[:-1], [part.reshape(-1, rows.shape[-1]) for part in around]
        inputs = reward_inputs(flat, reward_errors(self.structure).astype("f"), jnp)
        if self.formula:
            raw = tuple(part * self.scale[None] + self.mean[None] for part in flat)
            rewards = formula_values(self.formula, raw, self.worst_reward)
        else:
            assert self.reward is not None
            rewards = self.reward(inputs, JAX)
        alive = jnp.ones(shape)
        if self.termination:
            goes_on = jax.nn.log_sigmoid(-self.termination(inputs, JAX)).reshape(shape)
            alive = jnp.exp(jnp.cumsum(goes_on, axis=0) - goes_on)
        return rewards.reshape(shape), alive


class Played(NamedTuple):
    rows: Float[Array, "steps_and_two members runs columns"]
    disagreement: Float[Array, "some_steps members runs"]  # of the members, about those rows
    log_probabilities: Float[Array, "steps members runs"] | None  # of the discrete actions


class Rollouts(eqx.Module):
    """A batch: where each rollout starts, and all that will happen to it."""

    plant: Plant
    plant_windows: Float[Array, "members runs window"]  # at the step before the start
    policy_windows: Float[Array, "members runs policy_window"]
    rows: Float[Array, "steps_and_two members runs columns"]  # logged, from that step on
    noise: Float[Array, "steps members runs readings"]
    # The plant gets `gains` times each row, plus `loads`.
    gains: Float[Array, "members runs columns"]
    loads: Float[Array, "members runs columns"]
    # Neither loaded nor cold, nor past the end of the log, where the set points stand still.
    ordinary: Bool[Array, "steps members runs"]
    switch_noise: Float[Array, "steps members copies action"] | None = None
    burn_in: "Rollouts | None" = None  # the steps that lead up to the start
    warm: Bool[Array, "members runs"] | None = None  # those that take them

    def prepared(self, controller: Callable[[Array], Array], cooling: Any = 1.0) -> "Rollouts":
        """After any burn-in under this controller, and with the copies of each."""
        if self.burn_in is None or self.warm is None:
            return self
        rows = self.burn_in.run(controller, cooling).rows

        def windows(logged: Array) -> Array:
            steps = logged.shape[-1] // rows.shape[-1]
            back = np.maximum(len(rows) - 2 - np.arange(steps), 0)
            return jnp.where(warm, jnp.moveaxis(rows[back], 0, -2).reshape(logged.shape), logged)

        warm, copies = self.warm[..., None], COPIES if self.plant.switches else 1
        first = jnp.where(warm[None], rows[-2:], self.rows[:2])
        # The gains act about the last action.
        loads = self.loads - (self.gains - 1) * (first[0] - self.rows[0])
        by_run = windows(self.plant_windows), windows(self.policy_windows), self.gains, loads
        by_step = jnp.concatenate([first, self.rows[2:]]), self.noise, self.ordinary
        felt, seen, gains, loads = (jnp.repeat(x, copies, axis=1) for x in by_run)
        rows, noise, ordinary = (jnp.repeat(x, copies, axis=2) for x in by_step)
        return Rollouts(
            self.plant, felt, seen, rows, noise, gains, loads, ordinary, self.switch_noise
        )

    def run(self, controller: Callable[[Array], Array], cooling: Any = 1.0) -> "Played":
        """Under a controller of windows. `cooling` scales the noise on discrete actions."""
        plant, structure = self.plant, self.plant.structure
        size = len(structure.readings) + len(structure.exogenous)
        readings, columns = np.array(structure.readings), np.arange(size)
        # Matrices pick and place the readings, which compiles to less than indexing does.
        place = (readings[:, None] == columns).astype("f")
        low, high = plant.limits[:, None, None]
        mean, scale = plant.mean[None, None, :size], plant.scale[None, None, :size]
        given = self.rows[2:, ..., :size] * (1 - place.sum(axis=0))[None, None, None]

        def step(carry: Any, inputs: tuple[Any, ...]) -> tuple[Any, tuple[Array, ...]]:
            observation, seen, felt = carry
            last = seen[..., size : structure.width]
            window = shifted(seen, jnp.concatenate([observation, last], axis=-1), jnp)
            action = controller(window.reshape(-1, window.shape[-1])).reshape(last.shape)
            action, log_probability = self._applied(action, last, inputs[2], cooling)
            row = jnp.concatenate([observation, action], axis=-1)
            felt = shifted(felt, row * self.gains + self.loads, jnp)
            change = plant.dynamics(felt, JAX)
            following = (observation @ place.T + change + inputs[1]) @ place + inputs[0]
            following = jnp.clip(following, low[..., :size], high[..., :size])
            if structure.angles:
                raw = on_circles(following * scale + mean, structure, jnp)
                following = (raw - mean) / scale
            return (following, shifted(seen, row, jnp), felt), (row, felt, change, log_probability)

        first = self.rows[1, ..., :size], self.policy_windows, self.plant_windows
        (observation, *_), (rows, windows, changes, log_probabilities) = jax.lax.scan(
            step, first, (given, self.noise, self.switch_noise)
        )
        final = jnp.concatenate([observation, rows[-1, ..., size:]], axis=-1)
        before = self.policy_windows[..., : structure.width]
        # A second opinion on every fourth step tells enough, at a quarter of the cost.
        others = jax.tree.map(lambda array: jnp.roll(array, 1, axis=0), plant.dynamics)
        gaps = jax.vmap(lambda window: others(window, JAX))(windows[::4]) - changes[::4]
        disagreement = jnp.square(gaps / plant.noise[None, None, None]).mean(axis=-1)
        rows = jnp.concatenate([before[None], rows, final[None]])
        return Played(rows, disagreement, log_probabilities)

    def _applied(self, wanted: Array, last: Array, noise: Any, cooling: Any) -> tuple[Array, Any]:
        """The action within the bounds and the rate limit, and any choices' log-probability."""
        plant = self.plant
        low, high = plant.limits[:, None, None, -wanted.shape[-1] :]
        if plant.max_move is not None:
            low = jnp.maximum(low, last - plant.max_move[None, None])
            high = jnp.minimum(high, last + plant.max_move[None, None])
        action = jnp.clip(wanted, low, high)
        if plant.switches is None:
            return action, None
        reach, discrete = (low - 1e-4, high + 1e-4), np.array(plant.switches.discrete)[None, None]
        taken, log_probability = plant.switches.draw(wanted, reach, noise, cooling)
        return jnp.where(discrete, taken, action), log_probability
