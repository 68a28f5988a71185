"""Stressing a closed loop with lasting disturbances that the logs may never have shown."""

import numpy as np
from jaxtyping import Float, Int

from offbeat.base.formatting import number
from offbeat.dynamics.simulation import Controller, ModelSimulator, Scenario, Simulation

# Loads on each action, in its standard deviations, and biases on each reading, in its noise.
LOADS, BIASES = (-2, -1, 1, 2), (-0.3, -0.1, 0.1, 0.3)
_STEPS, _STARTS, _MOST_COLUMNS = 400, 2, 8
# A runaway takes a reading this share of its logged range beyond it, and more than twice as far
# as the present controller lets it go.
RUNAWAY = 0.25


def beyond(
    simulator: ModelSimulator, run: Simulation
) -> Float[np.ndarray, "steps members runs columns"]:
    """How far each column lies outside its logged range, as a share of that range."""
    low, high = simulator.ensemble.ends
    # Any real move of a column that never moved is far.
    ranges = np.where(high > low, high - low, 1e-3 * np.maximum(np.abs(low), 1e-3))
    return np.abs(run.rows - np.clip(run.rows, low, high)) / ranges


def find_runaway(
    simulator: ModelSimulator,
    policy: Controller,
    present: Controller,
    starts: Int[np.ndarray, "runs"],
) -> str | None:
    """Words for the worst disturbance that only the policy runs away under, in most members."""
    logs, ensemble = simulator.logs, simulator.ensemble
    readings, scale = list(ensemble.structure.readings), ensemble.scaler.scale
    cases = [
        (c, size * scale[c])
        for c in logs.actions[:_MOST_COLUMNS]
        for size in LOADS
        if logs.varies[c]
    ]
    for column, noise in list(zip(readings, ensemble.noise, strict=True))[:_MOST_COLUMNS]:
        cases += [(column, size * noise * scale[column]) for size in BIASES]
    starts = starts[np.argsort(starts - logs.last[starts], kind="stable")[:_STARTS]]
    offsets = np.repeat([size * (np.arange(logs.width) == c) for c, size in cases], len(starts), 0)
    logged = Scenario.logged(logs, np.tile(starts, len(cases)), _STEPS)
    biases = np.broadcast_to(
        (offsets / scale)[:, readings], (_STEPS, 1, len(offsets), len(readings))
    )
    scenario = Scenario(logged.starts, logged.rows, biases, offsets[:, logs.actions])

    def excursions(controller: Controller) -> Float[np.ndarray, "runs readings"]:
        run = simulator.run(controller, scenario)
        alive = simulator.survival(run)[..., None] > 0.5
        return np.median((beyond(simulator, run)[..., readings] * alive).max(axis=0), axis=0)

    ours, theirs = excursions(policy), excursions(present)
    excess = ours - np.maximum(RUNAWAY, 2 * theirs.max(axis=1, keepdims=True))
    if excess.max() <= 0:
        return None
    run, reading = np.unravel_index(excess.argmax(), excess.shape)
    column, size = cases[run // len(starts)]
    cause = "offset of {} on {}" if column in logs.actions else "drift of {} a step in {}"
    return (
        f"Under a lasting {cause.format(number(size), logs.names[column])}, the policy lets "
        f"{logs.names[readings[reading]]} run away, by {ours[run, reading]:.0%} of its logged "
        f"range beyond it. The present controller keeps it to {theirs[run, reading]:.0%}."
    )
