"""`offbeat evaluate`."""

import os

from offbeat.api.evaluate import measure
from offbeat.base.errors import count
from offbeat.base.formatting import number, numbers, span
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_paragraph, print_table
from offbeat.cli.summary import forecast_rows
from offbeat.data.options import DataOptions
from offbeat.evaluation.ope.results import Estimate, EstimateSettings
from offbeat.evaluation.rollout import IN_MODEL, Evaluation, RolloutSettings
from offbeat.policy.load import load_policy
from offbeat.policy.policy import Policy
from offbeat.runs.config import RunSettings

_ONLY_IF_SET = "adaptation", "in_model", "limits"


def make_parser() -> Parser:
    parser = Parser("evaluate", "Run a policy in a simulator, or evaluate it off-policy on logs.")
    parser.add_argument("policy", metavar="POLICY", help="A policy file, checkpoint or run folder.")
    parser.add_argument(
        "--env",
        metavar="ID",
        help="The simulator: a Gymnasium id, MODULE:ID, or a plant model's folder.",
    )
    parser.add_json()
    parser.add_settings("rollouts, with --env", RolloutSettings.fields())
    logs = {"data": RunSettings.fields()["data"]}
    parser.add_settings("off-policy evaluation, with --data", logs | EstimateSettings.fields())
    # A policy brings its own history.
    options = {name: field for name, field in DataOptions.fields().items() if name != "history"}
    parser.add_settings("reading the logs; by default as the policy's run read them", options)
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    # For a video, pygame would look for a screen and a sound card, and complain of finding none.
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER") if values.get("video") else ():
        os.environ.setdefault(driver, "dummy")

    result = measure(values["policy"], values.get("env"), values.get("data"), values)
    if values["json"]:
        print_json({k: v for k, v in vars(result).items() if k not in _ONLY_IF_SET or v})
    elif isinstance(result, Estimate):
        _print_estimate(result)
    else:
        _print_rollouts(result, load_policy(values["policy"]), RolloutSettings.pick(values))


def _print_rollouts(result: Evaluation, policy: Policy, settings: RolloutSettings) -> None:
    played, label = f"{len(result.returns):,}", "return"
    if result.adaptation:
        tasks = count(len(result.returns), "held-out task")
        played, label = f"{len(result.adaptation):,} on each of {tasks}", "last return"
    label += " in the model" * result.in_model
    logged = None if result.in_model else policy.provenance.get("data", {}).get("return_mean")
    print_table(
        {
            "episodes": f"{played}, from seed {settings.seed}",
            "return by episode": numbers(result.adaptation),
            label: f"{number(result.return_mean)} ± {number(result.return_std)}",
            "D4RL score": number(result.normalized_score),
            "logs' return": number(logged),
            "video": settings.video,
        }
    )
    if result.in_model:
        print_paragraph(IN_MODEL)


def _print_estimate(result: Estimate) -> None:
    value, gain = "none", None
    if result.value is not None:
        value, gain = str(number(result.value)), number(result.value - result.logged_value)
    if result.interval and result.gain_interval:
        value += f" (95%: {span(result.interval)})"
        gain = f"{gain} (95%: {span(result.gain_interval)})"
    stress = {True: "it runs away; see the warnings", False: "no runaway", None: None}
    rows = forecast_rows(vars(result)) | {"lasting disturbances": stress[result.runs_away]}
    if result.method == "fqe":
        starts = f"from the first states of {count(result.episodes, 'episode')}"
        doubt = "" if result.trusted else "; not to be trusted, see the warnings"
        rows |= {
            "FQE": f"{starts}, with discount {result.discount:g}{doubt}",
            "policy's value": value,
            "logs' value": number(result.logged_value),
            "gain": gain,
            "support": f"lacking in {result.unsupported:.0%} of states; {result.action_gap:.1%} "
            f"from the nearest logged action (the logs' own: {result.logged_action_gap:.1%})",
        }
    print_table(rows)
    print_paragraph(result.reason)
    if result.interval:
        print_paragraph(result.caveat)
