"""Opening a stored policy of any kind."""

import functools
import logging
import os
import typing

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.base.files import as_path
from offbeat.base.formatting import quoted
from offbeat.policy import adaptive
from offbeat.policy.actor import Actor, Head
from offbeat.policy.adaptive import Adaptation, AdaptivePolicy
from offbeat.policy.chooser import ChoiceHead, DiscreteActor
from offbeat.policy.encoder import Encoder
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.ood import OODDetector
from offbeat.policy.policy import POLICY_FILE, Policy, unpack_transforms
from offbeat.policy.residual import IncrementalActor, ResidualMLP
from offbeat.policy.skills import SkillPolicy
from offbeat.spaces.heads import Heads
from offbeat.spaces.history import History

logger = logging.getLogger(__name__)


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Open a policy file, a checkpoint, or a run folder's final policy."""
    file = as_path(path, "the policy")
    if file.is_dir():
        folder, file = file, file / POLICY_FILE
        if not file.exists():
            unfinished = (folder / "checkpoints").is_dir()
            mend = f"Finish the run with: offbeat resume {quoted(folder)}" if unfinished else ""
            raise InputError(f"{folder} has no {POLICY_FILE}. {mend or 'Give a run folder.'}")
    elif not file.exists():
        raise InputError(f"{file}: no such file or folder. Give a policy file or a run folder.")
    policy = unpack(store.read(file, "policy", "checkpoint"))
    if caution := policy.provenance.get("caution"):
        logger.warning(f"{file}: {caution}")
    return policy


def unpack(stored: store.Stored) -> Policy:
    policy = (_unpack_adaptive if stored.info["head"] == adaptive.HEAD else _unpack_fixed)(stored)
    policy._familiarity = OODDetector.from_arrays(store.under("familiar", stored.arrays))
    return policy


def _unpack_fixed(stored: store.Stored) -> Policy:
    info = stored.info
    head, arrays = info["head"], store.under("actor", stored.arrays)
    if head not in (*typing.get_args(Head), *typing.get_args(ChoiceHead), IncrementalActor.head):
        raise InputError(f"this offbeat cannot run a {head!r} policy. Upgrade offbeat.")
    observation, action = unpack_transforms(stored)
    observation_names, action_names = info["observation_names"], info["action_names"]
    kind: typing.Callable[..., Policy] = SkillPolicy if "num_skills" in info else Policy
    if history := info.get("history"):
        kind = functools.partial(
            HistoryPolicy, history=History(history["steps"], tuple(history["rest"]))
        )
    return kind(
        DiscreteActor.from_arrays(head, action.heads, arrays)
        if action.heads
        else IncrementalActor(ResidualMLP.from_arrays(arrays))
        if head == IncrementalActor.head
        else Actor.from_arrays(head, arrays),
        observation,
        action,
        observation_names and tuple(observation_names),
        action_names and tuple(action_names),
        info["provenance"],
        {name: tuple(labels) for name, labels in info.get("labels", {}).items()},
    )


def _unpack_adaptive(stored: store.Stored) -> AdaptivePolicy:
    info, arrays = stored.info, store.under("actor", stored.arrays)
    skills, controller = (
        None,
        typing.cast(Actor | DiscreteActor, Actor.from_arrays("squashed", arrays)),
    )
    if "skills" in info:
        nested = store.Stored("policy", info["skills"], store.under("skills", stored.arrays))
        skills = typing.cast(SkillPolicy, unpack(nested))
        controller = DiscreteActor.from_arrays("categorical", Heads((skills.num_skills,)), arrays)
    return AdaptivePolicy(
        controller,
        *unpack_transforms(stored),
        Encoder.from_arrays(info["bottleneck"], store.under("encoder", stored.arrays)),
        Adaptation(**info["adaptation"]),
        skills,
        info["provenance"],
    )
