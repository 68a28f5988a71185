"""`train` and `resume`."""

from collections.abc import Mapping, Sequence
from typing import Any

from offbeat.algorithms import advice
from offbeat.base.errors import InputError
from offbeat.base.files import PathLike, as_path
from offbeat.data.dataset import Dataset, episodes_of, load_dataset
from offbeat.data.episodes import Episodes
from offbeat.data.load import is_frame
from offbeat.dynamics.settings import ModelSettings
from offbeat.envs.make import EnvSource, resolved, with_kwargs
from offbeat.learner.algorithm import Algorithm
from offbeat.runs.config import Config, LoggerSettings, OnlineSettings, RunSettings, SkillSettings
from offbeat.runs.folder import Run
from offbeat.runs.loggers import MetricsCallback
from offbeat.training.configs import does_nothing, make_config
from offbeat.training.context import RunContext
from offbeat.training.launch import resume_run, start_run

# Those of `train` that go into its config.
_GROUPS = RunSettings, OnlineSettings, SkillSettings, LoggerSettings, ModelSettings
ARGUMENTS = {"history", "action_bounds"}.union(*(group.fields() for group in _GROUPS))


def train(
    algorithm: Algorithm,
    *,
    out: PathLike,
    data: Any = None,
    env: EnvSource | None = None,
    steps: int | None = None,
    seed: int = RunSettings.seed,
    init_from: PathLike | None = None,
    reward_from: PathLike | None = None,
    max_move: float | Sequence[float] | None = None,
    keep: str | Sequence[str] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    eval_every: int = RunSettings.eval_every,
    eval_episodes: int | None = None,
    max_episode_steps: int | None = None,
    checkpoint_every: int = RunSettings.checkpoint_every,
    log_every: int = RunSettings.log_every,
    online_steps: int | None = None,
    logs_share: float | None = None,
    num_envs: int = OnlineSettings.num_envs,
    warmup_steps: int | None = None,
    updates_per_step: float | None = OnlineSettings.updates_per_step,
    update_every: int | None = None,
    replay_size: int = OnlineSettings.replay_size,
    history: int = 0,
    action_bounds: Any = None,
    skills: PathLike | None = None,
    skill_steps: int | None = None,
    skill_env: str | None = None,
    model: PathLike | None = None,
    exogenous: str | Sequence[str] | None = None,
    device: str = RunSettings.device,
    device_memory: float | None = None,
    tensorboard: bool = False,
    wandb: bool = False,
    project: str | None = None,
    group: str | None = None,
    name: str | None = None,
    callback: MetricsCallback | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Learn a policy from logs, in a simulator or both, and write the run to the folder `out`.

    Args:
        algorithm: such as `offbeat.IQL(expectile=0.8)` or `offbeat.SAC()`.
        data: a dataset, or anything that `load_dataset` reads without options.
        env: a Gymnasium id, a plant model or a factory. A run on logs alone takes only the action
            bounds, the time limit and its evaluations from it.
        steps: gradient updates on logs, or steps in `env` for a run that learns there from the
            start. By default 50,000, for DPC 1,000, or 0 before fine-tuning.
        init_from: a run, a checkpoint or a CORL checkpoint whose weights to start from.
        reward_from: an airl run or a reward file, whose reward replaces that of `env` and `data`.
        env_kwargs: settings for the environment's constructor.
        online_steps: fine-tune for this many steps in `env`.
        action_bounds: for a simulator whose actions are unbounded, or for `data` that is a path.
        skills: for Kant, a diayn run or policy file. Without it, DIAYN is trained first.
        model: for DPC, a stored plant model or its folder. Without it, one is fitted first.
        callback: is given each row of metrics. If it raises, the run goes on without it.
        overwrite: replace a run that `out` already holds.
        progress: show progress on standard error.

    The other arguments are the flags of `offbeat train`. Those that say how to read the logs go to
    `load_dataset`.

    Raises:
        InputError: before anything is compiled or written.
        DivergedError: when a loss turns NaN or infinite.
        KeyboardInterrupt: on Ctrl-C or SIGTERM, after a checkpoint.
    """
    arguments = {key: value for key, value in locals().items() if key in ARGUMENTS}
    context = _context(progress, callback)
    config, dataset = from_arguments(algorithm, arguments, progress)
    return start_run(
        config, as_path(out, "--out"), dataset, env, overwrite=overwrite, context=context
    )


def resume(
    run: PathLike,
    *,
    env: EnvSource | None = None,
    device: str | None = None,
    callback: MetricsCallback | None = None,
    progress: bool = True,
) -> Run:
    """Finish an interrupted run as if it had never stopped. A finished one is left alone.

    Args:
        env: for a run that was started with an environment factory, which no file can hold.
            Without it, a run on logs alone goes on without evaluations.
        device: by default as the run was started.
    """
    return resume_run(Run(run), env, device, _context(progress, callback))


def from_arguments(
    algorithm: Algorithm, arguments: Mapping[str, Any], progress: bool
) -> tuple[Config, Episodes | None]:
    """The config for some of `train`'s arguments, and the logs if they came as an object."""
    if not isinstance(algorithm, Algorithm):
        raise InputError(
            f"algorithm must be an instance such as offbeat.{advice.EXAMPLE}(), not {algorithm!r}."
        )
    data, env = arguments.get("data"), resolved(arguments.get("env"))
    if any(map(is_frame, data if isinstance(data, list | tuple) else [data])):
        data = load_dataset(
            data, env=with_kwargs(env, arguments.get("env_kwargs")), progress=progress
        )
    dataset = episodes_of(data) if isinstance(data, Dataset) else None
    if dataset and arguments.get("action_bounds") is not None:
        raise InputError("the data is read already. Give action_bounds to load_dataset instead.")
    values = {
        **arguments,
        "data": None if dataset else data,
        "env": env if isinstance(env, str) else None,
    }
    config = make_config(algorithm, values, frozenset(algorithm.changes()))
    for group in SkillSettings, ModelSettings:  # each is one regime's own
        if not isinstance(config.regime, group) and (given := [*group.pick(values).changes()]):
            raise does_nothing(given[0], algorithm)
    return config, dataset


def _context(progress: bool, callback: MetricsCallback | None) -> RunContext:
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of a row of metrics, not {callback!r:.60}.")
    return RunContext(progress, callback)
