"""The page of a dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base.errors import count
from offbeat.base.formatting import number
from offbeat.data.checks import FixedRuleWarning, find_warnings
from offbeat.data.episodes import Episodes
from offbeat.reports.charts import Chart, Series, histogram
from offbeat.reports.page import Conclusion, Page, Section

_MAX_COLUMNS, _MAX_ROWS, _FIRST_STEPS = 24, 200_000, 300


def dataset_page(name: str, data: Episodes, summary: Mapping[str, Any]) -> Page:
    tables = {"observation": data.observations, "action": data.actions}
    if data.rewards is not None:
        tables["reward"] = data.rewards[:, None]
    spreads: dict[str, list[Chart]] = {role: [] for role in ("observation", "action", "reward")}
    traces, shown = [], min(_FIRST_STEPS, data.num_steps)
    rows = np.random.default_rng(0).permutation(data.num_steps)[:_MAX_ROWS]
    for role, table in tables.items():
        columns = [column for column in summary["columns"] if column["role"] == role]
        for index, column in enumerate(columns[:_MAX_COLUMNS]):
            spreads[role].append(_distribution(column, table[rows, index]))
            labels = dict(enumerate(data.labels.get(column["name"], ())))
            series = Series(np.arange(shown), table[:shown, index], colour=list(tables).index(role))
            traces.append(Chart(column["name"], [series], "step", y_names=labels))  # type: ignore[arg-type]
    episodes = [histogram("Length", data.episode_lengths, "episodes", "steps")]
    if data.rewards is not None:
        returns = data.episode_returns
        series = Series(range(len(returns)), returns)
        in_order = Chart("Return, in the order logged", [series], "episode")
        episodes[:0] = histogram("Return", returns, "episodes"), in_order
    hidden = data.observations.shape[1] > _MAX_COLUMNS
    return Page(
        name,
        _conclusion(data, summary),
        [
            Section("Episodes", charts=episodes),
            Section("Actions and rewards", charts=spreads["action"] + spreads["reward"]),
            Section("Observations", f"The first {_MAX_COLUMNS}." * hidden, spreads["observation"]),
            Section(f"The first {count(shown, 'step')}", charts=traces),
        ],
        {
            "episodes": f"{data.num_episodes:,}",
            "steps": f"{data.num_steps:,}",
            "transitions": f"{summary['transitions']:,}",
            "terminations": f"{summary['terminations']:,}",
            "mean return": number(summary["return_mean"]),
            "format": summary["format"],
        },
        summary["warnings"],
    )


def _conclusion(data: Episodes, summary: Mapping[str, Any]) -> Conclusion:
    details = f"Observations: {data.observation_space}. Actions: {data.action_space}."
    if data.rewards is None or not data.num_transitions:
        lacking = "rewards" if data.rewards is None else "transitions"
        return Conclusion(f"These logs have no {lacking}, so they can only be imitated.", details)
    ruled = any(isinstance(warning, FixedRuleWarning) for warning in find_warnings(data))
    from_controller = ruled or summary["controller_has_memory"]
    if from_controller and summary["enough_excitation"] and summary["exogenous"]:
        return Conclusion("These are a controller's logs, and dpc can learn from them.", details)
    if ruled or summary["excitation_advice"] in summary["warnings"]:
        headline = "The actions follow a fixed rule, so there is little to learn."
        return Conclusion(headline, details, "bad")
    if summary["warnings"]:
        return Conclusion("These logs can be learned from, if the notes below hold.", details)
    return Conclusion("These logs can be learned from.", details, "good")


def _distribution(column: Mapping[str, Any], values: np.ndarray) -> Chart:
    if "shares" not in column:
        return histogram(column["name"], values, "steps")
    shares = column["shares"]
    bars = Series(np.arange(len(shares) + 1) - 0.5, list(shares.values()), kind="bars")
    names = {float(index): name for index, name in enumerate(shares)}
    return Chart(column["name"], [bars], y_label="share of steps", x_names=names)
