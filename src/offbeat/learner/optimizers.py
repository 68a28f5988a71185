"""Optax's optimisers as text, such as `adamw weight_decay=0.01`, so that a config can hold one."""

import functools
import inspect
import json
from typing import Any

import jax
import numpy as np
import optax

from offbeat.base.errors import InputError, suggest
from offbeat.base.keywords import parse_keywords

_FLAG = "--optimizer"


@functools.cache
def _optimizers() -> dict[str, Any]:
    functions = (
        member
        for module in (optax.contrib, optax)
        for member in inspect.getmembers(module, inspect.isfunction)
    )
    return {n: f for n, f in functions if "learning_rate" in inspect.signature(f).parameters}


def as_text(optimizer: Any) -> Any:
    """The text for `optax.sgd` or `functools.partial(optax.sgd, momentum=0.9)`."""
    if isinstance(optimizer, str):
        return optimizer
    function, keywords = optimizer, {}
    if isinstance(optimizer, functools.partial) and not optimizer.args:
        function, keywords = optimizer.func, optimizer.keywords
    for name, known in _optimizers().items():
        if known is function:
            values = parse_keywords(keywords, _FLAG).items()
            return " ".join(
                [name, *(f"{k}={json.dumps(v, separators=(',', ':'))}" for k, v in values)]
            )
    raise InputError(
        "optimizer must be one of Optax's own, not yet given a rate, so that the run can store it: "
        "optax.sgd, or functools.partial(optax.sgd, momentum=0.9)."
    )


def make_optimizer(text: str, rate: float) -> optax.GradientTransformation:
    name, *words = text.split() or [""]
    if name not in _optimizers():
        hint = suggest(name, _optimizers()) or " Name one of Optax's, such as adam or sgd."
        raise InputError(f"{_FLAG} {name!r} is unknown.{hint}")
    return _optimizers()[name](learning_rate=rate, **parse_keywords(words, _FLAG))


@functools.cache
def check_optimizer(text: str) -> None:
    """Refuse one that has unknown settings, or needs more than gradients, as L-BFGS does."""

    def step(weights: jax.Array) -> Any:
        optimizer = make_optimizer(text, 1.0)
        return optimizer.update(weights, optimizer.init(weights), weights)

    try:
        kept = jax.eval_shape(step, np.ones((2, 2), np.float32))
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{_FLAG} {text} cannot be used: {error}. Give another.") from None
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(kept)):
        raise InputError(f"{_FLAG} {text} draws random numbers of its own. Give another.")
    if text.startswith("schedule_free"):
        raise InputError(f"{_FLAG} {text} trains other weights than it would deploy. Give another.")
