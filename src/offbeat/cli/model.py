"""`offbeat model`."""

from offbeat.cli.data_flags import add_data_flags, read_data
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_grid, print_json, print_table, say
from offbeat.dynamics.settings import MODEL_FILE, FitSettings, ModelSettings
from offbeat.runs.config import RunSettings
from offbeat.runs.folder import REPORT_FILE


def make_parser() -> Parser:
    parser = Parser("model", "Fit a dynamics model of the plant, and test it on held-out logs.")
    parser.add_settings("logs", {"data": RunSettings.fields()["data"]})
    parser.require("data", "DATA")
    parser.add_required("out", "DIR", "The folder for the model and its report.")
    parser.add_switch("--overwrite", "Replace the model in --out.")
    exogenous = {"exogenous": ModelSettings.fields()["exogenous"]}
    parser.add_settings("plant model", exogenous | FitSettings.fields())
    add_data_flags(parser)
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)

    from offbeat.api.model import check_place, data_warnings, fit_and_store
    from offbeat.reports.model import fit_table, model_facts, response_table

    place = check_place(values["out"], values["overwrite"])
    data = read_data(values)
    summary = fit_and_store(data, place, values).summary
    for warning in (notes := data_warnings(data)):
        say("warning", warning)
    if values["json"]:
        warnings = [*summary["warnings"], *notes]
        return print_json({"model": str(place / MODEL_FILE), **summary, "warnings": warnings})
    reliable = "yes" if summary["reliable"] else "no; see the warnings"
    print_table({"reliable": reliable} | model_facts(summary))
    for table in filter(None, (fit_table(summary), response_table(summary))):
        print_grid(table)
    print()
    print_table({"model": place / MODEL_FILE, "report": place / REPORT_FILE})
