"""Fills the manual's placeholders from the code and the README, as MkDocs builds it."""

import argparse
import html
import importlib
import re
from pathlib import Path

from offbeat.algorithms.registry import ALGORITHMS, algorithm_class
from offbeat.cli import train
from offbeat.cli.main import COMMANDS

Rows = dict[str, str]  # a flag as it is typed, and its help


def on_page_markdown(markdown: str, **_: object) -> str:
    parts = {"readme": _readme, "commands": _commands, "settings": _settings}
    markdown = markdown.replace("<!-- json -->", _json_keys())
    found = re.search(r"<!-- (readme|commands|settings) -->", markdown)
    return markdown.partition("\n")[0] + "\n\n" + parts[found[1]]() if found else markdown


def _readme() -> str:
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    text = re.sub(r"\[([^]]*)\]\((?!docs/)[^)]*\)", r"\1", text)  # links that leave the manual
    return text.partition("\n")[2].replace("](docs/", "](")


def _json_keys() -> str:
    text = (Path(__file__).parents[1] / "tests/surface.txt").read_text(encoding="utf-8")
    keys: dict[str, list[str]] = {}
    for command, key in re.findall(r"^(.*) --json: (.*)$", text, re.MULTILINE):
        keys.setdefault(command, []).append(f"`{key}`")
    rows = (f"| `{command}` | {', '.join(names)} |" for command, names in keys.items())
    return "\n".join(["| Command | Keys |", "|---|---|", *rows])


def _commands() -> str:
    parts = []
    for name in COMMANDS:
        parts.append(f"## {name}")
        if name == "train":
            parts += [f"`{train.USAGE}`", "Each algorithm adds [its own settings](settings.md)."]
            groups: dict[str, Rows] = {}
            for algorithm in ALGORITHMS:
                for title, rows in _groups(train.make_parser(algorithm)).items():
                    if title != algorithm:
                        groups[title] = groups.get(title, {}) | rows
        else:
            parser = importlib.import_module(f"offbeat.cli.{name}").make_parser()
            parts.append(parser.description)
            groups = _groups(parser)
        parts += [_table(title, rows) for title, rows in groups.items() if rows]
    return "\n\n".join(parts)


def _settings() -> str:
    parts = ["Each flag is also a config key and an argument of the class, as in `batch_size=64`."]
    for name in ALGORITHMS:
        kind, rows = algorithm_class(name), _groups(train.make_parser(name))[name]
        parts += [f"## {name}", f"`offbeat.{kind.__name__}`", _table("setting", rows)]
    return "\n\n".join(parts)


def _groups(parser: argparse.ArgumentParser) -> dict[str, Rows]:
    return {
        str(group.title): {
            " ".join([*action.option_strings[:1], str(action.metavar or "")]).strip(): action.help
            for action in group._group_actions
            if action.help and action.help != argparse.SUPPRESS and action.dest != "help"
        }
        for group in parser._action_groups
    }


def _table(title: str, rows: Rows) -> str:
    def cell(text: str) -> str:
        text = html.escape(text.replace("%%", "%"), quote=False)
        return re.sub(r"[|*_\[]", lambda mark: f"&#{ord(mark[0])};", text)

    lines = (f"| <code>{cell(flag)}</code> | {cell(words)} |" for flag, words in rows.items())
    return "\n".join([f"| {title.capitalize()} | |", "|---|---|", *lines])
