"""CORL's IQL configs and flags."""

from collections.abc import Mapping
from typing import Any

from offbeat.base.errors import InputError
from offbeat.base.settings import parse_boolean
from offbeat.envs import d4rl
from offbeat.importers.imported_config import ImportedConfig

# CORL's name, and offbeat's.
RENAMED = {
    "iql_tau": "expectile",
    "iql_deterministic": "deterministic",
    "vf_lr": "value_lr",
    "qf_lr": "critic_lr",
    "normalize": "normalize_observations",
    "max_timesteps": "steps",
    "eval_freq": "eval_every",
    "n_episodes": "eval_episodes",
    "load_model": "init_from",
}
IGNORED = "buffer_size", "checkpoints_path", "device"

# What CORL does where its file is silent, or has no key at all.
DEFAULTS = {
    "steps": 1_000_000,
    "eval_every": 5000,
    "eval_episodes": 10,
    "hidden": [256, 256],
    "batch_size": 256,
    "discount": 0.99,
    "tau": 0.005,
    "expectile": 0.7,
    "beta": 3.0,
    "deterministic": False,
    "actor_lr": 3e-4,
    "critic_lr": 3e-4,
    "value_lr": 3e-4,
    "actor_schedule": "cosine",
    "observation_epsilon": 1e-3,
    "reward_normalization": "none",
}


def recognizes(values: Mapping[str, Any]) -> bool:
    # One generic key such as `name` or `normalize` is more likely a slip in an offbeat config,
    # and must not bring in a million steps.
    own = {*RENAMED, "normalize_reward", "checkpoints_path", "buffer_size"} - {"normalize"}
    return "algorithm" not in values and bool(own & values.keys())


def translate(values: Mapping[str, Any]) -> ImportedConfig:
    """A whole CORL file, with CORL's defaults for what it leaves out."""
    result = ImportedConfig({}, defaults=DEFAULTS)
    for key, value in values.items():
        unset = value in (None, "") and key in ("actor_dropout", "load_model")
        if not unset and key not in (*IGNORED, "normalize_reward"):
            result.values[RENAMED.get(key, key)] = value
    result.notes.append("Read as a CORL IQL config, so unset keys take CORL's defaults.")
    if "normalize_reward" in values:
        reward = translate_reward(values["normalize_reward"], values.get("env"))
        result.values |= reward.values
        result.notes += reward.notes
    if result.values.get("actor_dropout") and not parse_boolean(result.merged()["deterministic"]):
        result.notes.append("CORL ignores actor_dropout for a Gaussian actor; offbeat applies it.")
    result.ignore("CORL", [key for key in IGNORED if key in values])
    return result


def translate_reward(normalize_reward: Any, env: Any) -> ImportedConfig:
    """The explicit transform for what CORL picks by the environment's name."""
    wanted = parse_boolean(normalize_reward)
    if wanted is None:
        raise InputError(f"normalize_reward must be true or false, not {normalize_reward!r}.")
    domain = d4rl.domain_of(str(env)) if wanted else None
    by_range = domain in ("halfcheetah", "hopper", "walker2d")
    values: dict[str, Any] = {"reward_normalization": "return-range" if by_range else "none"}
    meaning = f"--reward-normalization {values['reward_normalization']}"
    if domain == "antmaze":
        values["reward_offset"] = -1.0
        meaning += " --reward-offset -1"
    context = f" with env {env}" if wanted else ""
    note = f"CORL's normalize_reward: {str(wanted).lower()}{context} becomes {meaning}."
    return ImportedConfig(values, [note])
