"""`offbeat report`."""

from offbeat.cli.flags import Parser
from offbeat.cli.output import print_json, print_table
from offbeat.reports.api import report


def make_parser() -> Parser:
    parser = Parser("report", "Write an HTML page about one run, or one that compares several.")
    parser.add_argument("runs", metavar="RUN", nargs="+", help="Run folders, or folders of runs.")
    usual = "By default it is report.html, in RUN if there is one, or else in the current folder."
    parser.add_argument("--out", metavar="FILE.html", help=f"The page to write. {usual}")
    parser.add_json()
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    path = report(*values["runs"], out=values.get("out"))
    (print_json if values["json"] else print_table)({"report": str(path)})
