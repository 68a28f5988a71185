"""A small plant log, and the many ways in which programs save it."""

import codecs
import datetime
import gzip
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import polars as pl

from offbeat.data.dataset import episodes_of

HEADER = ["Time", "Batch", "Temp °C", "Flow", "Mode", "Valve", "Cost", "Trip"]
START = datetime.datetime(2026, 3, 13, 23, 59, 20)
ROWS = [
    [START + datetime.timedelta(seconds=10 * step), *cells]
    for step, cells in enumerate(
        [
            ["a", 20.5, 1200.25, "auto", 0.5, -1.25, False],
            ["a", 21.0, 1310.5, "auto", 0.25, 2.0, False],
            ["a", -3.75, 1100.125, "arrêt", 0.75, 3.5, True],
            ["b", 22.25, 999.5, "auto", 0.125, -4.0, False],
            ["b", 23.5, 1000.75, "arrêt", 1.0, 0.0, False],
            ["b", 24.0, 12345.5, "auto", 0.0, 1e-3, False],
        ]
    )
]
OPTIONS = {"time": "time", "episode": "batch", "observations": ["temp °c", "flow", "mode"]}
OPTIONS |= {"actions": "valve", "reward": "-cost", "terminated": "trip"}


def csv(separator=",", number=repr, date=str, flag=lambda x: str(x).lower(), rows=ROWS, end="\n"):
    spell = {float: number, datetime.datetime: date, bool: flag, str: str}
    lines = [HEADER, *([spell[type(cell)](cell) for cell in row] for row in rows)]
    return "".join(separator.join(line) + end for line in lines)


def with_line(index, line, text=None):
    lines = (text or csv()).splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]]) + "\n"


def dated(spelling):
    return csv(date=lambda time: f'"{time:{spelling}}"')


def _continental(number):
    return f"{number:,}".translate(str.maketrans(".,", ",."))


UNITS = ",,°C,l/min,,%,€,"
TEXTS = {
    "clean": csv(),
    "semicolons": csv(";"),
    "tabs": csv("\t"),
    "bars": csv("|"),
    "spaces after commas": csv(", "),
    "decimal commas": csv(";", lambda x: repr(x).replace(".", ",")),
    "decimal commas among tabs": csv("\t", lambda x: repr(x).replace(".", ",")),
    "quoted decimal commas": csv(",", lambda x: f'"{x}"'.replace(".", ",")),
    "thousands points": csv(";", _continental),
    "thousands spaces": csv(";", lambda x: _continental(x).replace(".", "\u00a0")),
    "thousands commas": csv(number=lambda x: f'"{x:,}"'),
    "exponents": csv(number="{:.17E}".format),
    "no trailing zeros": csv(number=lambda x: f"{x:.10g}"),
    "typographic minus": csv(number=lambda x: repr(x).replace("-", "−")),
    "accountants' minus": csv(number=lambda x: f"({-x})" if x < 0 else repr(x)),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', csv()),
    "quoted after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', csv()),
    "CRLF": csv(end="\r\n"),
    "CR": csv(end="\r"),
    "no last line end": csv().rstrip(),
    "trailing separators": csv(end=",\n"),
    "trailing separators below the header": csv(end=",\n").replace("Trip,", "Trip"),
    "empty rows": with_line(3, "", with_line(1, ",,,,,,,")) + "\n  \n,,,,,,,\n",
    "title": "Line 2, March export\n\n" + csv(),
    "padded details": "Site;Lyon;;;;;;\nInterval;10;;;;;;\n;;;;;;;\n" + csv(";"),
    "sep line": "sep=;\n" + csv(";"),
    "comments": '# logger 2, "east" hall\n' + with_line(4, '# door opened, 5" wide') + "# end\n",
    "commented header": "# " + csv(),
    "units below": with_line(1, UNITS),
    "dashes for units": with_line(1, ",,-,-,,-,-,"),
    "units above": with_line(0, "s,-,°C,l/min,-,%,€,-"),
    "group names": with_line(0, ",,Sensors,Sensors,,Outputs,,"),
    "header again": with_line(4, ",".join(HEADER)),
    "joined exports": with_line(5, f"\ufeff{','.join(HEADER)}\n{UNITS}", with_line(1, UNITS)),
    "totals": csv() + "Total,,107.5,17956.625,,2.625,0.251,\n",
    "pandas' index": "".join(
        f"{i - 1 if i else ''},{x}\n" for i, x in enumerate(csv().splitlines())
    ),
    "remarks with line breaks": csv(end=',"see\nlog, p. 2"\n'),
    "columns reversed": "".join(",".join(x.split(",")[::-1]) + "\n" for x in csv().splitlines()),
    "names in capitals and spaces": csv().replace("Batch", " BATCH ").replace("Valve", "VALVE"),
    "decomposed accents": csv().replace("ê", "e\u0302", 1),
    "TRUE": csv(flag=lambda x: str(x).upper()),
    "yes": csv(flag=lambda x: "yes" if x else "no"),
    "1": csv(flag=lambda x: str(int(x))),
    "1.0": csv(flag=lambda x: str(float(x))),
    "shuffled": csv(rows=[ROWS[i] for i in (4, 2, 0, 5, 1, 3)]),
    "a row twice": csv(rows=[*ROWS[:2], *ROWS[1:]]),
    "ISO dates": dated("%Y-%m-%dT%H:%M:%S.%fZ"),
    "zones": csv(
        date=lambda t: f"{t + datetime.timedelta(hours=t.second // 10)}+0{t.second // 10}:00"
    ),
    "day first": dated("%d/%m/%Y %H:%M:%S"),
    "month first": dated("%m/%d/%y %I:%M:%S %p"),
    "dotted dates": dated("%d.%m.%Y %H:%M:%S"),
    "year slashes": dated("%Y/%m/%d %H:%M:%S"),
    "month names": dated("%d-%b-%y %H:%M:%S"),
    "month names first": dated("%a, %B %d, %Y %H:%M:%S"),
    "seconds": csv(date=lambda time: str((time - START).total_seconds() + 1.7e9)),
    "serial dates": csv(date=lambda time: repr((time - START).total_seconds() / 86400 + 46094)),
}
ENCODED = {name: text.encode() for name, text in TEXTS.items()} | {
    "byte-order mark": codecs.BOM_UTF8 + csv().encode(),
    "UTF-16": csv("\t", end="\r\n").encode("utf-16"),
    "UTF-16 without a mark": csv().encode("utf-16-be"),
    "Windows-1252": csv(";").encode("cp1252"),
    "gzip": gzip.compress(csv().encode(), mtime=0),
    "JSON lines": b"// exported in March\n"
    + "".join(
        json.dumps(dict(zip(HEADER, row, strict=True)), default=str) + "\n" for row in ROWS
    ).encode(),
}


def workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def frame():
    return pl.DataFrame(ROWS, HEADER, orient="row")


def _parquet(path):
    frame().write_parquet(path)
    return path


def _folder(path):
    (path / "march").mkdir(parents=True)
    (path / "README.md").write_text("Two exports, one episode in both")
    (path / "march/2.csv").write_text(csv(rows=ROWS[:4]))
    (path / "march/10.csv").write_text(csv(";", _continental, rows=ROWS[4:]))
    return path


def _written(content):
    def write(path):
        path.write_bytes(content)
        return path

    return write


# Each takes a path that is free, and returns what to load.
DIALECTS = {name: _written(content) for name, content in ENCODED.items()} | {
    "xlsx": lambda path: workbook(path, {"Log": [HEADER, *ROWS]}),
    "xlsx with a cover": lambda path: workbook(
        path, {"Cover": [["March"]], "Log": [["Line 2"], [], HEADER, UNITS.split(","), *ROWS]}
    ),
    "Parquet": _parquet,
    "folder": _folder,
    "glob": lambda path: f"{_folder(path)}/**/*.csv",
    "Polars": lambda _: frame().cast({"Mode": pl.Categorical}),
    "lazy Polars": lambda _: frame().lazy(),
    "pandas": lambda _: (
        pd.DataFrame(ROWS, columns=HEADER).astype({"Mode": "category"}).set_index("Time")
    ),
}


def assert_same_steps(first, second, exact_types=False):
    for name in "observations", "actions", "rewards", "episode_lengths", "episode_terminated":
        ours, theirs = getattr(first, name), getattr(second, name)
        np.testing.assert_array_equal(ours, theirs, name, strict=exact_types)
    np.testing.assert_array_equal(first.next_observations(), second.next_observations())
    assert (first.action_space, first.labels) == (second.action_space, second.labels)
    # No public member shows these two.
    ours, theirs = episodes_of(first), episodes_of(second)
    np.testing.assert_array_equal(ours.episode_offsets, theirs.episode_offsets, strict=exact_types)
    np.testing.assert_array_equal(ours.successors < 0, theirs.successors < 0)
