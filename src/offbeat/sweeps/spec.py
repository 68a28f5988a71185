"""A sweep file, and the trials of its grid search and random search."""

import hashlib
import itertools
import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.algorithms.registry import algorithm_class, reference
from offbeat.base.errors import InputError, about, suggest
from offbeat.base.formatting import spelled
from offbeat.base.settings import Field, Settings, refuse_unknown, setting
from offbeat.base.yaml_file import read_yaml
from offbeat.importers.config_file import with_paths_beside, with_underscores
from offbeat.runs.config import OTHER_RUNS, Config, RunSettings
from offbeat.sweeps.runner import INCIDENTAL
from offbeat.sweeps.trials import Trial
from offbeat.training.configs import config_fields, config_from_dict
from offbeat.training.regimes.registry import regime_class

MAX_TRIALS = 100_000
_SECTIONS = "base", "grid", "random", "seeds"
_RANGES = "uniform", "log_uniform"
Values = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class _Sampling(Settings):
    samples: int = setting(10, "", at_least=1, at_most=MAX_TRIALS)
    seed: int = setting(0, "", at_least=0, below=2**32)


@dataclass(frozen=True)
class _Sample:
    """A point in a range. It becomes a number once the setting's type is known."""

    low: float
    high: float
    logarithmic: bool
    quantile: float

    def value(self, field: Field) -> float:
        # Converting the ends checks that the setting allows the whole range.
        low, high = field.convert(self.low), field.convert(self.high)
        if field.many or field.kind not in (int, float):
            raise InputError(
                f"random: {field.name} is no single number. Give a list to choose from."
            )
        top, quantile = high + (field.kind is int), self.quantile
        drawn = low * (top / low) ** quantile if self.logarithmic else low + (top - low) * quantile
        if field.kind is int:
            return int(drawn)
        # Short enough for a folder's name, but with more digits where the range is narrow.
        digits = 4 + max(0, round(math.log10(max(abs(low), abs(high)) / (high - low))))
        return min(max(float(f"{drawn:.{digits}g}"), low), high)


def read_sweep(file: Path, out: Path, device: str | None = None) -> list[Trial]:
    """Each setting's first seed comes before any second, so that early results cover the grid."""
    with about(file):
        sections = read_yaml(file)
        for key in sections.keys() - _SECTIONS:
            hint = "" if key in RunSettings.fields() else suggest(key, _SECTIONS)
            hint = hint or " Settings go under base: or grid:."
            raise InputError(f"it has {key!r}, but its keys are {', '.join(_SECTIONS)}.{hint}")
        base, grid, random = (_mapping(sections.get(name), name) for name in _SECTIONS[:3])
        if both := sorted(grid.keys() & random.keys() - {"seed"}):
            raise InputError(f"{both[0]} is under both grid and random. Keep one of them.")
        if "seeds" in base.keys() | grid.keys() or ("seed" in base and "seeds" in sections):
            raise InputError("list the seeds once, at the top, as seeds: [0, 1, 2].")
        seed = base.pop("seed", 0)
        seeds = read_seeds(sections.get("seeds", [seed]), "seeds")
        axes = [*(_grid_axis(key, values) for key, values in grid.items()), _random_points(random)]
        if (runs := len(seeds) * math.prod(map(len, axes))) > MAX_TRIALS:
            raise InputError(
                f"it asks for {runs:,} runs, over the limit of {MAX_TRIALS:,}. Split it."
            )
        points = [_merged(parts) for parts in itertools.product(*axes)]
        fixed = {"device": device} if device else {}
        settings = _settings(file, [(base | point | fixed, list(point)) for point in points])
    # A setting keeps its folder when the file grows, although other keys would now name it.
    folders = {path.name.rpartition("-")[2]: path.name for path in out.glob("*-" + "?" * 8)}
    return [
        Trial(
            f"{folders.get(digest, f'{label}-{digest}')}/seed-{seed}", config.with_values(seed=seed)
        )
        for seed in seeds
        for digest, (label, config) in settings.items()
    ]


def read_seeds(values: Any, name: str) -> list[int]:
    if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
        raise InputError(f"{name} must be a list, such as [0, 1, 2], not {values!r:.60}.")
    with about(name):
        seeds = [RunSettings.fields()["seed"].convert(value) for value in values]
    if len(set(seeds)) < len(seeds):
        raise InputError(f"{name} has a seed twice, which would count one run double. Remove it.")
    return seeds


def _mapping(values: Any, name: str) -> Values:
    if not isinstance(values, Mapping | None):
        raise InputError(f"{name} must hold `key: value` lines, not {values!r:.60}.")
    return with_underscores({str(key): value for key, value in (values or {}).items()}, {})


