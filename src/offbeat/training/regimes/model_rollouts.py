"""What a policy that learns in a plant model needs: its history, and rollouts to draw."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from offbeat.algorithms.dpc import DPC
from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.formula import RewardFormula, around
from offbeat.dynamics.limits import SafetyLimit
from offbeat.dynamics.model import FittedModel
from offbeat.dynamics.present import fit_present_controller, travel
from offbeat.dynamics.responses import response_time
from offbeat.dynamics.rollouts import Limits, Plant, Switches
from offbeat.dynamics.sampler import RolloutSampler
from offbeat.dynamics.simulation import FARTHEST, TRAINING, ModelSimulator
from offbeat.dynamics.switching import temperature
from offbeat.dynamics.trajectories import Trajectories, sample
from offbeat.spaces.kinds import column_choices
from offbeat.spaces.transforms import Scalers
from offbeat.training.regimes.model_basis import on_device, stacking
from offbeat.training.scalers import resting_at, with_history

SHORTEST_HISTORY = 5
_SHORTEST_HORIZON, _LONGEST_HORIZON, _RESPONSE_TIMES = 40, 150, 3
_READING_MARGIN, _ACTION_MARGIN = 0.03, 0.1  # of the logged range, that cost nothing
_LEAST_MARGIN = 0.02  # of the spread of a limit's excess
_BREACHES = 0.5  # starts before a breach of a limit, for each ordinary one
_MOST_TESTED = 100_000
_MOST_INPUTS = 2000
_RESIDUALS, _REPLAYED = 8192, 12_000


def with_memory(scalers: Scalers, diagnosis: Diagnosis) -> Scalers:
    """Unless it has a history, the policy looks as far back as the model does.

    It must know what is still on its way. After a reset, it starts from the logs' mean action.
    """
    logs, steps = diagnosis.logs, max(diagnosis.structure.lags, SHORTEST_HISTORY)
    scalers = scalers if scalers.history else with_history(scalers, steps)
    assert scalers.history is not None
    if scalers.observation.size > _MOST_INPUTS:
        raise InputError(
            f"with a history of {scalers.history.steps} steps, the policy would have "
            f"{scalers.observation.size:,} inputs, over dpc's limit of {_MOST_INPUTS:,}. Give a "
            "lower --history, or fewer --observations."
        )
    return resting_at(scalers, logs.table[:, logs.actions].mean(axis=0))


def rollout_sampler(
    algorithm: DPC, model: FittedModel, scalers: Scalers, keep: Sequence[SafetyLimit] = ()
) -> RolloutSampler:
    """It holds the training members and segments alone. The others are kept for the verdict."""
    ensemble, logs, segments = model.ensemble, model.diagnosis.logs, model.diagnosis.segments
    assert scalers.history is not None
    structure, actions, scaler = ensemble.structure, logs.actions, ensemble.scaler
    simulator, training = model.simulator(TRAINING), ~segments.held_out_rows(logs)
    starts, counted = segments.to_replay(logs, ~segments.held_out, _REPLAYED)
    scenario = simulator.replay(starts, len(counted))
    present = fit_present_controller(simulator, scenario, training, counted, nonlinear=False)
    # Dither adds to the logs' own travel, and a poor fit could add anything.
    runs = [simulator.as_logged(scenario), *[present.fits[0].replay] * present.faithful]
    travels = np.array([travel(simulator, run).mean(axis=1)[counted].mean(axis=0) for run in runs])
    moved = (travels * [not own for own in column_choices(scalers.action.space)]).mean(axis=1).min()

    limits, region = ensemble.region(FARTHEST), ensemble.region(_READING_MARGIN)
    region[:, actions] = ensemble.region(_ACTION_MARGIN)[:, actions]
    region[:, structure.exogenous] = limits[:, structure.exogenous] = [[-1e9], [1e9]]
    limits[:, actions] = (scalers.action.space.ends - scaler.mean[actions]) / scaler.scale[actions]
    rewards, formula = logs.rewards[logs.known], RewardFormula.of(logs)
    lag = response_time(model.responses)
    horizon = algorithm.horizon or min(
        max(_RESPONSE_TIMES * lag, _SHORTEST_HORIZON), _LONGEST_HORIZON
    )
    plant = on_device(
        Plant,
        ensemble.dynamics.members(TRAINING),
        None if formula else ensemble.reward and ensemble.reward.members(0),
        ensemble.termination and ensemble.termination.members(0),
        ensemble.noise,
        scaler.mean,
        scaler.scale,
        region,
        limits,
        rewards.min(),
        np.abs(rewards - rewards.mean()).mean() or np.abs(rewards).max() or 1.0,
        max(moved, 1e-6),
        *stacking(logs, scalers),
        min(max(lag - 1, 0), horizon // 2),
        structure=structure,
        formula=formula,
    )
    max_move = scalers.rate_limit and np.array(scalers.rate_limit.moves) / scaler.scale[actions]
    plant = dataclasses.replace(
        plant,
        max_move=on_device(lambda moves: moves, max_move),
        switches=_switches(logs, scalers, travels.min(axis=0)),
        keep=_limits(keep, simulator, training, lag),
    )
    width = (structure.lags + 1) * logs.width
    usable = training & logs.with_history(structure.lags)
    residuals = simulator.residuals(
        sample(usable if usable.any() else logs.known, _RESIDUALS, width)
    )
    early = np.flatnonzero(logs.known & ~logs.with_history(structure.lags))
    corrections = np.zeros((len(logs.table), len(structure.readings)))
    for part in chunks(len(early), width):
        corrections[early[part]] = simulator.residuals(early[part]).mean(axis=0)
    return on_device(
        RolloutSampler,
        plant,
        scaler(logs.table),
        logs.first,
        logs.last,
        *_starts(logs, training & logs.known, horizon, keep),
        residuals.mean(axis=0),
        corrections,
        (np.array(scalers.history.rest) - scaler.mean[actions]) / scaler.scale[actions],
        history=scalers.history.steps,
        horizon=horizon,
        runs=-(-algorithm.batch_size // len(TRAINING)),
    )


def _switches(
    logs: Trajectories, scalers: Scalers, travels: Float[np.ndarray, "action"]
) -> Switches | None:
    choices = column_choices(scalers.action.space)
    if not any(choices):
        return None
    table = np.full((len(choices), max(2, *map(len, choices))), np.inf)
    mean, scale = logs.scaler.mean[logs.actions], logs.scaler.scale[logs.actions]
    for action, own in enumerate(choices):
        table[action, : len(own) or 1] = (np.array(own or [0]) - mean[action]) / scale[action]
    temperatures = np.array([temperature(row[np.isfinite(row)]) for row in table])
    discrete = tuple(map(bool, choices))
    return on_device(Switches, table, temperatures, np.maximum(travels, 1e-6), discrete=discrete)


def _limits(
    keep: Sequence[SafetyLimit], simulator: ModelSimulator, rows: Bool[np.ndarray, "rows"], lag: int
) -> Limits | None:
    if not keep:
        return None
    spreads = np.array([limit.spread(simulator.logs) or 1.0 for limit in keep])
    doubts = np.array([limit.doubt(simulator, rows, lag) for limit in keep])
    margins = np.maximum(doubts, _LEAST_MARGIN * spreads)
    return on_device(Limits, margins, spreads, formulas=tuple(keep))


def _before_breaches(
    logs: Trajectories, rows: Int[np.ndarray, "rows"], horizon: int, limit: SafetyLimit, limits: int
) -> Int[np.ndarray, "starts"]:
    """More starts, which lead to the logs' worst breaches. Those are rare, and matter most."""
    rng, count = np.random.default_rng(0), int(_BREACHES * len(rows) / limits)
    rows = rows[:: -(-len(rows) // _MOST_TESTED)]
    excess = np.nan_to_num(limit(around(logs, rows)))
    if not (weights := np.square(np.clip(excess, 0, 10 * limit.spread(logs)))).any():
        return rows[:0]
    breaches = rng.choice(rows, count, p=weights / weights.sum())
    earliest = np.maximum(breaches - rng.integers(horizon, size=count), logs.first[breaches])
    return rows[np.searchsorted(rows, earliest)]


def _starts(
    logs: Trajectories, usable: Bool[np.ndarray, "rows"], horizon: int, keep: Sequence[SafetyLimit]
) -> tuple[Int[np.ndarray, "starts"], Int[np.ndarray, "starts"]]:
    """The rows that rollouts start from, and how many steps of each count as the plant's usual.

    A trajectory's first steps lie in few rollouts, though a start-up may be most of the travel.
    So its first row is there again with each shorter length, and every step counts equally often.
    """
    rows = np.flatnonzero(usable)
    firsts = rows[rows == logs.first[rows]]
    rows = np.concatenate(
        [rows, *(_before_breaches(logs, rows, horizon, one, len(keep)) for one in keep)]
    )
    starts = np.concatenate([rows, np.repeat(firsts, horizon - 1)])
    lengths = np.concatenate(
        [np.full(len(rows), horizon), np.tile(np.arange(1, horizon), len(firsts))]
    )
    return starts, np.minimum(lengths, logs.last[starts] - starts)
