"""A policy's step that holds its last action when it cannot read its inputs."""

from offbeat.base.ops import Ops
from offbeat.policy.inputs import inputs_are_readable, observations_of
from offbeat.policy.params import PolicyParams
from offbeat.policy.step import Arrays, last_action, past_steps, step

# What a guarded step says of its inputs.
FAMILIAR, UNFAMILIAR, UNREADABLE = 0, 1, 2


def guarded_step(
    ops: Ops, params: PolicyParams, state: Arrays, inputs: Arrays
) -> tuple[Arrays, Arrays]:
    """`step` on the policy's own inputs, with the output `readable`.

    Where that is false, the state stays as it was, and the action is `last_action`, or else the
    history's newest.
    """
    readable = inputs_are_readable(ops, params, inputs["observation"])
    # Any harmless row will do, since its result is not used.
    usual = params.own_observation.usual_row
    rows = ops.where(readable, observations_of(ops, params, inputs["observation"]), usual)
    inputs, before = {**inputs, "observation": rows}, dict(state)
    outputs, after = step(ops, params, state, inputs)
    if params.history:
        before["history"] = past_steps(ops, params.history, state, inputs)
    last = last_action(params, before.get("history"), inputs)
    kept = {name: ops.where(readable, value, before[name]) for name, value in after.items()}
    return {"action": ops.where(readable, outputs["action"], last), "readable": readable}, kept
