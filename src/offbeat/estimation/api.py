"""`evaluate`: in a simulator, or from logs."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, overload

from offbeat.base.errors import InputError
from offbeat.base.files import PathLike
from offbeat.base.settings import flag
from offbeat.data.checks import OWN_RANGE
from offbeat.data.dataset import Dataset
from offbeat.data.options import DataOptions
from offbeat.envs.make import EnvSource
from offbeat.estimation.reading import load_for
from offbeat.estimation.results import Estimate, EstimateSettings
from offbeat.evaluation.rollout import Evaluation, RolloutSettings, simulate, with_skill
from offbeat.policy.adaptive import AdaptivePolicy
from offbeat.policy.load import load_policy
from offbeat.policy.policy import Policy
from offbeat.policy.skills import SkillPolicy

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
    progress: bool = True,
) -> Evaluation | Estimate:
    """Run a policy (or a policy file, or a run folder's) in `env`, or estimate its value on `data`.

    In `env`, episode i is reset with seed `seed + i`. With `tasks`, and always for a policy that
    adapts, it is a meta-test: `episodes` in a row on each of that many held-out tasks of a family.

    Args:
        env: a Gymnasium id or a factory. The result is an `Evaluation`.
        data: a dataset, or anything that `load_dataset` reads. The result is an `Estimate`.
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
    rollouts, options = RolloutSettings.pick(values), DataOptions.pick(values)
    settings = EstimateSettings.pick(values)
    if (env is None) == (data is None):
        raise InputError(
            "give either --env ID, to run the policy in a simulator, or --data DATA, to estimate "
            "its value from logs."
        )
    if env is None:
        idle = rollouts.changed(*sorted(rollouts.fields().keys() - set(SHARED)))
    else:
        idle = [*settings.changes(), *options.changes()]
    if idle:
        source = "--data" if env is None else "--env"
        raise InputError(f"{flag(idle[0])} does nothing with {source}. Leave it out.")
    policy = with_skill(
        policy if isinstance(policy, Policy) else load_policy(policy), rollouts.skill
    )
    if env is not None:
        return simulate(policy, env, rollouts)
    check_is_fixed(policy)
    shown = data.warnings if isinstance(data, Dataset) else []
    data = data if isinstance(data, Dataset) else load_for(policy, data, options, progress)

    from offbeat.estimation.judge import Judge  # rollouts need no JAX

    result = Judge(policy, data, settings, rollouts.seed, progress)(policy)
    # The bounds are the policy's, whatever was assumed about those of the data.
    notes = [warning for warning in data.warnings if not warning.startswith(OWN_RANGE)]
    result = dataclasses.replace(result, warnings=[*notes, *result.warnings])
    for warning in result.warnings:
        if warning not in shown:
            logger.warning(warning)
    return result


def check_is_fixed(policy: Policy) -> None:
    if isinstance(policy, AdaptivePolicy):
        raise InputError(
            "a policy that adapts acts on its own earlier episodes, which logs do not hold. "
            "Run it with: offbeat evaluate POLICY --env FAMILY"
        )
    if isinstance(policy, SkillPolicy):
        raise InputError(
            f"the policy has skills. Name one with --skill, from 0 to {policy.num_skills - 1}."
        )