def _grid_axis(key: str, values: Any) -> list[Values]:
    """A list of mappings under a name of the user's own holds settings that go together."""
    if key == "seed":
        raise InputError("grid has seed. List the seeds at the top, as seeds: [0, 1, 2].")
    if not isinstance(values, list) or not values:
        raise InputError(f"grid: {key} must be a list of values, not {values!r:.60}. Write [A, B].")
    if any(value in values[:index] for index, value in enumerate(values)):
        layers = " For layers, write a list of lists: [[64, 64]]." * ("hidden" in key)
        raise InputError(f"grid: {key} has a value twice. Remove one.{layers}")
    if key != "env_kwargs" and all(isinstance(value, Mapping) for value in values):
        return [_mapping(value, key) for value in values]
    return [{key: value} for value in values]


def _random_points(random: Values) -> list[Values]:
    """A draw depends on its key and its number alone, so more samples keep the earlier ones."""
    with about("random"):
        sampling = _Sampling.pick(random)
    ranges = {key: value for key, value in random.items() if key not in sampling.fields()}
    if random and not ranges:
        raise InputError(
            "random has no setting to draw. Add one, as in tau: {log_uniform: [A, B]}."
        )
    return [
        {key: _sample(key, given, sampling.seed, number) for key, given in ranges.items()}
        for number in range(sampling.samples if ranges else 1)
    ]


def _sample(key: str, given: Any, seed: int, number: int) -> Any:
    rng = np.random.default_rng([seed, number, zlib.crc32(key.encode())])
    if isinstance(given, list) and given:
        return given[rng.integers(len(given))]
    try:
        [(kind, ends)] = _mapping(given, key).items()
        low, high = map(float, ends if isinstance(ends, list) else ())
        if kind in _RANGES and (0 if kind == "log_uniform" else -math.inf) < low < high < math.inf:
            return _Sample(low, high, kind == "log_uniform", rng.random())
    except (ValueError, TypeError):
        pass
    raise InputError(
        f"random: {key} is {given!r:.60}. Write a list to choose from, {{uniform: [LOW, HIGH]}}, "
        "or {log_uniform: [LOW, HIGH]} with LOW above 0."
    )


def _merged(parts: Sequence[Values]) -> Values:
    keys = [key for part in parts for key in part]
    if twice := [key for key in keys if keys.count(key) > 1 or key == "seed"]:
        raise InputError(f"{twice[0]} is varied in two places. Keep one of them.")
    return {key: value for part in parts for key, value in part.items()}


def _settings(
    file: Path, points: Sequence[tuple[Values, list[str]]]
) -> dict[str, tuple[str, Config]]:
    """Each setting's label and config, by its digest. A key goes to the algorithms with it."""
    if any("algorithm" not in values for values, _ in points):
        raise InputError("it names no algorithm. Add one under base, or a list under grid.")
    kinds = [algorithm_class(values["algorithm"]) for values, _ in points]
    fields = {kind: config_fields(kind) for kind in kinds}
    known = ["algorithm", *(name for own in fields.values() for name in own)]
    # One that is unused for them all stays, and is refused as it is for one run.
    unused = {kind: set(regime_class(kind).unused) for kind in fields}
    dropped = {kind: own - set.intersection(*unused.values()) for kind, own in unused.items()}
    settings = {}
    for kind, (given, varied) in zip(kinds, points, strict=True):
        refuse_unknown(given, known)
        own = {name: field for name, field in fields[kind].items() if name not in dropped[kind]}
        values = {
            key: own[key].convert(value.value(own[key]) if isinstance(value, _Sample) else value)
            for key, value in given.items()
            if key in own
        }
        label = _label(kind.name, {key: values[key] for key in varied if key in values})
        with about(label):
            config = config_from_dict(kind, with_paths_beside(file, values))
        # Paths count as they are written, so that the folder can move with the file and its logs.
        settings[_digest(reference(kind), values)] = label, config
    return settings


def _label(algorithm: str, varied: Values) -> str:
    """Safe as a folder's name, whatever the values hold."""
    for key in varied.keys() & {"data", *OTHER_RUNS}:
        paths = varied[key] or ()
        varied[key] = [Path(path).stem for path in ([paths] if isinstance(paths, str) else paths)]
    label = "-".join([algorithm, *(f"{key}={spelled(value)}" for key, value in varied.items())])
    return re.sub(r"[^A-Za-z0-9_=.,-]+", "_", label)[:80]


def _digest(algorithm: str, values: Values) -> str:
    values = {key: value for key, value in values.items() if key not in INCIDENTAL}
    return hashlib.sha256(json.dumps([algorithm, values], sort_keys=True).encode()).hexdigest()[:8]
