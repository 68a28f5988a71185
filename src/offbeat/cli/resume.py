"""`offbeat resume`."""

from offbeat.cli.flags import Parser
from offbeat.cli.output import say
from offbeat.cli.summary import print_summary
from offbeat.runs.folder import Run


def run(arguments: list[str]) -> None:
    parser = Parser("resume", "Finish an interrupted run as if it had never stopped.")
    parser.add_argument("run", metavar="RUN", help="The run folder.")
    parser.add_json()
    values = parser.read(arguments)

    run = Run(values["run"])
    if run.finished:
        say("note", f"{run.path} is already finished.")
    else:
        from offbeat.training.api import resume

        resume(run)
    print_summary(run, values["json"])
