"""The estimate that follows each of `tune`'s runs."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from offbeat.base.files import write_text
from offbeat.core.device import choose
from offbeat.data.formats import stored
from offbeat.estimation.judge import Judge
from offbeat.estimation.results import EstimateSettings
from offbeat.policy.policy import Policy
from offbeat.runs.folder import Run

ESTIMATE_FILE = "estimate.json"
# A worker keeps its last judge, so that the logs' own value is not fitted for each candidate.
_kept: dict[tuple[object, ...], Judge] = {}


@dataclass(frozen=True)
class Assessment:
    logs: Path  # all of them, as a stored dataset
    held_out: tuple[int, ...]  # the episodes whose first states count
    settings: EstimateSettings
    seed: int
    device: str

    def write(self, run: Run) -> None:
        policy = run.policy
        with jax.default_device(choose(self.device)):
            estimate = self._judge(policy)(policy, np.array(self.held_out))
        write_text(run.path / ESTIMATE_FILE, json.dumps(dataclasses.asdict(estimate), indent=2))

    def _judge(self, policy: Policy) -> Judge:
        data = stored.read(self.logs)
        spaces = policy._observation_transform.space, policy.action_space
        key = stored.fingerprint(data), repr(spaces), self.settings, self.seed, self.device
        if key not in _kept:
            _kept.clear()
            _kept[key] = Judge(policy, data, self.settings, self.seed, progress=False)
        return _kept[key]
