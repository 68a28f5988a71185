"""Model-based evaluation: a policy and the present controller, replayed in the same closed loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import stdtrit

from offbeat.base.errors import count, listing
from offbeat.base.formatting import number, span
from offbeat.dynamics.limits import SafetyLimit
from offbeat.dynamics.model import FittedModel
from offbeat.dynamics.present import fit_present_controller, travel
from offbeat.dynamics.responses import response_time, set_point_responses
from offbeat.dynamics.simulation import ALL, HELD_OUT, Controller, Simulation
from offbeat.evaluation.ope.closed_loop import as_controller
from offbeat.evaluation.ope.limit_forecast import Replay, forecast_limits, logged_alive
from offbeat.evaluation.ope.results import Verdict
from offbeat.evaluation.ope.stress import beyond, find_runaway
from offbeat.policy.policy import Policy

_MOST_STEPS = 24_000  # replayed through each member
# A gain must exceed this share of the logged rewards' mean deviation. That allows for the error
# in the fit of the present controller, which the interval does not cover.
MARGIN = 0.04
# The policy has left the region that the model knows if, in more than these shares of the steps,
# a column lies this share of its logged range outside it, or the members' predictions differ by
# this many times the most that they do on the logs.
_NEAR, _FAR = (0.01, 0.1), (0.001, 0.5)
_ACTIONS_REACH = 3  # times further than the readings: a model is nearly linear in them
_DISAGREEING = 0.05, 3
_MUCH_TRAVEL = 2
_TREND_STEPS, _TREND_COLUMNS = 300, 6


@dataclass(frozen=True)
class Forecast:
    verdict: Verdict
    reason: str
    reward_per_step: float
    present_reward_per_step: float
    gain_per_step_interval: tuple[float, float]
    travel: float | None  # None if the present controller never moves
    runs_away: bool
    in_region: bool
    warnings: list[str]
    limits: list[dict[str, Any]] | None
    values: dict[str, Any]  # the discounted values of an `Estimate`
    figures: dict[str, Any]  # what the report draws


@dataclass(frozen=True, eq=False)
class _Outcome:
    run: Simulation
    rewards: Float[np.ndarray, "steps members runs"]  # zero once the episode has ended
    alive: Float[np.ndarray, "steps members runs"]


class ModelBasedEstimator:
    """One replay, for any number of policies.

    It takes the held-out segments for every policy, so that their figures can be compared. With
    `held_out_members`, it leaves out the members that dpc trains through as well.
    """

    def __init__(self, model: FittedModel, held_out_members: bool) -> None:
        self._model, self._logs = model, model.diagnosis.logs
        self._simulator = simulator = model.simulator(HELD_OUT if held_out_members else ALL)
        logs, segments = self._logs, model.diagnosis.segments
        chosen = segments.held_out | (not segments.held_out.any())
        starts, self._counted = segments.to_replay(logs, chosen, _MOST_STEPS)
        self._scenario = simulator.replay(starts, len(self._counted))
        present = fit_present_controller(simulator, self._scenario, logs.known, self._counted)
        self._controller, self._faithful = present.fits[0].controller, present.faithful
        lasted = logged_alive(simulator, self._scenario)
        self._logged = self._outcome(simulator.as_logged(self._scenario), lasted)
        self._fits = [self._outcome(fit.replay) for fit in present.fits]
        no_worse = self._reward(self._fits[0]) >= self._reward(self._logged)
        self._present = self._fits[0] if present.faithful and no_worse else self._logged

    def __call__(
        self, policy: Policy, discount: float, limits: Sequence[SafetyLimit] = ()
    ) -> Forecast:
        simulator, controller = self._simulator, as_controller(policy, self._logs)
        ours, present = (
            self._outcome(simulator.run(controller, self._scenario, compare=True)),
            self._present,
        )
        gain, (verdict, reason) = self._gain(ours, present), self._compare(ours)
        moved, usual = self._travel(ours), self._usual_travel
        outside = self._outside(ours)
        runaway = find_runaway(simulator, controller, self._controller, self._scenario.starts)
        if outside or (runaway and verdict != "worse"):
            verdict, reason = "unclear", outside or str(runaway)
        entries, worse, broken = self._violations(ours, controller, limits)
        if worse and verdict == "better":
            verdict, reason = "unclear", worse[0]
        warnings = [warning for warning in (outside, runaway, *worse, *broken) if warning]
        if len(busy := np.flatnonzero((moved > _MUCH_TRAVEL * usual) & (usual > 0))):
            names = self._logs.names[self._logs.observation_size :]
            each = listing(f"{names[one]} {moved[one] / usual[one]:.1f} times" for one in busy)
            warnings.append(
                f"The policy moves {each} as much as the present controller does. If that would "
                "wear it out, give dpc a lower --travel, or charge for its moves in --reward."
            )
        return Forecast(
            verdict,
            reason,
            self._reward(ours),
            self._reward(present),
            gain,
            float(moved.sum() / usual.sum()) if usual.any() else None,
            bool(runaway),
            not outside,
            warnings,
            entries or None,
            self._values(ours, discount),
            {"trends": self._trends(ours), "steps": self._steps(controller)},
        )

    def _compare(self, ours: _Outcome) -> tuple[Verdict, str]:
        """It must beat, or lose to, each of those that could be the present controller."""
        rewards = self._logs.rewards[self._logs.known]
        margin = MARGIN * np.abs(rewards - rewards.mean()).mean()
        gain, replayed = self._gain(ours, self._present), len(self._scenario.starts)
        usual = "the present controller" if self._faithful else "the logged actions"
        own, theirs = (number(self._reward(one)) for one in (ours, self._present))
        reason = (
            f"In a closed-loop replay of {count(replayed, 'held-out segment')}, the policy earns "
            f"{own} a step and {usual} {theirs}: a gain of {span(gain)}."
        )
        if all(self._gain(ours, one)[0] > margin for one in (self._logged, *self._fits)):
            return "better", reason
        rivals = self._fits if self._present is not self._logged else [self._logged]
        if all(self._gain(ours, one)[1] < -margin for one in rivals):
            return "worse", reason
        if gain[0] > margin:
            best = number(max(map(self._reward, [self._logged, *self._fits])))
            doubt = f"But it does not clearly beat another fit of the controller, at {best}."
        elif gain[1] < -margin:
            worst = number(min(map(self._reward, rivals)))
            doubt = f"But it does not clearly lose to another fit of the controller, at {worst}."
        else:
            doubt = "That does not tell them apart beyond the model's own error."
        return "unclear", f"{reason} {doubt}"

    def _violations(
        self, ours: _Outcome, policy: Controller, limits: Sequence[SafetyLimit]
    ) -> tuple[list[dict[str, Any]], list[str], list[str]]:
        # Manual spells break limits that the present controller keeps.
        outcomes = ours, self._fits[0] if self._faithful else self._logged, self._logged
        runs, alive = [one.run for one in outcomes], [one.alive for one in outcomes]
        replay = Replay(self._scenario.starts, self._counted, runs, alive)
        segments, present = self._model.diagnosis.segments, self._controller
        return forecast_limits(
            limits, replay, self._simulator, segments, policy, present if self._faithful else None
        )

    def _reward(self, outcome: _Outcome) -> float:
        return float(self._per_step(outcome.rewards).mean())

    def _gain(self, ours: _Outcome, theirs: _Outcome) -> tuple[float, float]:
        return _interval(self._per_step(ours.rewards - theirs.rewards))

    def _outcome(
        self, run: Simulation, lasted: Bool[np.ndarray, "steps 1 runs"] | None = None
    ) -> _Outcome:
        alive = (
            self._simulator.survival(run)
            if lasted is None
            else lasted * np.ones(run.disagreement.shape)
        )
        return _Outcome(run, self._simulator.rewards(run) * alive, alive)

    def _per_step(
        self, values: Float[np.ndarray, "steps members runs"]
    ) -> Float[np.ndarray, "members runs"]:
        """Weighted so that their mean is that over the steps that count."""
        return (values * self._counted[:, None]).sum(axis=0) / self._counted.sum(axis=0).mean()

    def _travel(self, outcome: _Outcome) -> Float[np.ndarray, "action"]:
        weights = outcome.alive * self._counted[:, None]
        return np.einsum("smr,smra->a", weights, travel(self._simulator, outcome.run))

    @cached_property
    def _usual_travel(self) -> Float[np.ndarray, "action"]:
        """Dither adds to the logs' own, and a poor fit could add anything."""
        return min(map(self._travel, [self._logged, *self._fits[: self._faithful]]), key=np.sum)

    def _values(self, ours: _Outcome, discount: float) -> dict[str, Any]:
        """After its last step, a segment goes on at the mean reward of its last quarter."""
        lengths, ages = self._counted.sum(axis=0), np.arange(len(self._counted))[:, None]
        late = self._counted & (ages >= 3 * lengths // 4)
        weights = self._counted * discount**ages + late / late.sum(axis=0) * discount**lengths / (
            1 - discount
        )
        value, usual = (
            (one.rewards * weights[:, None]).sum(axis=0) for one in (ours, self._present)
        )
        paid = np.concatenate(
            [one.rewards.transpose(0, 2, 1)[self._counted] for one in (ours, self._present)]
        )
        bounds = np.array([paid.min(), paid.max()]) / (1 - discount)
        return {
            "value": float(value.mean()),
            "interval": tuple(np.clip(_interval(value), *bounds).tolist()),
            "logged_value": float(usual.mean()),
            "gain_interval": tuple(
                np.clip(_interval(value - usual), *bounds - usual.mean()).tolist()
            ),
            "discount": discount,
            "episodes": len(lengths),
        }

    def _outside(self, ours: _Outcome) -> str | None:
        """Words for how the policy leaves the region that the model knows, if it does."""
        logs, weights = self._logs, ours.alive * self._counted[:, None]
        weights /= weights.sum()
        distances = beyond(self._simulator, ours.run)
        distances[..., logs.actions] /= _ACTIONS_REACH
        shares = [np.einsum("smr,smrc->c", weights, distances > far) for _, far in (_NEAR, _FAR)]
        doubted = float(
            (weights * (ours.run.disagreement > _DISAGREEING[1] * self._usual_disagreement)).sum()
        )
        if len(columns := np.flatnonzero((shares[0] > _NEAR[0]) | (shares[1] > _FAR[0]))):
            what = (
                f"it takes {listing((logs.names[c] for c in columns), 4)} well beyond the logged "
                f"range in {shares[0][columns].max():.1%} of the steps"
            )
        elif doubted > _DISAGREEING[0]:
            what = f"the members disagree about what follows {doubted:.0%} of its steps"
        else:
            return None
        return (
            f"The policy leaves the region that the model knows: {what}. The forecast is a guess "
            "there. Keep the policy nearer the logs, or log that region."
        )

    @cached_property
    def _usual_disagreement(self) -> float:
        return max(self._simulator.logged_disagreement(), 1.0)

    def _trends(self, ours: _Outcome) -> list[dict[str, Any]]:
        """The segment whose gain is the median, so that it neither flatters nor maligns."""
        logs, structure = self._logs, self._simulator.ensemble.structure
        gains = self._per_step(ours.rewards - self._present.rewards).mean(axis=0)
        run = np.argsort(gains)[len(gains) // 2]
        steps = min(int(self._counted[:, run].sum()), _TREND_STEPS)
        set_points = {reading: set_point for set_point, reading in structure.set_points}
        readings = list(dict.fromkeys([*set_points, *structure.readings]))[:_TREND_COLUMNS]
        shown = {"logged": self._logged, "policy": ours} | (
            {"present": self._fits[0]} if self._faithful else {}
        )

        def curve(outcome: _Outcome, column: int) -> list[float]:
            return np.median(outcome.run.rows[:steps, :, run, column], axis=1).tolist()

        return [
            {"name": logs.names[column]}
            | {key: curve(outcome, column) for key, outcome in shown.items()}
            | (
                {"set_point": curve(self._logged, set_points[column])}
                if column in set_points
                else {}
            )
            for column in (*readings, *logs.actions[:_TREND_COLUMNS])
        ]

    def _steps(self, controller: Controller) -> dict[str, list[dict[str, Any]]]:
        steps = int(np.clip(10 * response_time(self._model.responses), 60, _TREND_STEPS))
        loops = {"policy": controller} | ({"present": self._controller} if self._faithful else {})
        return {
            key: [vars(one) for one in set_point_responses(self._simulator, own, steps)]
            for key, own in loops.items()
        }


def _interval(values: Float[np.ndarray, "members runs"]) -> tuple[float, float]:
    """Student's 95%, for the variance over members and over segments.

    The members are bootstrap fits, so their spread is itself the standard error.
    """
    members, runs = values.shape
    by_members, by_runs = (
        values.mean(axis=1).var(ddof=1),
        values.mean(axis=0).var(ddof=min(runs - 1, 1)) / runs,
    )
    reach = np.hypot(
        stdtrit(members - 1, 0.975) * by_members**0.5,
        stdtrit(max(runs - 1, 1), 0.975) * by_runs**0.5,
    )
    return float(values.mean() - reach), float(values.mean() + reach)
