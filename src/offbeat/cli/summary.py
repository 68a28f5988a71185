"""The closing summary of a run."""

from collections.abc import Mapping
from typing import Any

from offbeat.base.formatting import number, numbers
from offbeat.cli.output import print_json, print_paragraph, print_table
from offbeat.evaluation.ope.limits import limit_rows
from offbeat.evaluation.rollout import IN_MODEL
from offbeat.policy.io import POLICY_FILE
from offbeat.policy.reward import REWARD_FILE
from offbeat.runs.checkpoints import BEST
from offbeat.runs.folder import CHECKPOINTS, REPORT_FILE, Run


def print_summary(run: Run, as_json: bool) -> None:
    summary = run.summary
    if as_json:
        print_json(summary)
        return
    updates, rate = summary.get("updates", summary["steps"]), summary["updates_per_second"]
    trained = f"{summary['algorithm']}, {updates:,} updates"
    if summary.get("env_steps"):
        simulator = "plant model" if summary.get("in_model") else "simulator"
        trained += f" and {summary['env_steps']:,} steps in the {simulator}"
        rate = summary["env_steps_per_second"]
    if summary["steps"]:
        trained += f" at {rate:,.0f} a second on {summary['device']}"
    policy_return, best = "not measured; that needs --env and --eval-episodes", None
    forecast = forecast_rows(summary) if "verdict" in summary else {}
    if summary["return_mean"] is not None:
        policy_return = f"{number(summary['return_mean'])} ± {number(summary['return_std'])}"
    if summary["best_step"] not in (None, summary["steps"]):
        best = (
            f"{number(summary['best_return_mean'])} at step {summary['best_step']:,}, "
            f"in {run.path / CHECKPOINTS / BEST}"
        )
    measured = summary["return_mean"] is not None or not forecast
    in_model = summary.get("in_model", False)
    where = " in the model" * in_model
    logged = summary["logged_return_mean"] if measured and not in_model else None
    accuracy = summary.get("skill_accuracy")
    print_table(
        {
            "trained": trained,
            **forecast,
            "logs' return": number(logged),
            f"policy's return{where}": policy_return if measured else None,
            f"by episode{where}": numbers(summary.get("adaptation")),
            "skills told apart": None if accuracy is None else f"{accuracy:.0%} of the time",
            "D4RL score": number(summary["normalized_score"]),
            f"best evaluation{where}": best,
            "policy": run.path / POLICY_FILE,
            "reward": reward if (reward := run.path / REWARD_FILE).exists() else None,
            "report": page if (page := run.path / REPORT_FILE).exists() else None,
        }
    )
    if forecast:
        print_paragraph(summary["reason"])
    elif in_model and summary["return_mean"] is not None:
        print_paragraph(IN_MODEL)


def forecast_rows(estimate: Mapping[str, Any]) -> dict[str, object]:
    """The verdict of an estimate or of a dpc run, and the plant model's figures if it has any."""
    rows: dict[str, object] = {"verdict": estimate["verdict"]}
    if estimate["reward_per_step"] is None:
        return rows
    reward = number(estimate["reward_per_step"])
    present, travel = number(estimate["present_reward_per_step"]), estimate["travel"]
    return rows | {
        "reward a step": f"{reward} (the present controller: {present})",
        "travel": None if travel is None else f"{travel:.2f} times the present controller's",
        **limit_rows(estimate.get("limits")),
    }
