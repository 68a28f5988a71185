"""Off-policy evaluation: a plant model where one can be relied on, and otherwise FQE."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offbeat.data.episodes import Episodes
from offbeat.data.subsets import sample_segments, split_episodes
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.hidden_state import hidden_state_of
from offbeat.dynamics.identification import fit
from offbeat.dynamics.limits import SafetyLimit, logged_warnings, safety_limits
from offbeat.dynamics.model import FittedModel
from offbeat.dynamics.settings import FitSettings
from offbeat.dynamics.structure import can_diagnose
from offbeat.evaluation.ope.alignment import aligned, check_period, matched
from offbeat.evaluation.ope.fqe import FQEEstimator, check_has_rewards
from offbeat.evaluation.ope.model_based import Forecast, ModelBasedEstimator
from offbeat.evaluation.ope.results import Estimate, EstimateSettings
from offbeat.evaluation.ope.support import Neighbourhoods
from offbeat.policy.batch import actions_at
from offbeat.policy.load import without_formulas
from offbeat.policy.policy import Policy, params_of
from offbeat.policy.residual import IncrementalActor

_SUPPORT_STEPS, _SMALL = 50_000, (32, 32)


@dataclass(frozen=True)
class Evidence:
    """An estimate, and what its report draws."""

    estimate: Estimate
    figures: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {"estimate": dataclasses.asdict(self.estimate), "figures": self.figures}


class Estimator:
    """Estimates on one dataset, for `policy` and any others with its columns and bounds."""

    def __init__(
        self,
        policy: Policy,
        data: Episodes,
        settings: EstimateSettings,
        seed: int,
        progress: bool = False,
        model: FittedModel | None = None,
        held_out: Sequence[int] | None = None,
    ) -> None:
        """No policy was trained on the episodes `held_out`. Without a `model`, one is fitted."""
        check_has_rewards(data)
        check_period(policy, data.period or data.origin.logged_period)
        policy = without_formulas(policy)
        self._data, self._settings, self._seed, self._progress = data, settings, seed, progress
        self._held_out = None if held_out is None else np.array(held_out)
        logs = aligned(policy, data)
        self._logs = split_episodes(logs, settings.stretch) if settings.stretch else logs
        self._given = model and model.with_data(self._logs)
        self._exogenous = settings.exogenous or policy.provenance.get("exogenous")
        self._model_based: dict[bool, ModelBasedEstimator] = {}
        self._fqe: dict[int, FQEEstimator] = {}

    def __call__(self, policy: Policy) -> Evidence:
        keep = [*policy.provenance.get("keep", ()), *(self._settings.keep or ())]
        limits = safety_limits(keep, self.diagnosis) if keep and self.diagnosis else []
        notes = logged_warnings(limits, self.diagnosis.logs, False) if self.diagnosis else []
        forecast = self._forecast(policy := without_formulas(policy), limits, notes)
        if forecast is None:
            estimate = self._by_fqe(policy)
            return Evidence(self._without_limits(estimate, notes) if keep else estimate, {})
        assert self.model is not None
        if self._settings.asks_for_fqe:
            estimate = self._by_fqe(policy)
        else:
            sample = matched(policy, sample_segments(self._data, _SUPPORT_STEPS))
            support = Neighbourhoods(sample).support(
                functools.partial(actions_at, params_of(policy))
            )
            estimate = Estimate(
                **forecast.values,
                **vars(support),
                trusted=forecast.in_region,
                warnings=[],
                method="model",
            )
        figures = forecast.figures | {"model": self.model.summary}
        return Evidence(_with_forecast(estimate, forecast), figures)

    @cached_property
    def diagnosis(self) -> Diagnosis | None:
        if self._given or not can_diagnose(self._logs):
            return self._given.diagnosis if self._given else None
        return Diagnosis.of(self._logs, self._exogenous, held_out_episodes=self._held_out)

    @cached_property
    def model(self) -> FittedModel | None:
        if self._given or not self.diagnosis or self.diagnosis.obstacles:
            return self._given
        return fit(self.diagnosis, FitSettings(seed=self._seed), whole=False)

    @property
    def problems(self) -> list[str]:
        """Why there is no model to rely on."""
        if self.model:
            return self.model.validation.problems
        return (
            self.diagnosis.obstacles
            if self.diagnosis
            else ["No plant model can be fitted to these logs."]
        )

    def _without_limits(self, estimate: Estimate, notes: list[str]) -> Estimate:
        """FQE gives a value and no trajectory, so it cannot tell whether a limit is kept."""
        words = (
            "Only a plant model can forecast how often --keep is broken, and there is none to rely "
            f"on. {self.problems[0]}"
        )
        estimate = dataclasses.replace(estimate, warnings=[*estimate.warnings, *notes, words])
        if estimate.verdict != "better":
            return estimate
        return dataclasses.replace(estimate, verdict="unclear", reason=words, trusted=False)

    def _forecast(
        self, policy: Policy, limits: Sequence[SafetyLimit], notes: list[str]
    ) -> Forecast | None:
        if self.problems or not self.model:
            return None
        # A policy that was trained through a model has learned its members' errors too.
        apart = isinstance(params_of(policy).actor, IncrementalActor)
        apart |= policy.provenance.get("in_model", False)
        if apart not in self._model_based:
            self._model_based[apart] = ModelBasedEstimator(self.model, apart)
        forecast = self._model_based[apart](policy, self._settings.discount_for(policy), limits)
        return dataclasses.replace(
            forecast, warnings=[*self.model.diagnosis.notes, *notes, *forecast.warnings]
        )

    def _by_fqe(self, policy: Policy) -> Estimate:
        history = own.steps if (own := params_of(policy).history) else 0
        doubts, settings = self._doubts_about_fqe(history), self._settings
        if doubts and not settings.asks_for_fqe:  # it will not be trusted, so it need not be large
            settings = dataclasses.replace(settings, hidden=_SMALL)
        if history not in self._fqe:
            self._fqe = {
                history: FQEEstimator(policy, self._data, settings, self._seed, self._progress)
            }
        estimate = self._fqe[history](policy, self._held_out)
        if estimate.trusted and not doubts:
            return estimate
        # With neither method to go by, both reasons are wanted. The one that can be mended leads.
        first = self.problems if doubts else []
        warnings = list(dict.fromkeys([*first, *doubts, *estimate.warnings, *self.problems]))
        return dataclasses.replace(
            estimate, trusted=False, warnings=warnings, verdict="unclear", reason=warnings[0]
        )

    def _doubts_about_fqe(self, history: int) -> list[str]:
        """FQE assumes that the logs explore, and that the policy's inputs are the whole state."""
        if self.diagnosis and not (excitation := self.diagnosis.excitation).explores:
            return [str(excitation.problem)]
        hidden = hidden_state_of(self._logs, history)
        # No finite history holds a PI's integral.
        if not hidden and history and (plain := hidden_state_of(self._logs, 0)).actions:
            hidden = dataclasses.replace(plain, readings=())
        cause = "An action then looks better or worse than it is, so FQE's value cannot be trusted."
        if hidden:
            return [f"{hidden} {cause}"]
        if self.problems and self.diagnosis and self.diagnosis.set_points:
            return [
                "These are the logs of a control loop. FQE compares the policy with them, and "
                "dither and manual spells make them worse than the present controller."
            ]
        return []


def _with_forecast(estimate: Estimate, forecast: Forecast) -> Estimate:
    """The verdict is the model's, and no trusted gain may contradict it."""
    warnings, trusted = [*forecast.warnings, *estimate.warnings], estimate.trusted
    low, high = estimate.gain_interval or (0, 0)
    if trusted and (
        (low > 0 and forecast.verdict != "better") or (high < 0 and forecast.verdict == "better")
    ):
        trusted = False
        if estimate.method == "fqe":
            warnings.append(
                f"FQE's gain is not trusted, since the plant model's verdict is {forecast.verdict}."
            )
    shared = Estimate.__dataclass_fields__.keys() & vars(forecast).keys()
    changes: dict[str, Any] = {name: getattr(forecast, name) for name in shared}
    changes |= {"warnings": warnings, "trusted": trusted}
    return dataclasses.replace(estimate, **changes)
