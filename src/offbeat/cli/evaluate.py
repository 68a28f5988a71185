"""`offbeat evaluate`."""

from offbeat.base.errors import count
from offbeat.cli.flags import Parser
from offbeat.cli.output import number, numbers, print_json, print_table
from offbeat.evaluation.rollout import RolloutSettings, evaluate
from offbeat.policy.load import load_policy


def run(arguments: list[str]) -> None:
    parser = Parser("evaluate", "Run a policy in a simulator.")
    parser.add_argument("policy", metavar="POLICY", help="A policy file, checkpoint or run folder.")
    parser.add_required("env", "ID", "A Gymnasium id, or MODULE:ID.")
    parser.add_json()
    parser.add_settings("rollouts", RolloutSettings.fields())
    values = parser.read(arguments)

    settings = RolloutSettings.pick(values)
    policy = load_policy(values["policy"])
    result = evaluate(policy, env=values["env"], **settings.to_dict())
    if values["json"]:
        adaptation = {"adaptation": result.adaptation} if result.adaptation else {}
        print_json({k: v for k, v in vars(result).items() if k != "adaptation"} | adaptation)
        return
    played = f"{len(result.returns):,}"
    if result.adaptation:
        played = (
            f"{len(result.adaptation):,} on each of {count(len(result.returns), 'held-out task')}"
        )
    print_table(
        {
            "episodes": f"{played}, from seed {settings.seed}",
            "return by episode": numbers(result.adaptation),
            "last return"
            if result.adaptation
            else "return": f"{number(result.return_mean)} ± {number(result.return_std)}",
            "D4RL score": number(result.normalized_score),
            "logs' return": number(policy.provenance.get("data", {}).get("return_mean")),
        }
    )
