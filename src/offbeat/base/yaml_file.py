"""Reading the YAML that people write: configs and sweep files."""

from pathlib import Path
from typing import Any

import yaml

from offbeat.base.errors import InputError
from offbeat.base.text import detect_encoding

_LARGEST_FILE = 1 << 20


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's top-level mapping. The caller names the file in any error."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}. Check the path.") from None
    if len(content) > _LARGEST_FILE:
        raise InputError("it is over 1 MB, too large for a config. Check the path.")
    try:
        text = content.decode(detect_encoding(content))
        # Text pasted from a web page has no-break spaces, which YAML takes for letters.
        values = yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it is not text"
        raise InputError(f"not valid YAML{place}: {problem}. Write `key: value` lines.") from None
    if not isinstance(values, dict) or not values:
        raise InputError("it holds no settings. Write `key: value` lines, such as `steps: 1000`.")
    return {str(key): value for key, value in values.items()}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads numbers as flags do: YAML 1.1 takes 010 for 8."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value} is set twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_tuple(self, node: yaml.SequenceNode) -> list[Any]:
        return self.construct_sequence(node)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        try:
            return int(node.value)
        except ValueError:
            return node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
# CORL's and RLlib's dumps tag their tuples.
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_tuple)
