"""What `offbeat inspect` reports."""

from typing import Any

import numpy as np

from offbeat.base.chunks import mean_and_std
from offbeat.data.checks import find_warnings
from offbeat.data.episodes import Episodes
from offbeat.data.exploration import unexplained_variance
from offbeat.spaces.kinds import Box, column_choices, column_names

COVERAGE_BINS = 20
# An action this close to a bound, as a share of the range, is on it.
_ON_BOUND = 0.005


def summarize(data: Episodes) -> dict[str, Any]:
    """Plain values, fit for JSON. Dict and tuple observations have their flat shape."""
    returns = None if data.rewards is None else data.episode_returns
    return {
        "format": data.origin.format,
        "episodes": data.num_episodes,
        "steps": data.num_steps,
        "transitions": data.num_transitions,
        "terminations": int(data.episode_terminated.sum()),
        "return_mean": None if returns is None else float(returns.mean()),
        "observation_shape": list(data.observation_space.shape),
        "action_shape": list(data.action_space.shape),
        "warnings": find_warnings(data),
        "return_quartiles": None if returns is None else _quartiles(returns),
        "length_quartiles": _quartiles(data.episode_lengths),
        **({"period": data.period} if data.period else {}),
        "columns": _columns(data),
    }


def _quartiles(values: np.ndarray) -> list[float]:
    return np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist()


def _columns(data: Episodes) -> list[dict[str, Any]]:
    origin, rewards = data.origin, data.rewards
    tables = {
        "observation": (data.observations, data.observation_space, origin.observation_names),
        "action": (data.actions, data.action_space, origin.action_names),
    }
    if rewards is not None:
        tables["reward"] = rewards[:, None], Box(()), None
    columns, unexplained = [], unexplained_variance(data)
    for role, (table, space, names) in tables.items():
        names = names or tuple(column_names(space, role))
        with np.errstate(over="ignore"):
            statistics = table.min(axis=0), table.max(axis=0), *mean_and_std(table)
        for index, choices in enumerate(column_choices(space)):
            column: dict[str, Any] = {"name": names[index], "role": role}
            for key, values in zip(("min", "max", "mean", "std"), statistics, strict=True):
                column[key] = float(values[index]) if np.isfinite(values[index]) else None
            if choices:
                codes = np.searchsorted(choices, table[:, index])
                counts = np.bincount(codes, minlength=len(choices))
                shown = origin.labels.get(column["name"]) or [f"{choice:g}" for choice in choices]
                column["shares"] = dict(zip(shown, (counts / len(table)).tolist(), strict=True))
            if role == "action":
                column |= _coverage(table[:, index], space, index, column.get("shares"))
                column["unexplained"] = None if unexplained is None else float(unexplained[index])
            columns.append(column)
    return columns


def _coverage(values: np.ndarray, space: Any, index: int, shares: Any) -> dict[str, float]:
    """The share of an action's choices or range that the logs try, and of steps on each bound."""
    if shares:
        return {"coverage": float(np.mean([share > 0 for share in shares.values()]))}
    low, high = space.low[index], space.high[index]
    unit = np.clip((values - low) / (high - low or 1), 0, 1)
    counts = np.histogram(unit, COVERAGE_BINS, (0, 1))[0]
    return {
        "coverage": float(np.mean(counts > 0)),
        "at_low": float(np.mean(unit <= _ON_BOUND)),
        "at_high": float(np.mean(unit >= 1 - _ON_BOUND)),
    }
