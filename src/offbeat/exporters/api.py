"""`export`: ONNX, C and FMUs, kept only once they have been seen to agree with NumPy."""

import json
import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.base.extras import need
from offbeat.base.files import PathLike, as_path, output_file, replacing
from offbeat.evaluation.rollout import with_skill
from offbeat.exporters import signatures, verify
from offbeat.policy.load import load_policy
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import NO_OOD_DETECTOR, Policy, params_of
from offbeat.policy.reward import Reward, RewardParams, load_reward, reward_params_of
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
    # As a share of the action's range, or of another output's size. None if it was not checked.
    largest_error: float | None


def export(
    source: Policy | Reward | PathLike,
    path: PathLike,
    *,
    skill: int | None = None,
    familiar: bool | None = None,
    double: bool = False,
    guard: bool = False,
) -> list[Exported]:
    """Write a policy as ONNX, C or an FMU, after checking it against NumPy. A reward is ONNX only.

    NAME.c comes with NAME.h and NAME_test.c. As ONNX, a policy that adapts gives a second file,
    NAME.observe.onnx, which updates its belief.

    Args:
        source: a policy or a reward, a file of either, or a run folder for its policy.
        path: its suffix chooses the target: .onnx, .c or .fmu.
        skill: fix a diayn policy's skill, in place of an input for it.
        familiar: build the policy's `is_familiar` in. By default C and FMUs have it, and ONNX not.
        double: make ONNX take observations as float64, as the others do.
        guard: give ONNX the input `last_action` and the output `readable`, as the others have.
    """
    file = output_file(path, "the exported file", ".onnx", ".c", ".fmu")
    if file.suffix.lower() == ".onnx":
        return _to_onnx(source, file, skill, bool(familiar), double, guard)
    if double or guard:
        raise InputError(
            f"{'--double' if double else '--guard'} is for ONNX, since C and FMUs always have it. "
            "Leave it out."
        )
    if isinstance(policy := _opened(source), Reward):
        raise InputError("a reward can be exported only as ONNX. Give a file that ends in .onnx.")
    return [_to_c(params_of(with_skill(policy, skill)), file, familiar)]


def _to_c(params: PolicyParams, file: Path, familiar: bool | None) -> Exported:
    from offbeat.exporters import c, compiler, fmu

    as_fmu, name = file.suffix.lower() == ".fmu", c.identifier_of(file)
    if params.num_skills:
        raise InputError(
            "in C, a diayn policy has one skill. Name it with --skill, from 0 to "
            f"{params.num_skills - 1}."
        )
    if params.adaptation and as_fmu:
        raise InputError(
            f"a {'kant' if params.skills else 'pearl'} policy needs rewards and episodes, which an "
            "FMU has no way to take. Export it as C or ONNX."
        )
    if familiar and params.ood is None:
        raise InputError(f"--familiar: {NO_OOD_DETECTOR}")
    familiar = params.ood is not None and familiar is not False
    files = c.to_c(params, name if as_fmu else file.stem, name, familiar)
    contents = {} if as_fmu else {file.with_name(n): text.encode() for n, text in files.items()}
    for place in contents:
        if place.exists() and not (
            place.is_file() and place.read_bytes().startswith(c.MARK.encode())
        ):
            raise InputError(f"{place} exists, and offbeat did not write it. Give another name.")
    found, error = compiler.find_compiler(), None
    with tempfile.TemporaryDirectory() as folder:
        if found:
            error = compiler.largest_error(found, Path(folder), files)
        else:
            mend = (
                "The FMU has only its sources" if as_fmu else f"Run {file.stem}_test.c to check it"
            )
            logger.warning(f"No C compiler was found, so the C was not checked. {mend}.")
        if as_fmu:
            contents = {file: fmu.to_fmu(params, name, files, found, Path(folder))}
    _write(contents)
    observations, actions = c.columns_of(params)
    inputs = {"observation": f"double[{len(observations)}]"}
    outputs = {"action": f"double[{len(actions)}]", "status": "int"}
    return Exported(str(file), [column.name for column in observations], inputs, outputs, error)


def _write(contents: dict[Path, bytes]) -> None:
    for place, content in contents.items():
        with replacing(place) as temporary:
            temporary.write_bytes(content)


def _to_onnx(
    source: Policy | Reward | PathLike,
    file: Path,
    skill: int | None,
    familiar: bool,
    double: bool,
    guard: bool,
) -> list[Exported]:
    for module in "onnx", "onnxruntime":
        need(module, "onnx", "export", "onnx onnxruntime")
    from offbeat.exporters import onnx

    source, dtype = _opened(source), np.float64 if double else np.float32
    params: PolicyParams | RewardParams
    if isinstance(source, Reward):
        if guard:
            raise InputError("--guard does nothing for a reward. Leave it out.")
        if familiar or skill is not None:
            raise InputError("--skill and --familiar do nothing for a reward. Leave them out.")
        params, names = reward_params_of(source), None
        files = {file: signatures.reward_signature(params, dtype)}
        metadata: dict[str, Any] = {"absorbing_reward": source.absorbing_reward}
    else:
        params = params_of(with_skill(source, skill))
        if familiar and params.ood is None:
            raise InputError(f"--familiar: {NO_OOD_DETECTOR}")
        files = {file: signatures.policy_signature(params, dtype, familiar, guard)}
        if params.adaptation:
            files[file.with_suffix(".observe.onnx")] = signatures.observe_signature(params, dtype)
        names, metadata = params.observation_names, _metadata(params)
    names = names or tuple(column_names(params.own_observation.space, "observation"))
    if not double:
        _warn_if_coarse(params.own_observation, names)
    space = params.own_observation.space
    if isinstance(params, PolicyParams) and params.formulas:
        names, space = params.input_names or (), params.input_space

    metadata |= {
        "observation_names": names,
        "observation_space": space.to_json(),
        "action_space": params.action.space.to_json(),
    }
    results, contents = [], {}
    for place, signature in files.items():
        model = onnx.to_onnx(signature, {key: json.dumps(value) for key, value in metadata.items()})
        contents[place] = model.SerializeToString()
        error = verify.largest_error(signature, params, onnx.runtime(model))
        if not error <= verify.TOLERANCE:
            raise InputError(
                f"ONNX Runtime differs from NumPy by {error:.2g} of the range, over the limit of "
                f"{verify.TOLERANCE:g}, so nothing was written. Huge weights or observations that "
                "were not standardised magnify rounding: check the run, or deploy with NumPy."
            )
        inputs, outputs = onnx.describe(model.graph.input), onnx.describe(model.graph.output)
        results.append(Exported(str(place), list(names), inputs, outputs, error))
    _write(contents)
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


def _metadata(params: PolicyParams) -> dict[str, Any]:
    held = params.skills and params.adaptation and params.adaptation.skill_hold
    return {
        "action_names": params.action_names or column_names(params.action.space, "action"),
        "labels": params.labels,
        "provenance": params.provenance,
        **({"skill_hold": held} if held else {}),
        **({"max_move": params.rate_limit.moves} if params.rate_limit else {}),
        **({"period": params.period} if params.period else {}),
    }
