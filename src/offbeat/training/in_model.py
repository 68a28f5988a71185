"""What a run takes from its environment when that is a plant model."""

import dataclasses
from typing import Any

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.formatting import spelled
from offbeat.base.settings import flag
from offbeat.envs.info import EnvInfo
from offbeat.learner.algorithm import Algorithm, Spec
from offbeat.runs.config import Config
from offbeat.training.regimes.registry import regime_class

# The discount's horizon, in the plant's response times, and its limits in steps.
_RESPONSE_TIMES, _HORIZONS = 2, (10, 200)


def with_model_defaults(config: Config, env: EnvInfo, online: bool) -> tuple[Config, list[str]]:
    """The settings that the user left open follow the plant. With them, a note that says so."""
    model, algorithm = env.model, config.algorithm
    assert model is not None
    if not online or config.run.init_from or "history" in regime_class(algorithm).unused:
        return config, []
    horizon = np.clip(_RESPONSE_TIMES * model.response_time, *_HORIZONS)
    usual: dict[str, Any] = {
        "discount": round(1 - 1 / float(horizon), 3),
        # A history adds inputs, and no more to learn.
        "hidden": algorithm.widths(Spec(env.observation_space.size, env.action_space.size, 0)),
        "reward_normalization": "std",
    }
    taken = {
        name: value
        for name, value in usual.items()
        if name not in config.chosen and getattr(algorithm, name, value) != value
    }
    config = dataclasses.replace(config, algorithm=dataclasses.replace(algorithm, **taken))
    if model.history and not (config.data.history or "history" in config.chosen):
        config, taken = (
            config.with_values(history=model.history),
            {"history": model.history, **taken},
        )
    words = ", ".join(f"{flag(name)} {spelled(value)}" for name, value in taken.items())
    return config, [f"Taken from the plant model: {words}."] * bool(taken)


def refuse_unrewarded(algorithm: Algorithm) -> None:
    if algorithm._needs_rewards:
        raise InputError(
            f"{algorithm.name} needs rewards, and the plant model has none. Fit it again with "
            "--reward FORMULA, or give --reward-from."
        )
