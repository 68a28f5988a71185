"""A policy's step that holds its last action when it cannot read its inputs."""

from typing import Any

from offbeat.base.ops import Ops
from offbeat.policy.inputs import inputs_are_readable, observations_of
from offbeat.policy.params import PolicyParams
from offbeat.policy.step import Arrays, newest_action, step

# What a guarded step says of its inputs.
FAMILIAR, UNFAMILIAR, UNREADABLE = 0, 1, 2


def guarded_step(
    ops: Ops, params: PolicyParams, state: Arrays, inputs: Arrays
) -> tuple[Arrays, Arrays]:
    """`step` on the policy's own inputs, with the output `readable`.

    Where that is false, the state stays as it was, and the action is the last one again.
    """
    readable = inputs_are_readable(ops, params, inputs["observation"])
    # Any harmless row will do, since its result is not used.
    usual = params.own_observation.usual_row
    rows = ops.where(readable, observations_of(ops, params, inputs["observation"]), usual)
    inputs, last = {**inputs, "observation": rows}, inputs.get("last_action")
    if params.history:
        state = {**state, "history": _past_steps(ops, params, state, inputs)}
        inputs, last = {"observation": rows}, newest_action(params, state["history"])
    if params.rate_limit:
        last = ops.clip(last, *params.action.nearest(params.action.space.ends))
    outputs, after = step(ops, params, state, inputs)
    kept = {name: ops.where(readable, value, state[name]) for name, value in after.items()}
    return {"action": ops.where(readable, outputs["action"], last), "readable": readable}, kept


def _past_steps(ops: Ops, params: PolicyParams, state: Arrays, inputs: Arrays) -> Any:
    """The history, with any `last_action` that is finite in place of the policy's own.

    At a `reset`, the plant is taken to have rested under that action.
    """
    past, history, rows = state["history"], params.history, inputs["observation"]
    assert history is not None
    past = ops.where(inputs["reset"], history.at_rest(rows, ops), past)
    if "last_action" not in inputs:
        return past
    given, start = inputs["last_action"].astype(past.dtype), rows.shape[-1]
    last = ops.where(0 * given == 0, given, newest_action(params, past))
    parts = [past[..., :start], last]
    parts += [past[..., start + last.shape[-1] :]] if history.steps > 1 else []
    return ops.where(
        inputs["reset"], history.at_rest(rows, ops, last), ops.concatenate(parts, axis=-1)
    )
