"""`offbeat export`."""

import argparse

from offbeat.base.errors import listing
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table
from offbeat.evaluation.rollout import RolloutSettings
from offbeat.exporters.api import export
from offbeat.policy.reward import load_reward


def make_parser() -> Parser:
    parser = Parser("export", "Write a policy as ONNX, C or an FMU, checked against NumPy.")
    parser.add_argument(
        "policy", metavar="POLICY", help="A run folder, a checkpoint, or a policy or reward file."
    )
    parser.add_argument("file", metavar="FILE", help="NAME.onnx, NAME.c or NAME.fmu.")
    parser.add_switch("--learned-reward", "Export the run's learned reward, not its policy.")
    parser.add_argument(
        "--skill", metavar="N", help="The DIAYN skill to build in. By default it is an input."
    )
    parser.add_argument(
        "--familiar",
        action=argparse.BooleanOptionalAction,
        help="Detect out-of-distribution observations. By default only C and FMUs do.",
    )
    parser.add_switch("--double", "Make ONNX take observations as float64, not float32.")
    parser.add_switch("--guard", "Give ONNX the input last_action and the output readable.")
    parser.add_json()
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    files = export(
        load_reward(values["policy"]) if values["learned_reward"] else values["policy"],
        values["file"],
        skill=RolloutSettings.pick(values).skill,
        familiar=values.get("familiar"),
        double=values["double"],
        guard=values["guard"],
    )
    if values["json"]:
        return print_json(vars(files[0]) | {"observe": vars(files[1]) if files[1:] else None})
    for number, file in enumerate(files):
        print(end="\n" * number)
        inputs, outputs = (
            ", ".join(f"{name} {kind}" for name, kind in ports.items())
            for ports in (file.inputs, file.outputs)
        )
        runtime = "ONNX Runtime" if file.path.lower().endswith(".onnx") else "the compiled C"
        error = file.largest_error
        checked = "no" if error is None else f"{runtime} is within {error:.1g} of the range"
        print_table(
            {
                "file": file.path,
                "inputs": inputs,
                "observation": listing(file.observation_names, 30),
                "outputs": outputs,
                "checked": checked,
            }
        )
