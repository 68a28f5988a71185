"""What can be exported, as functions with named and typed inputs, for any back end to trace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from offbeat.base.ops import Ops
from offbeat.policy.guard import guarded_step
from offbeat.policy.inputs import inputs_are_familiar, observations_of
from offbeat.policy.params import PolicyParams
from offbeat.policy.reward import RewardParams, reward_step
from offbeat.policy.step import Arrays, observe, step
from offbeat.spaces.rate_limit import Reach


class Port(NamedTuple):
    dtype: Any
    shape: tuple[int, ...] = ()  # after the batch axis


@dataclass(frozen=True)
class Signature:
    """`run` takes and gives (batch, columns). State comes in as NAME, and goes out as next_NAME."""

    name: str
    inputs: dict[str, Port]
    shapes: dict[str, tuple[int, ...]]  # of the outputs, in order
    run: Callable[[Ops, Arrays], Arrays]


def policy_signature(params: PolicyParams, dtype: Any, familiar: bool, guard: bool) -> Signature:
    """`dtype` is that of the observations. `action` is always the first output.

    A history has the last action in it, so such a policy holds that even without the `guard`.
    """
    observations, actions = params.own_observation.space, params.action.space
    inputs = {"observation": Port(dtype, params.input_space.shape)}
    shapes = {"action": actions.shape}
    if params.history:
        shapes["next_history"] = (params.history.steps * (observations.size + actions.size),)
        inputs |= {"history": Port(dtype, shapes["next_history"]), "reset": Port(bool)}
    if params.adaptation:
        encoder = params.adaptation.encoder
        inputs["belief"] = Port(np.float32, (encoder.memory_size,))
        inputs["noise"] = Port(np.float32, (encoder.latent_size,))
    if params.num_skills or params.skills:
        inputs["skill"] = Port(np.int64)
    if params.skills:
        shapes["next_skill"] = ()
    if familiar:
        shapes["familiar"] = ()
    if guard:
        inputs["last_action"], shapes["readable"] = Port(params.action.dtype, actions.shape), ()

    def run(ops: Ops, values: Arrays) -> Arrays:
        if guard:
            values = {**values, "last_action": _as_applied(ops, params, values["last_action"])}
        if guard or params.history:
            outputs, state = guarded_step(ops, params, values, values)
        else:
            rows = observations_of(ops, params, values["observation"])
            outputs, state = step(ops, params, values, {**values, "observation": rows})
        if familiar:
            known = inputs_are_familiar(ops, params, values["observation"])
            outputs = {**outputs, "familiar": known}
        return {**outputs, **_following(state)}

    return Signature("policy", inputs, shapes, run)


def observe_signature(params: PolicyParams, dtype: Any) -> Signature:
    """`policy.observe` for one step of each plant."""
    assert params.adaptation is not None
    inputs = {
        "belief": Port(np.float32, (params.adaptation.encoder.memory_size,)),
        "observation": Port(dtype, params.own_observation.space.shape),
        "action": Port(np.float32, params.action.space.shape),
        "reward": Port(np.float32),
    }
    if params.adaptation.next_observations:
        inputs["next_observation"] = inputs["observation"]
    return Signature(
        "observe",
        inputs,
        {"next_belief": inputs["belief"].shape},
        lambda ops, values: _following(observe(ops, params, values, values)),
    )


def reward_signature(params: RewardParams, dtype: Any) -> Signature:
    inputs = {"observation": Port(dtype, params.own_observation.space.shape)}
    if params.network.inputs == "state-action":
        inputs["action"] = Port(np.float32, params.action.space.shape)
    elif params.network.inputs == "state-next-state":
        inputs["next_observation"] = inputs["observation"]
        inputs |= {"terminated": Port(bool)} if params.network.absorbing else {}
    return Signature(
        "reward",
        inputs,
        {"reward": ()},
        lambda ops, values: {"reward": reward_step(ops, params, values)},
    )


def _as_applied(ops: Ops, params: PolicyParams, action: Any) -> Any:
    """`PolicyParams.as_applied`. A value that is not finite stays, since it means unknown."""
    space, known = params.action.space, 0 * action == 0
    finite = ops.where(known, action, 0)
    nearest = Reach(space, np.zeros(space.size), params.applied_ends)(finite, finite, ops)
    return ops.where(known, nearest, action)


def _following(state: Arrays) -> Arrays:
    return {f"next_{name}": value for name, value in state.items()}
