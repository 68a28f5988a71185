"""Reading `--config`: offbeat's own file, CORL's or RLlib's."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from offbeat.algorithms.registry import algorithm_class, reference
from offbeat.base.errors import InputError, about
from offbeat.base.settings import Field, refuse_unknown
from offbeat.base.yaml_file import read_yaml
from offbeat.dynamics.settings import MODEL_FILE
from offbeat.importers import corl_config, rllib_config
from offbeat.importers.imported_config import ImportedConfig
from offbeat.runs.config import OTHER_RUNS

_FOREIGN = ("CORL's IQL", "iql", corl_config), ("RLlib's CQL", "cql", rllib_config)


def read_config(path: Path, algorithm: str, fields: Mapping[str, Field]) -> ImportedConfig:
    """The file's settings under offbeat's keys, each one checked."""
    with about(path):
        values = read_yaml(path)
        if aliases := algorithm_class(algorithm)._aliases:
            values = with_underscores(values, aliases)
        # The algorithm being trained breaks any tie between the two libraries.
        for library, theirs, importer in sorted(_FOREIGN, key=lambda entry: entry[1] != algorithm):
            if importer.recognizes(values):
                if theirs != algorithm:
                    telling = next(key for key in values if importer.recognizes({key: values[key]}))
                    raise InputError(
                        f"its key {telling!r} belongs to a config of {library}. "
                        f"Train {theirs} with it, or use offbeat's own keys."
                    )
                result = importer.translate(values)
                break
        else:
            result = ImportedConfig(with_underscores(values, {}))
        named = reference(algorithm_class(result.values.pop("algorithm", algorithm)))
        if named != algorithm:
            raise InputError(f"it is a config for {named}, not {algorithm}. Train {named} with it.")
        refuse_unknown(result.values, fields)
        result.values = {key: fields[key].convert(value) for key, value in result.values.items()}
    result.values = with_paths_beside(path, result.values)
    return result


def with_paths_beside(file: Path, values: Mapping[str, Any]) -> dict[str, Any]:
    """A relative path is looked for beside the file first, so that a folder can be moved whole."""
    values = dict(values)
    for key in "data", *OTHER_RUNS:
        if isinstance(value := values.get(key), str):
            values[key] = _beside(file, value)
        elif value:
            values[key] = tuple(_beside(file, one) for one in value)
    env = values.get("env")
    # Unlike Path's, this test does not fail on a name that no file could have.
    if isinstance(env, str) and os.path.isfile(file.parent / env / MODEL_FILE):  # noqa: PTH113
        values["env"] = _beside(file, env)
    return values


def _beside(config: Path, name: str) -> str:
    beside = config.parent / name
    matches = "*" in name and glob.glob(name, root_dir=config.parent, recursive=True)  # noqa: PTH207
    return str(beside) if matches or beside.exists() else name


def with_underscores(values: Mapping[str, object], aliases: Mapping[str, str]) -> dict[str, object]:
    """Keys may be written like flags: batch-size for batch_size."""
    result: dict[str, object] = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if (name := aliases.get(name, name)) in result:
            raise InputError(f"{name} is set twice. Keep one of them.")
        result[name] = value
    return result
