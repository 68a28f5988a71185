"""Forecasting a policy's violations, on the held-out segments and where a limit is nearest."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from offbeat.base.shapes import Bool, Float, Int
from offbeat.dynamics.limits import SafetyLimit
from offbeat.dynamics.segments import Segments
from offbeat.dynamics.simulation import Controller, ModelSimulator, Scenario, Simulation
from offbeat.evaluation.ope.limits import RARE, Violations, limit_entry

_NEAREST = 6  # segments, for each limit


class Replay(NamedTuple):
    """The policy, the present controller and the logs, on the same segments."""

    starts: Int[np.ndarray, "runs"]
    counted: Bool[np.ndarray, "steps runs"]
    runs: Sequence[Simulation]
    alive: Sequence[Float[np.ndarray, "steps members runs"]]


def logged_alive(simulator: ModelSimulator, scenario: Scenario) -> Bool[np.ndarray, "steps 1 runs"]:
    lengths = simulator.logs.last[scenario.starts] - scenario.starts
    return np.arange(len(scenario.rows) - 1)[:, None, None] < lengths


def forecast_limits(
    limits: Sequence[SafetyLimit],
    held_out: Replay,
    simulator: ModelSimulator,
    segments: Segments,
    policy: Controller,
    present: Controller | None,
) -> tuple[list[dict[str, Any]], list[str], list[str]]:
    """The entries, and words for the limits that it breaks more, or else often.

    Breaches are rare, so the held-out segments alone may never come near a limit. The others are
    no fair test of a policy that learned from them, so it must pass both with and without them.
    """
    if not limits:
        return [], [], []
    nearest = np.any([_nearest(limit, simulator, segments) for limit in limits], axis=0)
    near = _replay(simulator, segments, nearest, policy, present)
    ordinary = ~np.isin(held_out.starts, near.starts)
    # The other held-out segments stand for all the other segments.
    weights = ordinary * segments.lengths[~nearest].sum()
    weights = weights / max(held_out.counted[:, ordinary].sum(), 1)
    entries, worse, broken = [], [], []
    for limit in limits:
        views = [
            _violations(limit, [near, held_out], [np.ones(len(near.starts)), weights]),
            _violations(limit, [held_out], [np.ones(len(weights))]),
        ]
        own, usual, logged = max(
            views, key=lambda one: (one[0].exceed(one[1]), one[0].exceed(one[2]), one[0].share)
        )
        entries.append(limit_entry(limit.text, own, usual))
        said = f"The policy breaks the limit {limit.text!r:.100} {own}"
        if own.exceed(usual):
            worse.append(f"{said}, which is more than the present controller: {usual}.")
        elif own.exceed(logged):
            worse.append(f"{said}, which is more than the logs do: {logged}.")
        elif own.share > RARE:
            broken.append(f"{said}. The present controller does so {usual}.")
    return entries, worse, broken


def _nearest(
    limit: SafetyLimit, simulator: ModelSimulator, segments: Segments
) -> Bool[np.ndarray, "segments"]:
    """Those in which the logs break the limit furthest, or else come nearest to it."""
    largest = np.maximum.reduceat(limit.in_rows(simulator.logs), segments.starts)
    return np.isin(np.arange(len(segments)), np.argsort(-largest, kind="stable")[:_NEAREST])


def _replay(
    simulator: ModelSimulator,
    segments: Segments,
    chosen: Bool[np.ndarray, "segments"],
    policy: Controller,
    present: Controller | None,
) -> Replay:
    """Without a `present` controller, the logs stand in for it."""
    starts, counted = segments.to_replay(simulator.logs, chosen, sys.maxsize)
    scenario = simulator.replay(starts, len(counted))
    logged = simulator.as_logged(scenario)
    logged_run = logged, logged_alive(simulator, scenario) * np.ones(logged.disagreement.shape)

    def run(controller: Controller | None) -> tuple[Simulation, np.ndarray]:
        if controller is None:
            return logged_run
        found = simulator.run(controller, scenario)
        return found, simulator.survival(found)

    runs = [run(policy), run(present), logged_run]
    return Replay(starts, counted, [one for one, _ in runs], [alive for _, alive in runs])


def _violations(
    limit: SafetyLimit, replays: Sequence[Replay], weights: Sequence[Float[np.ndarray, "runs"]]
) -> list[Violations]:
    def joined(parts: Sequence[np.ndarray]) -> Float[np.ndarray, "members steps"]:
        """The steps that count, of all the replays."""
        pairs = zip(parts, replays, strict=True)
        return np.hstack([part.transpose(1, 0, 2)[:, one.counted] for part, one in pairs])

    pairs = zip(replays, weights, strict=True)
    each = np.concatenate([(own * one.counted)[one.counted] for one, own in pairs])
    return [
        Violations.of(
            joined([limit.in_run(one.runs[who]) for one in replays]),
            joined([one.alive[who] for one in replays]),
            each,
        )
        for who in range(3)
    ]
