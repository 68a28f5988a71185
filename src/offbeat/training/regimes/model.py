"""Model-based RL: fit a plant model, train through it, and judge the policy in its other half."""

import dataclasses
import sys
from typing import Any, cast

from offbeat.algorithms.dpc import DPC
from offbeat.base.errors import InputError, about, listing
from offbeat.base.formatting import printable
from offbeat.base.settings import flag
from offbeat.data.episodes import Episodes
from offbeat.data.subsets import sample_segments
from offbeat.dynamics.diagnosis import Diagnosis
from offbeat.dynamics.identification import fit
from offbeat.dynamics.limits import logged_warnings, safety_limits
from offbeat.dynamics.model import read_model
from offbeat.dynamics.settings import MODEL_FILE, FitSettings, ModelSettings
from offbeat.evaluation.ope.estimator import Estimator
from offbeat.evaluation.ope.limits import RARE
from offbeat.evaluation.ope.results import EstimateSettings
from offbeat.learner.algorithm import Algorithm
from offbeat.policy.load import make_policy
from offbeat.policy.params import PolicyParams
from offbeat.replay.offline import OfflineBuffer
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.config import Config, OnlineSettings
from offbeat.spaces.transforms import Scalers
from offbeat.training import data_sources, datasets
from offbeat.training.context import SetupInputs
from offbeat.training.device_loader import DeviceLoader
from offbeat.training.job import Job
from offbeat.training.limits import rate_warnings
from offbeat.training.problem import Problem
from offbeat.training.regimes.base import Loop, Regime
from offbeat.training.regimes.model_basis import first_weights
from offbeat.training.regimes.model_rollouts import rollout_sampler, with_memory
from offbeat.training.regimes.offline import OfflineLoop
from offbeat.training.run_state import RunState
from offbeat.training.schedule import Schedule
from offbeat.training.warm_start import Initialization

_FORECAST = "verdict", "reason", "reward_per_step", "present_reward_per_step", "travel"
_SAMPLED_STEPS = 100_000


