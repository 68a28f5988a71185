"""A policy's step, written once for every runtime.

`state` and `inputs` are dicts of arrays whose last axis has the columns. Their names are those of
an exported policy's inputs.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base.ops import Ops
from offbeat.policy.params import PolicyParams

Arrays = Mapping[str, Any]

# Of skills that act alike, as at a bound, the first counts, whatever a runtime's rounding.
_SAME_DISTANCE = 1e-4


def step(
    ops: Ops,
    params: PolicyParams,
    state: Arrays,
    inputs: Arrays,
    rng: np.random.Generator | None = None,
) -> tuple[Arrays, Arrays]:
    """The outputs, and the entries of the state that change. With `rng`, NumPy's policy explores.

    state   history     the earlier observations and actions, newest first
            belief      what `observe` has gathered; or `latent`, the draw from it, if that is kept
            skill       the skill to hold, or -1 to choose one
    inputs  observation
            skill       the skill to follow
            noise       the standard normal draw that turns the belief into a latent variable
    """
    rows, history, adaptation = inputs["observation"], params.history, params.adaptation
    if history:
        past = state["history"]
        x = params.observation(ops.concatenate([rows, past], axis=-1), ops)
    else:
        x = params.own_observation(rows, ops)
    if params.num_skills:
        x = ops.concatenate([x, _one_hot_skill(ops, params, inputs["skill"])], axis=-1)
    if adaptation:
        if "latent" in state:
            latent = ops.broadcast(state["latent"], rows)
        else:
            latent = adaptation.encoder.belief(state["belief"], ops).draw(inputs["noise"])
        x = ops.concatenate([x, latent], axis=-1)

    output = params.actor.act(x, ops) if rng is None else params.actor.sample(x, rng)

    if params.skills:
        chosen = {"skill": ops.where(state["skill"] < 0, output, state["skill"])}
        return step(ops, params.skills, {}, {**inputs, **chosen})[0], chosen
    action = params.action.to_env(output, ops)
    if not history:
        return {"action": action}, {}
    if params.rate_limit:
        action = params.rate_limit(action, newest_action(params, past), ops)
    return {"action": action}, {"history": history.push(past, rows, action, ops)}


def newest_action(params: PolicyParams, past: Any) -> Any:
    start = params.own_observation.space.size
    return past[..., start : start + params.action.space.size]


def is_familiar(ops: Ops, params: PolicyParams, rows: Any) -> Any:
    """One column that says whether each observation is in distribution. NaN is not."""
    assert params.ood is not None
    x = params.own_observation.encode(rows, ops)
    inside = params.ood.contains(x, ops)
    return with_known_categories(ops, params, x, inside)


def with_known_categories(ops: Ops, params: PolicyParams, x: Any, rows: Any) -> Any:
    """Those of the `rows`, which are finite, whose discrete columns all have known values."""
    if not (columns := np.count_nonzero(params.own_observation.widths)):
        return rows
    # A value that a discrete column never had leaves its one-hot vector empty.
    marked = ops.where(rows, x, 0) * params.own_observation.is_one_hot
    return marked.sum(axis=-1, keepdims=True) > columns - 0.5


def observe(ops: Ops, params: PolicyParams, state: Arrays, inputs: Arrays) -> Arrays:
    """The state of a policy that adapts, after one more transition."""
    assert params.adaptation is not None
    row = context(ops, params, inputs)
    return {"belief": params.adaptation.encoder.read(state["belief"], row, ops)}


def context(ops: Ops, params: PolicyParams, inputs: Arrays) -> Any:
    """Transitions as the encoder reads them: [s, a, r], then any s', then any one-hot skill.

    The inputs are `observation`, `action`, `reward`, `next_observation` and, if known, `skill`.
    """
    adaptation, action = params.adaptation, params.action.to_network(inputs["action"], ops)
    assert adaptation is not None
    parts = [
        params.own_observation(inputs["observation"], ops),
        action,
        ops.standardize(inputs["reward"], adaptation.reward_center, 1 / adaptation.reward_scale),
    ]
    if adaptation.next_observations:
        parts.append(params.own_observation(inputs["next_observation"], ops))
    if params.skills:
        skill = inputs["skill"] if "skill" in inputs else _nearest_skill(ops, params, inputs)
        parts.append(_one_hot_skill(ops, params.skills, skill))
    return ops.concatenate(parts, axis=-1)


def _nearest_skill(ops: Ops, params: PolicyParams, inputs: Arrays) -> Any:
    """The skill whose action is nearest, so that anyone's experience can be observed."""
    assert params.skills is not None
    taken, distances = params.action.to_network(inputs["action"], ops), []
    for skill in range(params.skills.num_skills):
        given = {**inputs, "skill": ops.broadcast(np.array([skill]), taken)}
        action = step(ops, params.skills, {}, given)[0]["action"]
        gap = params.action.to_network(action, ops) - taken
        distances.append((gap * gap).sum(axis=-1, keepdims=True))
    return ops.argmin(ops.concatenate(distances, axis=-1), _SAME_DISTANCE)


def _one_hot_skill(ops: Ops, params: PolicyParams, skill: Any) -> Any:
    return ops.one_hot(skill, np.arange(params.num_skills))
