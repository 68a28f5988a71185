"""`offbeat inspect`."""

from typing import Any

from offbeat.base.errors import listing
from offbeat.base.files import output_file
from offbeat.base.formatting import number, printable, quoted
from offbeat.base.settings import flag
from offbeat.cli.data_flags import DATA_HELP, add_data_flags, read_data
from offbeat.cli.flags import Parser
from offbeat.cli.output import print_grid, print_json, print_paragraph, print_table, say
from offbeat.data.episodes import Episodes
from offbeat.data.load import name_of
from offbeat.data.options import DataOptions, UnknownRolesError
from offbeat.data.summary import summarize
from offbeat.dynamics.advice import advise

_COUNTS = "episodes", "steps", "transitions", "terminations", "return_mean"
_MOST_SHOWN, _ROLES = 60, ("observations", "actions")
_EXCITATION = {True: "enough to identify the plant", False: "too little to identify the plant"}


def make_parser() -> Parser:
    parser = Parser("inspect", "Summarise a dataset, and warn about what looks wrong in it.")
    parser.add_argument("data", metavar="DATA", nargs="+", help=DATA_HELP)
    parser.add_argument("--report", metavar="FILE.html", help="Also write plots to this page.")
    add_data_flags(parser)
    return parser


def run(arguments: list[str]) -> None:
    values = make_parser().read(arguments)
    report = values.get("report")
    page = None if report is None else output_file(report, "--report", ".html", ".htm")
    try:
        data = read_data(values)
    except UnknownRolesError:
        if page:
            raise
        return _suggest_roles(values)
    summary, advice = summarize(data), advise(data)
    summary |= advice | {"warnings": [*summary["warnings"], *advice["warnings"]]}
    if page:
        from offbeat.reports.dataset import dataset_page

        dataset_page(name_of(values["data"]), data, summary).write(page)
    if values["json"]:
        print_json(summary)
    else:
        _print(data, summary)
    for warning in summary["warnings"]:
        say("warning", warning)


def _print(data: Episodes, summary: dict[str, Any]) -> None:
    lengths, returns = data.episode_lengths, None
    if quartiles := summary["return_quartiles"]:
        low, first, _, third, high = map(number, quartiles)
        returns = f"mean {number(summary['return_mean'])}"
        if len(lengths) > 1:
            returns += f", from {low} to {high}; the middle half {first} to {third}"
    episodes = f"{len(lengths):,}, of {lengths.min():,} to {lengths.max():,} steps"
    if lengths.min() < lengths.max():
        first, third = summary["length_quartiles"][1::2]
        episodes += f"; the middle half {first:,.0f} to {third:,.0f}"
    print_table(
        {
            "format": summary["format"],
            "episodes": episodes,
            "terminations": f"{summary['terminations']:,}",
            "steps": f"{summary['steps']:,}",
            "transitions": f"{summary['transitions']:,}",
            "return": returns,
            "observations": data.observation_space,
            "actions": data.action_space,
            "period": data.period and f"{data.period:g}",
            "history": f"{data.history} steps back" if data.history else None,
            "recorded in": data.origin.env_id,
            "exogenous": listing(summary["exogenous"] or (), 12) or None,
            "controller": "has memory, as a PI has" if summary["controller_has_memory"] else None,
            "excitation": _EXCITATION.get(summary["enough_excitation"]),
        }
    )
    columns = summary["columns"]
    hidden = [column for column in columns if column["role"] == "observation"][_MOST_SHOWN:]
    rows = [["column", "role", "min", "mean", "max", "std", ""]]
    for column in (column for column in columns if column not in hidden):
        labelled = column["name"] in data.origin.labels
        figures = ("" if labelled else _figure(column[key]) for key in rows[0][2:6])
        rows.append([column["name"], column["role"], *figures, _remarks(column)])
    print_grid(rows)
    if hidden:
        print(f"and {len(hidden):,} more observations; --json has them all")
    if (advice := summary["excitation_advice"]) and advice not in summary["warnings"]:
        print_paragraph(advice)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.5g}"


def _remarks(column: dict[str, Any]) -> str:
    remarks = []
    if "shares" in column:
        remarks.append(listing((f"{k} {share:.0%}" for k, share in column["shares"].items()), 6))
    elif "coverage" in column:
        remarks.append(f"covers {column['coverage']:.0%} of its range")
        remarks.append("{at_low:.0%} at the low bound, {at_high:.0%} at the high".format(**column))
    if column.get("unexplained") is not None:
        remarks.append(f"{max(0, 1 - column['unexplained']):.0%} set by the observations")
    return "; ".join(remarks)


def _suggest_roles(values: dict[str, Any]) -> None:
    """List a table's columns, and print a command with a guess at their roles."""
    from offbeat.data.suggestion import suggest  # Polars is slow to import

    found, options, unknown, guessed, problem = suggest(values["data"], DataOptions.pick(values))
    words = ["offbeat", "inspect", *values["data"]]
    for name, value in options.items():
        listed = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [
                flag(name),
                *(f"{x:.12g}" if isinstance(x, float) else str(x) for x in listed),
            ]
    blanks = (word for role in _ROLES if role not in options for word in (flag(role), "COLUMN..."))
    command = quoted(*words, *blanks)
    warnings = [
        "Nothing says which columns are observations and which are actions. The command is a guess "
        "from their names: check it, and add --reward with a column or a formula to learn from."
    ]
    if unknown:
        roles = " and the ".join(unknown)
        warnings = [f"offbeat cannot tell which columns are the {roles}. Fill them in: {command}"]
    warnings += [f"Check {listing(guessed)}, which the data does not settle."] * bool(guessed)
    warnings += [f"That command stops at this: {problem}"] * bool(problem)
    if values["json"]:
        nothing = dict.fromkeys((*_COUNTS, "observation_shape", "action_shape"))
        rest = {
            "warnings": warnings,
            "columns": found.columns,
            "command": None if unknown else command,
        }
        print_json({"format": found.format, **nothing, **rest})
    else:
        tagged = options.keys() & {"long", "file_per_tag"}
        rows = [["tag" if tagged else "column", "holds", f"in the first {found.rows:,} rows"]]
        for column in found.columns:
            span = f"{column['min']:.5g} to {column['max']:.5g}" if "min" in column else ""
            span += f"; {column['missing']:,} missing" if column.get("missing") else ""
            rows.append([column["name"], column["kind"], span or listing(column.get("labels", ()))])
        print_grid(rows, gap=False)
        if not unknown:
            print(f"\nStart from:\n  {printable(command)}")
    for warning in warnings:
        say("warning", warning)
