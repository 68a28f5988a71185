"""`offbeat export`."""

from offbeat.base.errors import listing
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table
from offbeat.evaluation.rollout import RolloutSettings
from offbeat.exporters.api import export
from offbeat.policy.reward import load_reward


def make_parser() -> Parser:
    parser = Parser("export", "Write a policy or a learned reward as ONNX, checked against NumPy.")
    parser.add_argument(
        "policy", metavar="POLICY", help="A run folder, a checkpoint, or a policy or reward file."
    )
    parser.add_argument("file", metavar="FILE.onnx", help="The file to write.")
    parser.add_switch("--learned-reward", "Export the run's learned reward, not its policy.")
    parser.add_argument(
        "--skill", metavar="N", help="The DIAYN skill to build in. By default it is an input."
    )
    parser.add_switch("--familiar", "Add an output that detects out-of-distribution observations.")
    parser.add_switch("--double", "Take observations as float64, not float32.")
    parser.add_json()
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    files = export(
        load_reward(values["policy"]) if values["learned_reward"] else values["policy"],
        values["file"],
        skill=RolloutSettings.pick(values).skill,
        familiar=values["familiar"],
        double=values["double"],
    )
    if values["json"]:
        return print_json(vars(files[0]) | {"observe": vars(files[1]) if files[1:] else None})
    for number, file in enumerate(files):
        print(end="\n" * number)
        inputs, outputs = (
            ", ".join(f"{name} {kind}" for name, kind in ports.items())
            for ports in (file.inputs, file.outputs)
        )
        print_table(
            {
                "file": file.path,
                "inputs": inputs,
                "observation": listing(file.observation_names, 30),
                "outputs": outputs,
                "checked": f"ONNX Runtime is within {file.largest_error:.1g} of the range",
            }
        )
