"""What `offbeat inspect` reports."""

from typing import Any

from offbeat.data.dataset import Dataset


def summarize(data: Dataset) -> dict[str, Any]:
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
        "warnings": data.warnings,
    }
