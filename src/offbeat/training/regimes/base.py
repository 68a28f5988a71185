"""What a regime is. The defaults suit an algorithm that learns from a dataset's transitions."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from offbeat.base.errors import InputError, about
from offbeat.base.settings import Settings
from offbeat.data.episodes import Episodes
from offbeat.envs.simulator import Episode, Simulator
from offbeat.evaluation.rollout import Evaluation, roll_out
from offbeat.learner.algorithm import Algorithm, Spec
from offbeat.policy.load import make_policy
from offbeat.policy.params import PolicyParams
from offbeat.policy.reward import of_rows
from offbeat.replay.buffer import Buffer
from offbeat.replay.offline import OfflineBuffer
from offbeat.runs.checkpoints import Checkpoint, OnlineState
from offbeat.runs.config import Config
from offbeat.spaces.transforms import Scalers
from offbeat.training import data_sources, datasets, limits, samples
from offbeat.training.context import SetupInputs
from offbeat.training.job import Job
from offbeat.training.problem import Problem
from offbeat.training.run_state import RunState
from offbeat.training.scalers import fit_scalers, needing_statistics
from offbeat.training.schedule import Schedule, steps_of
from offbeat.training.warm_start import Initialization, is_same, saved_checkpoint, warm_start

# Every evaluation starts from the same episodes, far from the seeds that people test with.
EVALUATION_SEED = 1_000_000


class Loop(ABC):
    """The part of a regime that collects any experience, and updates on it."""

    @abstractmethod
    def buffers(self) -> list[Buffer]:
        """What each kind of update samples from. Any priorities are the first one's."""

    @abstractmethod
    def compile(self) -> None:
        """Compile the programs that the rest of the run needs."""

    @abstractmethod
    def advance(self, stop: int) -> None:
        """Learn for about BLOCK_SECONDS, and not past step `stop`."""

    @abstractmethod
    def seen(self) -> list[Float[np.ndarray, "sample inputs"]]:
        """Samples of the observations learned from so far, for the policy's `is_familiar`."""

    def open(self) -> None:  # noqa: B027 (offline, there is nothing to open)
        """Open its environments."""

    def with_metrics(self, metrics: dict[str, float]) -> dict[str, float]:
        """The updates' metrics since the last row, with its own."""
        return metrics

    def online_state(self) -> OnlineState | None:
        """What resuming needs beside the weights."""
        return None


class Regime(ABC):
    """One way to train. There is an instance for each run, and the methods are called in order."""

    settings: ClassVar[type[Settings]] = Settings  # its own, which are `config.regime`
    unused: ClassVar[frozenset[str]] = frozenset()  # shared settings that do nothing in it
    unit: ClassVar[str] = "steps"  # what a run's steps are called

    def __init__(self, config: Config, inputs: SetupInputs) -> None:
        """Read what its own settings name."""
        self.inputs = inputs

    # Setting up, which compiles nothing and writes nothing.

    def find_dataset(self, config: Config, data: Episodes | None) -> tuple[Config, Episodes | None]:
        """Any dataset of a new run, and a config that finds it again."""
        if config.run.init_from and config.online.online_steps is not None:
            config = data_sources.with_saved_reward(config)
            config = config if data else data_sources.with_saved_dataset(config)
        return data_sources.find_dataset(config, data, self.inputs)

    def schedule(self, config: Config, has_data: bool) -> Schedule:
        """By default, every step is an update."""
        return Schedule(steps_of(config), settings={"steps": steps_of(config)})

    def check(self, config: Config, problem: Problem) -> tuple[Algorithm, Problem]:
        """Refuse what it cannot learn. Returns both as they are to be used."""
        return config.algorithm, datasets.with_chosen_steps(problem, config)

    def initialize(self, config: Config, problem: Problem, schedule: Schedule) -> Initialization:
        """The scalers and any weights of a run that has no checkpoint yet."""
        if not (source := config.run.init_from):
            unfitted = () if problem.logs else needing_statistics(config.algorithm)
            scalers = fit_scalers(config.algorithm, problem, config.data.history)
            return Initialization(config.algorithm, scalers, unfitted=unfitted)
        if checkpoint := saved_checkpoint(source):
            with about(f"--init-from {source}"):
                self.check_saved(config.algorithm, checkpoint)
        return warm_start(config, problem, schedule)

    def check_saved(self, algorithm: Algorithm, checkpoint: Checkpoint) -> None:
        """Refuse a run that this one cannot start from."""
        if checkpoint.policy.num_skills or checkpoint.policy.adaptation:
            require_same(algorithm, checkpoint)

    def replay_bytes(self, config: Config, schedule: Schedule, spec: Spec) -> int:
        """The least that its buffers of an environment's steps take."""
        return 0

    def offline_buffer(
        self, config: Config, data: Episodes, scalers: Scalers
    ) -> tuple[OfflineBuffer, tuple[float, float] | None]:
        """The dataset in network units, and the range of Q that its rewards allow."""
        return datasets.to_buffer(config, data, scalers)

    def warnings(self, job: Job, data: Episodes | None) -> list[str]:
        if data is None:
            return []
        found = datasets.warnings(job, data, needs_exploration=job.algorithm._needs_rewards)
        return found + datasets.hidden_state_warning(job, data)

    def limit_warnings(self, job: Job, problem: Problem) -> list[str]:
        """About `--max-move` and `--keep`. It refuses a limit that makes no sense."""
        return limits.rate_warnings(job, problem) + limits.unlearned_warnings(job, problem)

    # Training.

    @abstractmethod
    def loop(self, state: RunState, checkpoint: Checkpoint | None) -> Loop:
        """Do whatever comes before the first update, and restore its part of a checkpoint."""

    def policy(self, state: RunState) -> PolicyParams:
        return state.job.policy(state.carry.state, state.scalers, state.env_steps)

    def open_evaluation(self, state: RunState) -> Simulator:
        return state.open_simulator()

    def evaluate(self, state: RunState, env: Simulator) -> tuple[Evaluation, dict[str, float]]:
        """An evaluation, and any metrics beside its returns."""
        reward, learned, true = state.job.given_reward or state.learned_reward(), [], []

        def score(episode: Episode) -> None:
            assert reward is not None
            rows, ended = episode.observations, np.zeros(len(episode.rewards), bool)
            ended[-1] = episode.terminated
            learned.append(of_rows(reward, rows[:-1], episode.actions, rows[1:], ended))
            true.append(episode.rewards)

        policy, watch = make_policy(self.policy(state)), score if reward else None
        result = roll_out(policy, env, state.eval_episodes, EVALUATION_SEED, watch)
        if not learned:
            return result, {}
        state.figures["rewards"] = samples.reward_pairs(true, learned)
        return result, {"learned_return_mean": float(np.mean([steps.sum() for steps in learned]))}

    def finish(self, state: RunState) -> dict[str, Any]:
        """Write any results of its own, and return its entries of the summary."""
        return {}


def require_same(
    algorithm: Algorithm, saved: Checkpoint, mend: str = "Start from a run of the same algorithm."
) -> None:
    """For a policy that takes a skill or a latent variable beside its observation."""
    if not is_same(algorithm, saved):
        raise InputError(
            f"it is a {saved.config['algorithm']} run, whose policy takes other inputs than "
            f"{algorithm.name}'s. {mend}"
        )
