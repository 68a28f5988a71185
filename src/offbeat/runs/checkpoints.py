"""Checkpoints: the whole training state, with the policy of that moment beside it."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base import store
from offbeat.policy.io import pack, unpack
from offbeat.policy.params import PolicyParams
from offbeat.policy.reward import Reward, pack_network, unpack_reward
from offbeat.runs.folder import CHECKPOINTS, STEP_FILE
from offbeat.spaces.transforms import RewardTransform, Scalers

logger = logging.getLogger(__name__)

BEST = "best.safetensors"
KEPT = 2


@dataclass
class Progress:
    """What the trainer knows that the device does not."""

    step: int = 0
    logged_step: int = -1  # the last row of metrics.jsonl
    best_step: int | None = None
    best_return: float | None = None
    train_seconds: float = 0.0
    online_seconds: float = 0.0  # the part of that in a simulator
    compile_seconds: float = 0.0
    warnings: list[str] = dataclasses.field(default_factory=list)


@dataclass(frozen=True)
class OnlineState:
    """The replay buffer and the unfinished episodes of a run that learns in a simulator."""

    info: dict[str, Any]
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True)
class Checkpoint:
    policy: PolicyParams
    reward_scaler: RewardTransform
    arrays: dict[str, np.ndarray]  # the compiled block's carry
    progress: Progress
    warned: list[str]  # the types of its warnings, each of which is given once
    config: dict[str, Any]
    data_fingerprint: str
    online: OnlineState | None = None
    reward: Reward | None = None  # one that the run is learning

    @property
    def scalers(self) -> Scalers:
        own = self.policy
        transforms = own.observation, own.action, self.reward_scaler
        return Scalers(*transforms, own.history, own.num_skills, own.rate_limit)

    def write(self, path: Path) -> None:
        policy = pack(self.policy)
        info = policy.info | {
            "reward_transform": dataclasses.asdict(self.reward_scaler),
            "ledger": dataclasses.asdict(self.progress),
            "warned": self.warned,
            "config": self.config,
            "data_fingerprint": self.data_fingerprint,
        }
        arrays = policy.arrays | store.nest("carry", self.arrays)
        if self.reward:
            reward = pack_network(self.reward)
            info, arrays = info | reward.info, arrays | reward.arrays
        if self.online:
            info["online"] = self.online.info
            arrays |= store.nest("online", self.online.arrays)
        store.write(path, store.Stored("checkpoint", info, arrays))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        stored = store.read(path, "checkpoint")
        info = stored.info
        return cls(
            policy=unpack(stored),
            reward_scaler=RewardTransform(**info["reward_transform"]),
            arrays=store.under("carry", stored.arrays),
            progress=Progress(**info["ledger"]),
            warned=info.get("warned", _warned(info["ledger"]["warnings"])),
            config=info["config"],
            data_fingerprint=info["data_fingerprint"],
            online=OnlineState(info["online"], store.under("online", stored.arrays))
            if "online" in info
            else None,
            reward=unpack_reward(stored),
        )


def _warned(warnings: list[str]) -> list[str]:
    """The types of warnings in a checkpoint from before they were stored."""
    starts = {"ValueRangeWarning": "Q-values have left", "DriftWarning": "An observation has left"}
    return [name for name, start in starts.items() if any(w.startswith(start) for w in warnings)]


def save_latest(folder: Path, checkpoint: Checkpoint) -> Path:
    """Write the checkpoint, then remove all but the one before it. Each one's reward stays."""
    path = folder / CHECKPOINTS / f"step-{checkpoint.progress.step:010d}.safetensors"
    # The reward of a run that has made no update is random.
    if checkpoint.reward and checkpoint.arrays["state/step"]:
        checkpoint.reward.save(path.with_name(path.name.replace("step", "reward")))
    checkpoint.write(path)
    # Any with a later step are damaged ones that resuming passed over.
    kept = [file for file in _newest_first(folder) if file.name <= path.name][:KEPT]
    for file in _newest_first(folder):
        if file not in kept:
            file.unlink()
    return path


def save_best(folder: Path, checkpoint: Checkpoint) -> None:
    checkpoint.write(folder / CHECKPOINTS / BEST)


def load_latest(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if the run has written none."""
    files = _newest_first(folder)
    for file in files:
        try:
            return Checkpoint.read(file)
        except store.DamagedFileError:
            if file == files[-1]:
                raise
            logger.warning(f"{file} is damaged. Using the checkpoint before it.")
    return None


def _newest_first(folder: Path) -> list[Path]:
    files = (folder / CHECKPOINTS).glob("*")
    return sorted((file for file in files if STEP_FILE.fullmatch(file.name)), reverse=True)
