"""What a run came to, in plain words."""

import math
from collections.abc import Mapping
from typing import Any

from offbeat.base.errors import count
from offbeat.base.formatting import number, quoted
from offbeat.reports.page import Verdict
from offbeat.runs.folder import Run


def verdict(run: Run, summary: Mapping[str, Any] | None) -> Verdict:
    config, place = run.config, quoted(run.path)
    if summary is None:
        step = run.metrics[-1]["step"] if run.metrics else 0
        details = f"Its metrics reach step {step:,}. If it was stopped: offbeat resume {place}"
        return Verdict("This run has not finished.", details, "bad")
    mean, logged = summary["return_mean"], summary["logged_return_mean"]
    if mean is None:
        mend = "--data DATA" if config.get("data") else "--env ID"
        return Verdict(
            "The policy is trained, but has not been measured.",
            f"Losses cannot show how good it is. To find out: offbeat evaluate {place} {mend}",
        )
    if (accuracy := summary.get("skill_accuracy")) is not None:
        details = (
            f"One state tells which of the {config['num_skills']} it is {accuracy:.0%} of the time."
        )
        if accuracy >= 0.8:
            return Verdict("The skills are distinct.", details, "good")
        return Verdict("The skills overlap.", f"{details} Try more steps or fewer skills.", "bad")
    if len(adaptation := summary.get("adaptation") or []) > 1:
        details = (
            f"On held-out tasks, its return goes from {number(adaptation[0])} in the first episode "
            f"to {number(mean)} in episode {len(adaptation)}."
        )
        if mean - adaptation[0] > _noise(summary, config["num_test_tasks"]):
            return Verdict("The policy adapts to new tasks.", details, "good")
        return Verdict("The policy does not clearly adapt to new tasks.", details, "bad")

    episodes = config["eval_episodes"]
    details = (
        f"Its mean return is {number(mean)} over {count(episodes, 'episode')} in the simulator"
    )
    if logged is None:
        return Verdict(
            f"The policy scores {number(mean)}.", f"{details}.{_peak(summary, episodes)}"
        )
    logs = "demonstrations" if summary["algorithm"] == "airl" else "logs"
    details += f", and that of the {logs} {number(logged)}.{_peak(summary, episodes)}"
    if abs(mean - logged) <= _noise(summary, episodes):
        return Verdict(f"The policy cannot be told apart from the {logs}.", details)
    if mean > logged:
        return Verdict(f"The policy beats the {logs}.", details, "good")
    return Verdict(f"The policy does worse than the {logs}.", details, "bad")


def _noise(summary: Mapping[str, Any], episodes: int) -> float:
    """About the reach of a 95% interval for the mean return, with Student's allowance for few."""
    if episodes < 2:
        return math.inf
    return (2 + 3 / (episodes - 1)) * summary["return_std"] / math.sqrt(episodes - 1)


def _peak(summary: Mapping[str, Any], episodes: int) -> str:
    best = summary["best_return_mean"]
    if best is None or best - summary["return_mean"] <= _noise(summary, episodes):
        return ""
    return (
        f" It did better at step {summary['best_step']:,}, with {number(best)}: that policy is "
        "checkpoints/best.safetensors."
    )
