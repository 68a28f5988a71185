"""The off-policy evaluation (OPE) that follows the training in each of `tune`'s trials."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax

from offbeat.base.files import write_text
from offbeat.data.formats import stored
from offbeat.evaluation.ope.estimator import Estimator
from offbeat.evaluation.ope.results import EstimateSettings
from offbeat.learner.device import choose
from offbeat.policy.policy import Policy
from offbeat.reports.run import keep_evidence
from offbeat.runs.folder import Run, read_json

ESTIMATE_FILE = "estimate.json"
# A worker keeps its last estimator, so that the plant model is not fitted for each candidate.
_cache: dict[tuple[object, ...], Estimator] = {}


@dataclass(frozen=True)
class HeldOutEvaluation:
    logs: Path  # all of them, as a stored dataset
    held_out: tuple[int, ...]  # the episodes that no candidate is trained on
    settings: EstimateSettings
    seed: int
    device: str

    def write(self, run: Run) -> None:
        policy = run.policy
        with jax.default_device(choose(self.device)):
            evidence = self._estimator(policy)(policy).to_json()
        keep_evidence(run, evidence)
        write_text(run.path / ESTIMATE_FILE, json.dumps(evidence["estimate"], indent=2))

    def _estimator(self, policy: Policy) -> Estimator:
        data = stored.read(self.logs)
        spaces = policy.observation_space, policy.action_space
        logs = stored.fingerprint(data), data.origin.reward_formula
        key = logs, repr(spaces), self.held_out, self.settings, self.seed, self.device
        if key not in _cache:
            _cache.clear()
            _cache[key] = Estimator(policy, data, self.settings, self.seed, held_out=self.held_out)
        return _cache[key]


def has_estimate(path: Path) -> bool:
    """An estimate with no verdict was never tested for hidden state, and is made again."""
    return (path / ESTIMATE_FILE).exists() and "verdict" in read_json(path / ESTIMATE_FILE)
