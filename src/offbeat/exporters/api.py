"""`export`: ONNX files, kept only once they have been seen to agree with NumPy."""

import json
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.base.extras import need
from offbeat.base.files import PathLike, as_path, output_file, replacing
from offbeat.evaluation.rollout import with_skill
from offbeat.policy.adaptive import AdaptivePolicy
from offbeat.policy.io import load_policy
from offbeat.policy.policy import NO_RECORD, Policy
from offbeat.policy.reward import Reward, load_reward
from offbeat.spaces.kinds import column_names
from offbeat.spaces.transforms import ObservationTransform

logger = logging.getLogger(__name__)

_COARSE = 1e-3  # of a column's spread: a step of float32 that a policy could feel


@dataclass(frozen=True)
class Exported:
    path: str
    observation_names: list[str]  # the columns of `observation`, in order
    inputs: dict[str, str]  # each one's type and shape
    outputs: dict[str, str]
    largest_error: float  # as a share of the action's range, or of another output's size


def export(
    source: Policy | Reward | PathLike,
    path: PathLike,
    *,
    skill: int | None = None,
    familiar: bool = False,
    double: bool = False,
) -> list[Exported]:
    """Write a policy or a learned reward as ONNX, after checking it with ONNX Runtime.

    A policy that adapts gives a second file, NAME.observe.onnx, which updates its belief.

    Args:
        source: a policy or a reward, a file of either, or a run folder for its policy.
        skill: fix a diayn policy's skill, in place of an input for it.
        familiar: add the output `familiar`, which is the policy's `is_familiar`.
        double: take observations as float64.
    """
    file = output_file(path, "the ONNX file", ".onnx")
    for module in "onnx", "onnxruntime":
        need(module, "onnx", "export", "onnx onnxruntime")
    from offbeat.exporters import graphs, verify

    source, dtype = _opened(source), np.float64 if double else np.float32
    if isinstance(source, Reward):
        if familiar or skill is not None:
            raise InputError("--skill and --familiar do nothing for a reward. Leave them out.")
        transform, names = source._observation_transform, None
        made = {file: (graphs.reward_graph(source, dtype), verify.reward_trials(source, dtype))}
    else:
        source = with_skill(source, skill)
        if familiar and source._familiarity is None:
            raise InputError(f"--familiar: {NO_RECORD}")
        transform, names = source._plain, source.observation_names
        graph = graphs.policy_graph(source, dtype, familiar)
        made = {file: (graph, verify.policy_trials(source, dtype))}
    if isinstance(source, AdaptivePolicy):
        observing = graphs.observe_graph(source, dtype), verify.observe_trials(source, dtype)
        made[file.with_suffix(".observe.onnx")] = observing
    names = names or tuple(column_names(transform.space, "observation"))
    if not double:
        _warn_if_coarse(transform, names)

    metadata = {key: json.dumps(value) for key, value in _metadata(source, names).items()}
    results, contents = [], {}
    for place, (graph, tried) in made.items():
        model = graph.model(metadata)
        contents[place] = model.SerializeToString()
        error = verify.largest_error(contents[place], tried)
        if not error <= verify.TOLERANCE:
            raise InputError(
                f"ONNX Runtime differs from NumPy by {error:.2g} of the range, over the limit of "
                f"{verify.TOLERANCE:g}, so nothing was written. Huge weights or observations that "
                "were not standardised magnify rounding: check the run, or deploy with NumPy."
            )
        inputs, outputs = _ports(model.graph.input), _ports(model.graph.output)
        results.append(Exported(str(place), list(names), inputs, outputs, error))
    for place, content in contents.items():
        with replacing(place) as temporary:
            temporary.write_bytes(content)
    return results


def _opened(source: Policy | Reward | PathLike) -> Policy | Reward:
    if isinstance(source, Policy | Reward):
        return source
    path = as_path(source, "the policy")
    is_reward = (
        path.is_file() and store.read(path, "policy", "checkpoint", "reward").kind == "reward"
    )
    return load_reward(path) if is_reward else load_policy(path)


def _warn_if_coarse(transform: ObservationTransform, names: tuple[str, ...]) -> None:
    steps = np.spacing(np.abs(transform.mean).astype(np.float32)) / transform.scale
    steps = np.where(transform.widths, 0, steps)
    if steps.max() > _COARSE:
        logger.warning(
            f"{names[steps.argmax()]} varies so little for its size that float32 rounds it by "
            f"{steps.max():.1%} of its spread. To take float64 observations, give --double."
        )


def _metadata(source: Policy | Reward, names: tuple[str, ...]) -> dict[str, Any]:
    spaces = {
        "observation_names": names,
        "observation_space": source.observation_space.to_json(),
        "action_space": source._action_transform.space.to_json(),
    }
    if isinstance(source, Reward):
        return spaces | {"absorbing_reward": source.absorbing_reward}
    held = isinstance(source, AdaptivePolicy) and source._skills and source._adaptation.skill_hold
    return spaces | {
        "action_names": source.action_names or column_names(source.action_space, "action"),
        "labels": source.labels,
        "provenance": source.provenance,
        **({"skill_hold": held} if held else {}),
    }


def _ports(values: Any) -> dict[str, str]:
    from onnx.helper import tensor_dtype_to_np_dtype

    return {
        value.name: f"{tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)}"
        f"[{', '.join(d.dim_param or str(d.dim_value) for d in value.type.tensor_type.shape.dim)}]"
        for value in values
    }
