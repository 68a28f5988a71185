"""RLlib's CQL configs and tuned examples."""

import re
from collections.abc import Mapping
from typing import Any

from offbeat.base.errors import InputError, listing
from offbeat.base.settings import parse_boolean
from offbeat.envs import d4rl
from offbeat.importers.imported_config import ImportedConfig

# RLlib's dotted key, and offbeat's. Several were renamed between RLlib's versions.
RENAMED = {
    **{key: key for key in ("bc_iters", "temperature", "num_actions", "min_q_weight", "twin_q")},
    **{key: key for key in ("lagrangian", "lagrangian_thresh", "n_step", "tau", "grad_clip")},
    **{key: key for key in ("initial_alpha", "target_entropy", "prioritized_replay", "seed")},
    "gamma": "discount",
    "train_batch_size": "batch_size",
    "train_batch_size_per_learner": "batch_size",
    "optimization.actor_learning_rate": "actor_lr",
    "optimization.critic_learning_rate": "critic_lr",
    "optimization.entropy_learning_rate": "alpha_lr",
    **{key: key for key in ("actor_lr", "critic_lr", "alpha_lr")},
    "Q_model.fcnet_hiddens": "hidden",
    "q_model_config.fcnet_hiddens": "hidden",
    "policy_model.fcnet_hiddens": "actor_hidden",
    "policy_model_config.fcnet_hiddens": "actor_hidden",
    "replay_buffer_config.prioritized_replay": "prioritized_replay",
    **{
        f"{prefix}prioritized_replay_{theirs}": f"priority_{ours}"
        for prefix in ("", "replay_buffer_config.")
        for theirs, ours in (("alpha", "alpha"), ("beta", "beta"), ("eps", "epsilon"))
    },
    "actions_in_input_normalized": "normalized_actions",
    "horizon": "max_episode_steps",
    "evaluation_num_episodes": "eval_episodes",
    "evaluation_duration": "eval_episodes",
    "input": "data",
    "input_": "data",
    "env": "env",
}

DEFAULTS = {
    "bc_iters": 20_000,
    "temperature": 1.0,
    "num_actions": 10,
    "min_q_weight": 5.0,
    "discount": 0.99,
    "tau": 0.005,
    "batch_size": 256,
    "initial_alpha": 1.0,
    "actor_lr": 3e-4,
    "critic_lr": 3e-4,
    "alpha_lr": 3e-4,
    "hidden": [256, 256],
    "penalty_gradient": "exact",
    "actor_schedule": "constant",
    "normalize_observations": False,
    "reward_normalization": "none",
}
# Keys that offbeat's own configs never have.
_RLLIB_ONLY = {key.split(".")[0] for key, ours in RENAMED.items() if key != ours} | {
    "framework",
    "num_workers",
    "num_gpus",
    "learning_starts",
    "timesteps_per_iteration",
    "evaluation_interval",
    "normalize_actions",
}
_MAX_KEYS = 10_000


def recognizes(values: Mapping[str, Any]) -> bool:
    return "algorithm" not in values and bool(_RLLIB_ONLY & values.keys() or _experiments(values))


def translate(values: Mapping[str, Any]) -> ImportedConfig:
    """A config or a tuned example, with RLlib's defaults for what it leaves out."""
    flat = _flatten(_unwrap(values))
    result = ImportedConfig({}, defaults=DEFAULTS)
    result.notes.append("Read as an RLlib CQL config, so unset keys take RLlib's defaults.")
    if "Prioritized" in str(flat.get("replay_buffer_config.type")):
        result.values["prioritized_replay"] = bool(flat.pop("replay_buffer_config.type"))
    # RLlib's TensorFlow CQL clips each tensor, and its PyTorch one each optimiser's whole gradient.
    if flat.get("grad_clip") and flat.pop("framework", "tf") != "torch":
        result.values["grad_clip_per"] = "tensor"
    ignored = []
    for key, value in flat.items():
        if key in RENAMED and not _has_no_effect(key, value, flat):
            if value not in (None, "auto"):
                result.values[RENAMED[key]] = _only_choice(key, value)
        elif not key.endswith("fcnet_activation"):
            ignored.append(key)
        elif value != "relu":
            ignored.append(f"{key} (offbeat's networks use relu, not {value})")
    # offbeat refuses a setting whose switch is off, where RLlib lets it lie.
    for switch, prefix in ("lagrangian", "lagrangian_thresh"), ("prioritized_replay", "priority_"):
        if not parse_boolean(result.values.get(switch)):
            ignored += [key for key in flat if RENAMED.get(key, "").startswith(prefix)]
            result.values = {k: v for k, v in result.values.items() if not k.startswith(prefix)}
    # RLlib sizes its networks apart. Where they agree, --hidden must change both.
    actor_hidden = result.values.pop("actor_hidden", DEFAULTS["hidden"])
    if actor_hidden != result.merged()["hidden"]:
        result.values["actor_hidden"] = actor_hidden
    _translate_sources(result)
    result.ignore("RLlib", ignored)
    return result


