"""A policy's parameters as arrays and JSON. A checkpoint holds the same entries beside its own."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.policy.actors import (
    ContinuousActor,
    ContinuousKind,
    DiscreteActor,
    DiscreteKind,
    MixedActor,
)
from offbeat.policy.encoder import Encoder
from offbeat.policy.mlp import layers_from
from offbeat.policy.ood import OODDetector
from offbeat.policy.params import Actor, Adaptation, PolicyParams
from offbeat.policy.residual import INCREMENTAL, IncrementalActor, ResidualMLP
from offbeat.spaces.action_transforms import ActionTransform, action_transform
from offbeat.spaces.actions import Heads
from offbeat.spaces.history import History
from offbeat.spaces.kinds import Group, from_json
from offbeat.spaces.rate_limit import RateLimit
from offbeat.spaces.transforms import ObservationTransform

POLICY_FILE = "policy.safetensors"
# The file's `head` is the actor's kind, or this for a policy that adapts.
_ADAPTIVE = "adaptive"
# Or this, so that an offbeat which would not enforce the limit refuses the policy.
_RATE_LIMITED = "rate-limited"


def pack(params: PolicyParams) -> store.Stored:
    info, arrays = pack_transforms(params.observation, params.action)
    info |= {
        "head": params.actor.kind,
        "observation_names": params.observation_names,
        "action_names": params.action_names,
        "provenance": params.provenance,
    }
    optional = {
        "labels": params.labels,
        "num_skills": params.num_skills,
        "period": params.period,
        "formulas": params.formulas,
        "missing_values": params.missing_values,
        "history": params.history and dataclasses.asdict(params.history),
    }
    info |= {key: value for key, value in optional.items() if value}
    arrays |= store.nest("actor", params.actor.to_arrays())
    if params.ood:
        arrays |= store.nest("familiar", vars(params.ood))
    if params.adaptation:
        settings = dict(vars(params.adaptation))
        encoder = settings.pop("encoder")
        info |= {"head": _ADAPTIVE, "bottleneck": encoder.bottleneck, "adaptation": settings}
        arrays |= store.nest("encoder", encoder.to_arrays())
    if params.rate_limit:
        limit = {"head": info["head"], "max_move": params.rate_limit.moves}
        info |= {"head": _RATE_LIMITED, "rate_limit": limit}
    if params.skills:
        skills = pack(params.skills)
        info["skills"] = skills.info
        arrays |= store.nest("skills", skills.arrays)
    return store.Stored("policy", info, arrays)


def unpack(stored: store.Stored) -> PolicyParams:
    info, arrays = stored.info, stored.arrays
    observation, action = unpack_transforms(stored)
    kind, heads, adaptation, skills = info["head"], action.spec.heads, None, None
    if limit := info.get("rate_limit"):
        kind, limit = limit["head"], RateLimit(action.space, tuple(limit["max_move"]))
    if kind == _ADAPTIVE:
        encoder = Encoder.from_arrays(info["bottleneck"], store.under("encoder", arrays))
        kind, adaptation = "squashed", Adaptation(encoder, **info["adaptation"])
    if "skills" in info:
        skills = unpack(store.Stored("policy", info["skills"], store.under("skills", arrays)))
        kind, heads = "categorical", Heads((skills.num_skills,))
    history, ood = info.get("history"), store.under("familiar", arrays)
    return PolicyParams(
        _actor(kind, heads, store.under("actor", arrays)),
        observation,
        action,
        history=history and History(history["steps"], tuple(history["rest"])),
        num_skills=info.get("num_skills", 0),
        adaptation=adaptation,
        skills=skills,
        ood=OODDetector(**ood) if ood else None,
        observation_names=info["observation_names"] and tuple(info["observation_names"]),
        action_names=info["action_names"] and tuple(info["action_names"]),
        labels={name: tuple(labels) for name, labels in info.get("labels", {}).items()},
        provenance=info["provenance"],
        period=info.get("period"),
        formulas=info.get("formulas", {}),
        missing_values=info.get("missing_values", {}),
        rate_limit=limit,
    )


def _actor(kind: Any, heads: Heads | None, arrays: Mapping[str, np.ndarray]) -> Actor:
    if kind in typing.get_args(ContinuousKind):
        return ContinuousActor.from_arrays(kind, arrays)
    if kind in typing.get_args(DiscreteKind) and heads:
        return DiscreteActor.from_arrays(kind, heads, arrays)
    if kind == MixedActor.kind and heads:
        return MixedActor(heads, layers_from(arrays), arrays.get("log_std"))
    if kind in INCREMENTAL:
        return IncrementalActor(ResidualMLP.from_arrays(arrays), heads)
    raise InputError(f"this offbeat cannot run a {kind!r} policy. Upgrade offbeat.")


def pack_transforms(
    observation: ObservationTransform, action: ActionTransform
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    info = {
        "observation_space": observation.space.to_json(),
        "action_space": action.space.to_json(),
    }
    return info, {"observation/mean": observation.mean, "observation/scale": observation.scale}


def unpack_transforms(stored: store.Stored) -> tuple[ObservationTransform, ActionTransform]:
    action_space = from_json(stored.info["action_space"])
    assert not isinstance(action_space, Group)
    observation = ObservationTransform(
        from_json(stored.info["observation_space"]),
        stored.arrays["observation/mean"],
        stored.arrays["observation/scale"],
    )
    return observation, action_transform(action_space)
