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
from offbeat.runs.folder import Run

ESTIMATE_FILE = "estimate.json"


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
            judge = Judge(policy, stored.read(self.logs), self.settings, self.seed, progress=False)
            estimate = judge(policy, np.array(self.held_out))
        write_text(run.path / ESTIMATE_FILE, json.dumps(dataclasses.asdict(estimate), indent=2))