class ModelRegime(Regime):
    settings = ModelSettings
    unused = frozenset(
        {"reward_from", "device_memory", "normalize_observations", "observation_epsilon"}
        | OnlineSettings.fields().keys()
    )
    unit = "updates"

    def __init__(self, config: Config, inputs: SetupInputs) -> None:
        super().__init__(config, inputs)
        self._settings, own = cast(ModelSettings, config.regime), inputs.out / MODEL_FILE
        if own.exists() and not (inputs.resuming or folder.has_own_model(inputs.out)):
            raise InputError(f"{own} is in the way of this run's own. Give another --out.")
        source = inputs.out if inputs.resuming and own.exists() else self._settings.model
        with about("--model"):
            self._given = read_model(source) if source else None

    def find_dataset(self, config: Config, data: Episodes | None) -> tuple[Config, Episodes | None]:
        """A given model brings its own dataset, and the options that read its table."""
        if not self._given:
            return super().find_dataset(config, data)
        if data is None and not config.run.data:
            if unused := config.data.changed(*config.data.fields().keys() - {"history"}):
                raise InputError(
                    f"{flag(min(unused))} needs the logs to read. Give them with --data."
                )
            data = self._given.diagnosis.logs.data
        options = self._given.provenance.get("options", {})
        return data_sources.find_dataset(config, data, self.inputs, options)

    def check(self, config: Config, problem: Problem) -> tuple[Algorithm, Problem]:
        data = cast(Episodes, problem.data)
        problem.actions_for(config.algorithm)
        if data.rewards is None:
            raise InputError(
                f"{config.algorithm.name} needs rewards, and the data has none. Add them; for a "
                "table, with --reward FORMULA."
            )
        if self._given:
            with about("--model"):
                self._diagnosis = self._given.with_data(data).diagnosis
        else:
            self._diagnosis = Diagnosis.of(data, self._settings.exogenous)
        self._limits = safety_limits(config.run.keep or (), self._diagnosis)
        return config.algorithm, problem

    def initialize(self, config: Config, problem: Problem, schedule: Schedule) -> Initialization:
        start = super().initialize(config, problem, schedule)
        if self._limits and start.weights.get("networks/basis/tracks"):
            raise InputError(
                "the policy of --init-from is built to leave no offset from its set points, which "
                "--keep may call for. Train anew, without --init-from."
            )
        if config.run.init_from:
            return start
        return dataclasses.replace(start, scalers=with_memory(start.scalers, self._diagnosis))

    def offline_buffer(
        self, config: Config, data: Episodes, scalers: Scalers
    ) -> tuple[OfflineBuffer, None]:
        """Batches come from the model. A sample of the data serves `is_familiar` and the report."""
        return datasets.to_buffer(config, sample_segments(data, _SAMPLED_STEPS), scalers)[0], None

    def warnings(self, job: Job, data: Episodes | None) -> list[str]:
        """A model learns from set-point changes under any rule, and tests its own excitation."""
        diagnosis, given = self._diagnosis, self._given
        found = datasets.warnings(job, cast(Episodes, data), needs_exploration=False)
        return [
            *found,
            *diagnosis.notes,
            *(given.validation.problems if given else diagnosis.obstacles),
        ]

    def limit_warnings(self, job: Job, problem: Problem) -> list[str]:
        broken = logged_warnings(self._limits, self._diagnosis.logs, to_learn=True)
        return rate_warnings(job, problem) + broken

    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        diagnosis, algorithm = self._diagnosis, cast(DPC, state.job.algorithm)
        if state.context.progress and not self._given:
            outside = printable(listing(diagnosis.exogenous) or "none")
            line = f"{algorithm.name}: fitting a plant model; exogenous: {outside}"
            print(line, file=sys.stderr, flush=True)
        model = self._given or fit(diagnosis, FitSettings(seed=state.seed))
        if not self._given:
            options = {k: v for k, v in state.job.data_facts["options"].items() if k != "history"}
            model.provenance.update(options=options, files=state.job.data_facts["files"])
        # A copy even of a given one, so that resuming does not depend on another folder.
        if not (state.run.path / MODEL_FILE).exists():
            model.save(state.run.path)
        self._model = model.with_data(diagnosis.logs.data)
        for problem in self._model.validation.problems:
            state.warn(problem)
        if not (checkpoint or state.first_weights):
            state.first_weights = first_weights(diagnosis, state.scalers, bool(self._limits))
        sampler = rollout_sampler(algorithm, self._model, state.scalers, self._limits)
        return OfflineLoop(state, DeviceLoader(state, None), lambda: sampler)

    def policy(self, state: RunState) -> PolicyParams:
        params = super().policy(state)
        if not self._settings.changes():
            return params
        # What the user has settled about the columns holds for `evaluate` too.
        exogenous = {"exogenous": self._diagnosis.exogenous or ["none"]}
        return dataclasses.replace(params, provenance={**params.provenance, **exogenous})

    def finish(self, state: RunState) -> dict[str, Any]:
        model, policy = self._model, make_policy(self.policy(state))
        evidence: dict[str, Any]
        if problems := model.validation.problems:
            estimate = dict.fromkeys(_FORECAST) | {"verdict": "unclear", "reason": problems[0]}
            evidence = {"estimate": estimate, "figures": {"model": model.summary}}
        else:
            data = model.diagnosis.logs.data
            estimator = Estimator(policy, data, EstimateSettings(), state.seed, model=model)
            evidence = estimator(policy).to_json()
        for warning in evidence["estimate"].get("warnings", ()):
            state.warn(warning)
        limits = evidence["estimate"].get("limits") or []
        for entry in limits if state.updates else ():
            if entry["share"] > RARE:
                state.warn(
                    f"dpc could not keep {entry['limit']!r:.100}. It may be that it cannot be met "
                    "with these actuators, --max-move and --travel. If it can, give more --steps."
                )
        evidence["files"] = state.job.data_facts["files"]
        folder.write_json(state.run.path / folder.EVIDENCE_FILE, evidence)
        return {key: evidence["estimate"][key] for key in _FORECAST} | {
            "exogenous": self._diagnosis.exogenous,
            **({"limits": limits} if limits else {}),
        }
