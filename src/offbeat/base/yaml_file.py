"""Reading the YAML that people write: configs and sweep files."""

import copy
import functools
from pathlib import Path
from typing import Any

import yaml

from offbeat.base.errors import InputError
from offbeat.base.text import detect_encoding

_LARGEST_FILE, _MOST_VALUES, _DEEPEST = 1 << 20, 1_000_000, 50


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's top-level mapping. The caller names the file in any error."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}. Check the path.") from None
    if len(content) > _LARGEST_FILE:
        raise InputError("it is over 1 MB, too large for a config. Check the path.")
    return copy.deepcopy(_parsed(content))


@functools.lru_cache(maxsize=4)  # a run reads its own config many times
def _parsed(content: bytes) -> dict[str, Any]:
    try:
        text = content.decode(detect_encoding(content))
        # Text pasted from a web page has no-break spaces, which YAML takes for letters.
        values = yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), _Loader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it is not text"
        raise InputError(f"not valid YAML{place}: {problem}. Write `key: value` lines.") from None
    if not isinstance(values, dict) or not values:
        raise InputError("it holds no settings. Write `key: value` lines, such as `steps: 1000`.")
    return {str(key): value for key, value in values.items()}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads numbers as flags do: YAML 1.1 takes 010 for 8."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._sizes: dict[int, tuple[int, int]] = {}  # each node's values and levels

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Aliases let a few lines stand for billions of values, so count what they expand to."""
        self._depth += 1
        node = super().compose_node(parent, index) if self._depth <= _DEEPEST else None
        self._depth -= 1
        children = [] if node is None or isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            children = [part for pair in children for part in pair]
        if id(node) not in self._sizes:
            # A node that is not finished is an alias inside its own anchor, which has no end.
            endless = node is None or node.end_mark is None
            sizes = [self._sizes[id(child)] for child in children]
            levels = _DEEPEST if endless else max((levels for _, levels in sizes), default=0)
            self._sizes[id(node)] = 1 + sum(values for values, _ in sizes), 1 + levels
        values, levels = self._sizes[id(node)]
        if levels > _DEEPEST:
            raise InputError(f"it is nested over the limit of {_DEEPEST} levels. Flatten it.")
        if values > _MOST_VALUES:
            raise InputError(
                f"its aliases expand to over {_MOST_VALUES:,} values. Write the settings out."
            )
        return node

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
