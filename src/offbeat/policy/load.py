"""Opening a stored policy of any kind."""

import dataclasses
import logging
import os

from offbeat.base import store
from offbeat.base.errors import InputError
from offbeat.base.files import as_path
from offbeat.base.formatting import quoted
from offbeat.policy.adaptive import AdaptivePolicy
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.io import POLICY_FILE, unpack
from offbeat.policy.params import PolicyParams
from offbeat.policy.policy import Policy, params_of
from offbeat.policy.skills import SkillPolicy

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
    policy = make_policy(unpack(store.read(file, "policy", "checkpoint")))
    if caution := policy.provenance.get("caution"):
        logger.warning(f"{file}: {caution}")
    return policy


def without_formulas(policy: Policy) -> Policy:
    """The policy over its own observations, for logs in which they are already computed."""
    if not (params := params_of(policy)).formulas:
        return policy
    return make_policy(dataclasses.replace(params, formulas={}))


def make_policy(params: PolicyParams) -> Policy:
    if params.adaptation:
        return AdaptivePolicy(params)
    kind = HistoryPolicy if params.history else SkillPolicy if params.num_skills else Policy
    return kind(params)