def _experiments(values: Mapping[str, Any]) -> list[str]:
    names = (name for name in values if name.replace("-", "_") != "env_kwargs")
    nested = (name for name in names if isinstance(values[name], dict))
    return [name for name in nested if {"run", "config"} & values[name].keys()]


def _unwrap(values: Mapping[str, Any]) -> dict[str, Any]:
    """The config inside a tuned example's {name: {env, run, stop, config}}."""
    names = _experiments(values)
    if not names:
        return dict(values)
    if len(values) > 1:
        raise InputError(f"it has several entries: {listing(values)}. Keep one experiment.")
    experiment = dict(values[names[0]])
    algorithm = experiment.pop("run", "CQL")
    if str(algorithm).upper() != "CQL":
        raise InputError(f"its `run` is {algorithm!r}. Give a config for CQL.")
    config = experiment.pop("config", None) or {}
    if not isinstance(config, dict):
        raise InputError("its `config` is not a mapping. Indent `key: value` lines under it.")
    return experiment | config


def _flatten(values: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        nested = isinstance(value, dict) and value and "grid_search" not in value
        # YAML's aliases can make a mapping that holds itself, or doubles at each level.
        if nested and name not in RENAMED and name.count(".") < 2:
            flat |= _flatten(value, f"{name}.")
        else:
            flat[name] = value
        if len(flat) > _MAX_KEYS:
            raise InputError(f"it has more than {_MAX_KEYS:,} keys. Check that it is a config.")
    return flat


def _has_no_effect(key: str, value: Any, flat: Mapping[str, Any]) -> bool:
    if key == "evaluation_duration":
        return value == "auto" or flat.get("evaluation_duration_unit", "episodes") != "episodes"
    return RENAMED[key] == "data" and value == "sampler"


def _only_choice(key: str, value: Any) -> Any:
    if not isinstance(value, dict) or "grid_search" not in value:
        return value
    choices = value["grid_search"]
    if not isinstance(choices, list) or len(choices) != 1:
        raise InputError(f"{key} is a grid search, and this is one run. Give it one value.")
    return choices[0]


def _translate_sources(result: ImportedConfig) -> None:
    """Turn RLlib's `input` and `env` into a path and a Gymnasium id."""
    values = result.values
    source = values.get("data")
    if isinstance(source, list) and len(source) == 1:
        source = values["data"] = source[0]
    if isinstance(source, str) and source.startswith("d4rl."):
        del values["data"]
        values["env"] = source.removeprefix("d4rl.")
        result.notes.append(f"RLlib's input {source} is not downloaded: --data gives its file.")
    elif source is not None and not isinstance(source, str):
        del values["data"]
        result.notes.append("RLlib's input names several sources, so --data must give the logs.")
    env = str(values.get("env"))
    if ".d4rl_env." in env:
        values["env"] = env.rpartition(".")[2].replace("_", "-") + "-v0"
    elif env == "Pendulum-v0":
        values["env"] = "Pendulum-v1"
        result.notes.append("Gymnasium has no Pendulum-v0; using Pendulum-v1.")
    elif re.fullmatch(r"[A-Z]\w+-v[23]", env) and d4rl.reference_scores(env):
        values["env"] = env[:-1] + "5"
        result.notes.append(f"Gymnasium cannot run {env}; using {values['env']}.")
