"""CORL's IQL checkpoints, as offbeat's networks."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from offbeat.base.errors import InputError, about
from offbeat.base.yaml_file import read_yaml
from offbeat.importers import corl_config
from offbeat.importers.torch_file import read_torch_file
from offbeat.spaces.action_transforms import ContinuousActionTransform

# Each layer's (in, out) weight and its bias.
Layers = list[tuple[np.ndarray, np.ndarray]]

_UNIT_SETTINGS = (
    "normalize_observations",
    "observation_epsilon",
    "reward_normalization",
    "reward_offset",
)

CORL_ALGORITHM = "iql"  # the only one whose checkpoints are read


@dataclass(frozen=True)
class CorlCheckpoint:
    actor: Layers
    log_std: np.ndarray | None
    critics: tuple[Layers, Layers]
    value: Layers
    settings: dict[str, Any]  # the offbeat settings that these weights assume

    @property
    def observation_size(self) -> int:
        return len(self.actor[0][0])

    @property
    def action_size(self) -> int:
        return len(self.actor[-1][1])

    def weights(self, action: ContinuousActionTransform) -> dict[str, np.ndarray]:
        """The arrays under the names that they have in IQL's state."""
        actor = _named("net/", self.actor) | (
            {} if self.log_std is None else {"log_std": self.log_std}
        )
        critics: dict[str, np.ndarray] = {}
        for index, ((weight, bias), *rest) in enumerate(self.critics):
            # CORL's critics take raw actions. Fold the change of units into the first layer.
            of_state, of_action = np.split(weight, [self.observation_size])
            weight = np.vstack([of_state, action.radius[:, None] * of_action])
            critics |= _named(f"{index}/", [(weight, bias + action.center @ of_action), *rest])
        groups = {
            "networks/actor": actor,
            "networks/critics": critics,
            "networks/value": _named("", self.value),
        }
        return {
            f"{group}/{name}": array.astype(np.float32)
            for group, arrays in groups.items()
            for name, array in arrays.items()
        }


def read_corl_checkpoint(path: Path) -> CorlCheckpoint:
    with about(path):
        saved = read_torch_file(path)
        if not isinstance(saved, dict) or not all(
            isinstance(saved.get(key), dict) for key in ("actor", "qf", "vf")
        ):
            raise InputError("it has no actor, qf and vf, so it is not CORL's IQL checkpoint.")
        actor, log_std = _layers(saved["actor"], "net"), saved["actor"].get("log_std")
        critics = _layers(saved["qf"], "q1"), _layers(saved["qf"], "q2")
        value = _layers(saved["vf"], "v")
        if len(critics[0][0][0]) != len(actor[0][0]) + len(actor[-1][1]):
            raise InputError("its critics do not fit its actor. Give CORL's IQL checkpoint.")
    settings = _saved_settings(path.with_name("config.yaml")) | {
        "hidden": [len(bias) for _, bias in actor[:-1]],
        "deterministic": log_std is None,
        "layer_norm": False,
    }
    return CorlCheckpoint(actor, log_std, critics, value, settings)


def _saved_settings(config_file: Path) -> dict[str, Any]:
    """The units that CORL trained in. It writes its config beside its checkpoints."""
    values = corl_config.DEFAULTS
    if config_file.is_file():
        with about(config_file):
            saved = read_yaml(config_file)
            if corl_config.recognizes(saved):
                values = corl_config.translate(saved).merged()
    return {key: values[key] for key in _UNIT_SETTINGS if key in values}


def _layers(state: Mapping[Any, Any], network: str) -> Layers:
    # Activations and dropout take up indices too, so only the order of the indices counts.
    pattern = re.compile(rf"{network}\.net\.([0-9]+)\.weight")
    indices = sorted(int(found[1]) for key in state if (found := pattern.fullmatch(str(key))))
    layers = [
        (
            np.asarray(state[f"{network}.net.{i}.weight"]).T,
            np.asarray(state.get(f"{network}.net.{i}.bias")),
        )
        for i in indices
    ]
    fits = all(
        weight.ndim == 2 and bias.shape == weight.shape[1:] and weight.dtype.kind == "f"
        for weight, bias in layers
    ) and all(len(a[1]) == len(b[0]) for a, b in itertools.pairwise(layers))
    if len(layers) < 2 or not fits:
        raise InputError(f"its network {network!r} is not an MLP of CORL's IQL.")
    if not all(np.isfinite(array).all() for layer in layers for array in layer):
        raise InputError(
            f"its network {network!r} holds NaN or infinity. Use an earlier checkpoint."
        )
    return layers


def _named(prefix: str, layers: Layers) -> dict[str, np.ndarray]:
    return {
        f"{prefix}layers/{index}/{name}": array
        for index, layer in enumerate(layers)
        for name, array in zip(("weight", "bias"), layer, strict=True)
    }
