"""Safety limits: formulas that should hold in every step, and by how much they do not."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from offbeat.base.chunks import chunks
from offbeat.base.errors import InputError, listing
from offbeat.base.shapes import Bool, Float
from offbeat.data.tables.expression import propagating_nan
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.formula import Apply, StepFormula, around
from offbeat.dynamics.simulation import ModelSimulator, Scenario, Simulation, logged_actions
from offbeat.dynamics.trajectories import Trajectories, sample

# The excess of a test that holds or fails with no distance, as == does.
FAR = 1e15
# For each comparison, whether its first side is to be the lower, and whether equality fails it.
_COMPARISONS = {
    np.less_equal: (True, False), np.less: (True, True),
    np.greater_equal: (False, False), np.greater: (False, True),
}  # fmt: skip
_MOSTLY, _RARELY = 0.5, 0.01  # shares of the logged steps
_SAMPLE = 20_000


class _Test(NamedTuple):
    truth: Any
    excess: Any
    measured: tuple[bool, bool]  # whether the excess is a distance where it fails, and holds


@dataclass(frozen=True)
class SafetyLimit(StepFormula):
    """Its value is the excess: how far a step breaks it, and below zero, how much room is left."""

    flag: ClassVar[str] = "--keep"

    def __call__(self, rows: Sequence[Any], apply: Apply = propagating_nan) -> Any:
        test = self.evaluate(rows, functools.partial(_with_excess, apply))
        if not (isinstance(test, _Test) and test.measured[0]):
            raise InputError(
                f"--keep {self.text!r:.100} is no limit that can be measured. Compare two "
                "quantities with <= or >=, as in 'T <= 328'."
            )
        return test.excess + 0 * rows[1][:, 0]

    def in_run(self, run: Simulation) -> Float[np.ndarray, "steps members runs"]:
        """A step in which it has no value, as with the root of a negative number, breaks it."""
        flat = [part.reshape(-1, run.table.shape[-1]) for part in run.around]
        return np.nan_to_num(self(flat), nan=FAR).reshape(run.disagreement.shape)

    def in_logs(self, logs: Trajectories) -> Float[np.ndarray, "sample"]:
        return np.nan_to_num(self(around(logs, sample(logs.known, _SAMPLE, logs.width))), nan=FAR)

    def in_rows(self, logs: Trajectories) -> Float[np.ndarray, "rows"]:
        """In every row of the logs, and -inf in one that is no step."""
        excess, known = np.full(len(logs.table), -np.inf), np.flatnonzero(logs.known)
        for part in chunks(len(known), logs.width):
            excess[known[part]] = np.nan_to_num(self(around(logs, known[part])), nan=FAR)
        return excess

    def spread(self, logs: Trajectories) -> float:
        excess = self.in_logs(logs)
        return _root_mean_square(excess - np.median(excess[np.abs(excess) < FAR / 2]))

    def doubt(self, simulator: ModelSimulator, chosen: Bool[np.ndarray, "rows"], lag: int) -> float:
        """The model's error in one step, with its members' spread `lag` steps later."""
        logs = simulator.logs
        scenario = Scenario.logged(logs, sample(chosen & logs.known, 300), max(lag, 1) + 1)
        excess = self.in_run(simulator.run(logged_actions(logs), scenario))
        errors = (excess - self.in_run(simulator.as_logged(scenario)))[1]
        apart = excess[-1] - excess[-1].mean(axis=0)
        return float(np.hypot(_root_mean_square(errors), _root_mean_square(apart)))


def safety_limits(texts: Sequence[str], diagnosis: Diagnosis) -> list[SafetyLimit]:
    """An error for a limit that no policy could do anything about."""
    logs, limits = diagnosis.logs, []
    moved = [*diagnosis.structure.readings, *logs.actions]
    for text in dict.fromkeys(texts):
        limits.append(limit := SafetyLimit.on(text, logs))
        try:
            limit.in_logs(logs)
        except InputError as error:
            hint = " A limit reads only the columns of --observations and --actions."
            raise InputError(f"{error}{hint * ('is no column or' in str(error))}") from None
        if not any(map(limit.reads, moved)):
            read = [name for column, name in enumerate(logs.names) if limit.reads(column)]
            raise InputError(
                f"no action can affect --keep {text!r:.100}, since it reads "
                + (f"only exogenous columns: {listing(read)}" if read else "no column")
                + ". Limit a reading or an action, or correct --exogenous."
            )
        if limit.reads_next_action(logs):
            raise InputError(
                f"--keep {text!r:.100} reads the next action. Compare with the last, by prev()."
            )
    return limits


def logged_warnings(limits: Sequence[SafetyLimit], logs: Trajectories, to_learn: bool) -> list[str]:
    """A limit is an error if it is `to_learn`, and the logs all but never meet it."""
    warnings = []
    for limit in limits:
        share = float((limit.in_logs(logs) > 0).mean())
        said = f"logs themselves break --keep {limit.text!r:.100} in {share:.0%} of their steps"
        if to_learn and share > 1 - _RARELY:
            raise InputError(
                f"the {said}, so as far as they show, it cannot be met. Check its direction and "
                "its units, or log a time when it holds."
            )
        if share > _MOSTLY:
            warnings.append(f"The {said}. Check its direction and its units.")
    return warnings


def _with_excess(apply: Apply, function: Any, *values: Any) -> Any:
    """A comparison, and any logic on it, keeps its excess beside its truth."""
    plain = [value.truth if isinstance(value, _Test) else value for value in values]
    truth = apply(function, *plain)
    if function in _COMPARISONS:
        lower_first, strict = _COMPARISONS[function]
        excess = apply(np.subtract, *(plain if lower_first else plain[::-1]))
        return _Test(truth, excess + 1e-30 * strict, (True, True))
    if function not in (np.logical_and, np.logical_or, np.logical_not):
        return truth
    tests = [
        x if isinstance(x, _Test) else _Test(x, apply(np.where, x, -FAR, FAR), (False, False))
        for x in values
    ]
    excesses, (fails, holds) = (
        [x.excess for x in tests],
        zip(*(x.measured for x in tests), strict=True),
    )
    if function is np.logical_not:
        return _Test(truth, -excesses[0], (holds[0], fails[0]))
    if function is np.logical_and:
        return _Test(truth, apply(np.maximum, *excesses), (all(fails), any(holds)))
    return _Test(truth, apply(np.minimum, *excesses), (any(fails), all(holds)))


def _root_mean_square(values: np.ndarray) -> float:
    """Of those that are distances."""
    near = values[np.abs(values) < FAR / 100]
    return float(np.sqrt(np.square(near).sum() / max(near.size, 1)))
