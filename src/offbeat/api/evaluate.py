"""`evaluate`: in a simulator, or from logs."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from offbeat.base.errors import InputError
from offbeat.base.files import PathLike, as_path
from offbeat.base.settings import flag
from offbeat.data.checks import InferredBoundsWarning, find_warnings
from offbeat.data.dataset import Dataset, episodes_of
from offbeat.data.options import DataOptions
from offbeat.envs.make import EnvSource
from offbeat.evaluation.ope.alignment import check_is_fixed
from offbeat.evaluation.ope.loading import load_for
from offbeat.evaluation.ope.results import Estimate, EstimateSettings
from offbeat.evaluation.rollout import Evaluation, RolloutSettings, simulate, with_skill
from offbeat.policy.io import POLICY_FILE
from offbeat.policy.load import load_policy
from offbeat.policy.policy import Policy
from offbeat.runs import folder
from offbeat.runs.folder import Run

logger = logging.getLogger(__name__)

SHARED = "seed", "skill"  # the settings of rollouts that an estimate has too


@overload
def evaluate(policy: Policy | PathLike, *, env: EnvSource, **settings: Any) -> Evaluation: ...
@overload
def evaluate(policy: Policy | PathLike, *, data: Any, **settings: Any) -> Estimate: ...
def evaluate(  # type: ignore[misc]
    policy: Policy | PathLike,
    *,
    env: EnvSource | None = None,
    data: Any = None,
    episodes: int | None = None,
    seed: int = RolloutSettings.seed,
    max_episode_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    tasks: int | None = None,
    skill: int | None = None,
    video: PathLike | None = None,
    discount: float | None = None,
    stretch: int | None = None,
    steps: int | None = None,
    hidden: Sequence[int] | None = None,
    batch_size: int = EstimateSettings.batch_size,
    model: PathLike | None = None,
    exogenous: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    progress: bool = True,
) -> Evaluation | Estimate:
    """Run a policy (or a policy file, or a run folder's) in `env`, or judge it from `data`.

    In `env`, episode i is reset with seed `seed + i`. With `tasks`, and always for a policy that
    adapts, it is a meta-test: `episodes` in a row on each of that many held-out tasks of a family.

    Args:
        env: a Gymnasium id, a plant model or a factory. The result is an `Evaluation`.
        data: a dataset, or anything that `load_dataset` reads. The result is an `Estimate`,
            which a run folder keeps for its report.
        progress: show an estimate's progress on standard error.

    The other arguments are the flags of `offbeat evaluate`.
    """
    given = dict(locals())
    return measure(policy, env, data, given, progress)


def measure(
    policy: Policy | PathLike,
    env: EnvSource | None,
    data: Any,
    values: dict[str, Any],
    progress: bool = True,
) -> Evaluation | Estimate:
    """`evaluate`, with any settings and data options in `values`."""
    rollouts, settings = RolloutSettings.pick(values), EstimateSettings.pick(values)
    # They are checked as a whole later, since the policy's run may bring the --time that one needs.
    fields = DataOptions.fields()
    options = {
        n: values[n] for n in fields if values.get(n, fields[n].default) != fields[n].default
    }
    if (env is None) == (data is None):
        raise InputError(
            "give either --env ID, to run the policy in a simulator, or --data DATA, to estimate "
            "its value from logs."
        )
    if env is None:
        unused = rollouts.changed(*sorted(rollouts.fields().keys() - set(SHARED)))
    else:
        unused = [*settings.changes(), *options]
    if unused:
        source = "--data" if env is None else "--env"
        raise InputError(f"{flag(unused[0])} does nothing with {source}. Leave it out.")
    stored = None if isinstance(policy, Policy) else as_path(policy, "the policy")
    policy = with_skill(
        policy if isinstance(policy, Policy) else load_policy(policy), rollouts.skill
    )
    if env is not None:
        return simulate(policy, env, rollouts)
    check_is_fixed(policy)
    shown = data.warnings if isinstance(data, Dataset) else []
    data = (
        episodes_of(data)
        if isinstance(data, Dataset)
        else load_for(policy, data, options, progress)
    )

    from offbeat.dynamics.model import read_model
    from offbeat.evaluation.ope.estimator import Estimator  # rollouts need no JAX

    model = read_model(settings.model) if settings.model else None
    evidence = Estimator(policy, data, settings, rollouts.seed, progress, model)(policy)
    result = evidence.estimate
    # The bounds are the policy's, whatever was assumed about those of the data.
    notes = [w for w in find_warnings(data) if not isinstance(w, InferredBoundsWarning)]
    result = dataclasses.replace(result, warnings=[*notes, *result.warnings])
    for warning in result.warnings:
        if warning not in shown:
            logger.warning(warning)
    if stored and rollouts.skill is None:
        files = [Path(path).name for path in (data.recipe.paths if data.recipe else ())]
        _keep(evidence.to_json() | {"files": files}, stored)
    return result


def _keep(evidence: dict[str, Any], source: Path) -> None:
    """A run keeps the latest estimate of its final policy, and its report shows it."""
    place = source.parent if source.name == POLICY_FILE else source
    if not (folder.is_run(place) and Run(place).finished):
        return
    from offbeat.reports.run import keep_evidence

    try:
        keep_evidence(Run(place), evidence)
    except OSError as error:
        logger.warning(f"The estimate could not be kept in {place}: {error.strerror}.")
