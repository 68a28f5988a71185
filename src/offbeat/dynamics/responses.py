"""Step responses: the plant's to each action, and a closed loop's to each set point."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from offbeat.base.shapes import Float, Int
from offbeat.dynamics.simulation import Act, Controller, ModelSimulator, Scenario
from offbeat.dynamics.trajectories import Trajectories, sample

_STEPS, _STARTS = 200, 8
_BEGUN, _TIME_CONSTANT = 0.05, 1 - np.exp(-1)  # shares of the whole response
SETTLING_BAND = 0.05


@dataclass(frozen=True)
class Response:
    """A reading's answer to a step in an action, as a first-order lag with dead time."""

    action: str
    reading: str
    gain: float  # in the reading's units for one of the action's
    gain_spread: float  # its standard deviation over the members
    dead_time: int  # in steps
    time_constant: int
    settles: bool  # if not, the gain is that of the last step simulated
    strength: float  # the gain in standard deviations of both
    curve: list[float]


@dataclass(frozen=True)
class SetPointResponse:
    set_point: str
    reading: str
    start: float
    size: float
    curve: list[float]  # the reading, from the step on
    overshoot: float  # as a share of the step
    settling_time: int | None  # in steps, until it stays within the band around the set point


def typical_rows(logs: Trajectories, lags: int, count: int) -> Int[np.ndarray, "count"]:
    """Logged rows near the usual operating point, where little has moved for a while."""
    rows = sample(logs.with_history(lags), 5000, (lags + 1) * logs.width)
    rows = rows if len(rows) else np.flatnonzero(logs.known)
    distance = np.square(logs.windows(rows, lags)).mean(axis=1)
    return rows[np.argsort(distance, kind="stable")[:count]]


def plant_responses(simulator: ModelSimulator) -> list[Response]:
    """From half a standard deviation of each action, up and down, in open loop."""
    logs, structure = simulator.logs, simulator.ensemble.structure
    starts = typical_rows(logs, structure.lags, _STARTS)
    scenario, responses = Scenario.held(logs, np.tile(starts, 2), _STEPS), []
    for action in logs.actions[logs.varies[logs.actions]][:16]:
        step = np.repeat([0.5, -0.5], len(starts))[:, None] * (logs.actions == action)
        stepped = dataclasses.replace(scenario, load=step * logs.scaler.scale[logs.actions])
        up, down = np.split(simulator.run(_holding(logs), stepped).table[1:], 2, axis=2)
        curves = (up - down).mean(axis=2) / logs.scaler.scale[action]
        for reading in structure.readings[:32]:
            curve = curves[..., reading].mean(axis=1)
            gain, size = float(curve[-1]), np.abs(curve)
            dead_time = max(int((size > _BEGUN * size.max()).argmax()) - 1, 0)
            reached = int((curve * np.sign(gain) >= _TIME_CONSTANT * abs(gain)).argmax())
            responses.append(
                Response(
                    logs.names[action],
                    logs.names[reading],
                    gain,
                    float(curves[-1, :, reading].std()),
                    dead_time,
                    max(reached - dead_time, 0),
                    bool(np.ptp(curve[-_STEPS // 4 :]) <= 0.1 * size.max()),
                    float(size.max() * logs.scaler.scale[action] / logs.scaler.scale[reading]),
                    curve.tolist(),
                )
            )
    return responses


def set_point_responses(
    simulator: ModelSimulator, controller: Controller, steps: int
) -> list[SetPointResponse]:
    """Each set point rises by its reading's standard deviation, once the loop has come to rest."""
    logs, structure, responses = simulator.logs, simulator.ensemble.structure, []
    start = typical_rows(logs, max(structure.lags, 10), 1)
    for set_point, reading in structure.set_points[:8]:
        scenario, size = Scenario.held(logs, start, 2 * steps), float(logs.scaler.scale[reading])
        before = logs.scaler.mean[reading] - size / 2
        scenario.rows[..., set_point] = before + size * (np.arange(2 * steps + 1) >= steps)[:, None]
        curve = simulator.run(controller, scenario).table[steps + 1 :, :, 0, reading].mean(axis=1)
        errors = (curve - before) / size - 1
        outside = np.flatnonzero(np.abs(errors) > SETTLING_BAND).max(initial=-1) + 1
        responses.append(
            SetPointResponse(
                logs.names[set_point],
                logs.names[reading],
                float(before),
                size,
                curve.tolist(),
                float(max(errors.max(), 0)),
                int(outside) if outside < len(curve) else None,
            )
        )
    return responses


def response_time(responses: list[Response]) -> int:
    """The steps until the slowest action has had most of its effect where that is quickest."""
    times = []
    for action in {one.action for one in responses}:
        own = [one for one in responses if one.action == action]
        strong = [one for one in own if one.strength >= 0.3 * max(r.strength for r in own)]
        times.append(min(one.dead_time + one.time_constant * one.settles for one in strong))
    return max(times, default=0)


def _holding(logs: Trajectories) -> Controller:
    def start(starts: Int[np.ndarray, "runs"]) -> Act:
        actions: Float[np.ndarray, "runs action"] = logs.table[starts, logs.observation_size :]
        return lambda _: actions

    return start
