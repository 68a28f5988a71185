"""The order of things in an epoch of meta-training."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from offbeat.algorithms.kant import Kant
from offbeat.algorithms.meta import MetaAlgorithm

# initial    random steps on a task, into both of its buffers
# prior      the same with latent variables from the prior, in place of its old context
# posterior  with latent variables from the posterior, into both buffers
# extra      with latent variables from the posterior, into the RL buffer alone
# skill      paths of one skill
# reason     updates on skill paths
# adapt      updates on tasks
PhaseKind = Literal["initial", "prior", "posterior", "extra", "skill", "reason", "adapt"]


class Phase(NamedTuple):
    kind: PhaseKind
    amount: int  # updates; or steps, which are rounded up to whole episodes
    owner: int = 0  # the task or the skill

    @property
    def learns(self) -> bool:
        return self.kind in ("reason", "adapt")


@dataclass
class Position:
    """How far a run has come. It is plain JSON."""

    epoch: int = 0
    chore: int = 0  # the number of the phase; the name is a key of checkpoints
    done: int = 0  # of that phase's amount
    paths: int = 0  # in that phase
    belief: list[list[float]] | None = None  # that its latent variables are drawn from
    steps: int = 0  # in the whole run
    episodes: int = 0
    epoch_start: int = 0  # the steps before this epoch


def reasons(algorithm: MetaAlgorithm) -> bool:
    return isinstance(algorithm, Kant) and algorithm.skill_reasoning


def phases(algorithm: Any, epoch: int, tasks: int, seed: int) -> list[Phase]:
    """Those of a resolved MetaAlgorithm. Epoch 0 fills the buffers, and each ends by adapting."""
    updates, skills = algorithm.num_steps_per_epoch, algorithm.skills * reasons(algorithm)
    if epoch == 0:
        steps = algorithm.num_initial_steps
        return [
            *(Phase("initial", steps, task) for task in range(tasks)),
            *(Phase("skill", steps, skill) for skill in range(skills)),
            Phase("adapt", updates),
        ]
    rng, result = np.random.default_rng([seed, epoch, 0]), []
    if skills:
        steps = algorithm.num_skills_reason_steps or algorithm.num_steps_prior
        result += [
            Phase("skill", steps, k) for k in _some(skills, algorithm.num_skills_sample, rng)
        ]
        result.append(Phase("reason", updates))
    for task in _some(tasks, algorithm.num_tasks_sample, rng):
        result += [
            Phase("prior", algorithm.num_steps_prior, task),
            Phase("posterior", algorithm.num_steps_posterior, task),
            Phase("extra", algorithm.num_extra_rl_steps_posterior, task),
        ]
    return [*(phase for phase in result if phase.amount), Phase("adapt", updates)]


def _some(total: int, count: int, rng: np.random.Generator) -> list[int]:
    """None comes twice until all have come once."""
    return np.resize(rng.permutation(total), count).tolist()
