"""Learning in a plant model: fit it, train through it, and judge the result in its other half."""

import dataclasses
import sys
from typing import Any, cast

from offbeat.algorithms.dpc import DPC
from offbeat.base.errors import listing
from offbeat.base.formatting import printable
from offbeat.dynamics.identification import fit
from offbeat.dynamics.settings import MODEL_FILE, FitSettings
from offbeat.evaluation.ope.estimator import Estimator
from offbeat.evaluation.ope.results import EstimateSettings
from offbeat.replay.sampling import Source
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint
from offbeat.runs.folder import Run
from offbeat.training.basis import first_weights
from offbeat.training.feed import Feed
from offbeat.training.host import RunContext
from offbeat.training.job import Job
from offbeat.training.model_based import rollout_sampler
from offbeat.training.offline import OfflineLoop

_FORECAST = "verdict", "reason", "reward_per_step", "present_reward_per_step", "travel"


class ModelLoop(OfflineLoop):
    def __init__(self, job: Job, run: Run, checkpoint: Checkpoint | None, host: RunContext) -> None:
        diagnosis, algorithm = job.diagnosis, cast(DPC, job.config.algorithm)
        assert diagnosis is not None
        if host.progress and not job.model:
            outside = listing(diagnosis.exogenous) or "none"
            print(
                f"{algorithm.name}: fitting a plant model; exogenous: {printable(outside)}",
                file=sys.stderr,
                flush=True,
            )
        model = job.model or fit(diagnosis, FitSettings(seed=job.config.run.seed))
        # A copy even of a given one, so that resuming does not depend on another folder.
        if not (run.path / MODEL_FILE).exists():
            model.save(run.path)
        self.model = model._on(diagnosis.logs.data)
        self.sampler = rollout_sampler(algorithm, self.model, job.units)
        self.feed = Feed(job.config, None, job.plan.updates, host.engine)
        if not (checkpoint or job.weights):
            job = dataclasses.replace(job, weights=first_weights(diagnosis, job.units))
        super().__init__(job, run, checkpoint, host)
        for problem in self.model._validation.problems:
            self.warn_once(problem, problem)

    def logs(self) -> Source:
        return self.sampler

    def write_results(self) -> None:
        problems, policy = self.model._validation.problems, self.policy()
        self.forecast: dict[str, Any] = dict.fromkeys(_FORECAST)
        if problems:
            self.forecast |= {"verdict": "unclear", "reason": problems[0]}
            evidence = {"estimate": self.forecast, "figures": {"model": self.model.summary}}
        else:
            data, seed = self.model._diagnosis.logs.data, self.settings.seed
            evidence = Estimator(policy, data, EstimateSettings(), seed, model=self.model)(
                policy
            ).to_json()
            self.forecast = {key: evidence["estimate"][key] for key in _FORECAST}
            for warning in evidence["estimate"]["warnings"]:
                self.warn_once(warning, warning)
        folder.write_evidence(self.run.path, evidence | {"files": self.job.data_facts["files"]})
        super().write_results()

    def summary(self) -> dict[str, Any]:
        return super().summary() | self.forecast | {"exogenous": self.model.exogenous}
