"""What a user can say about a dataset that its file does not."""

from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class DataOptions(Settings):
    action_bounds: tuple[float, ...] | None = setting(
        None,
        "LOW HIGH for all action dimensions, or a pair for each. By default the environment's "
        "or the file's bounds, else the data's range.",
    )
    normalized_actions: bool = setting(
        False, "The file stores actions in [-1, 1], and the plant takes the bounds."
    )
    time_limit: int | None = setting(
        None,
        "An end flag at this step of an episode is a truncation. By default the environment's.",
        at_least=1,
    )
    action_type: Literal["continuous", "discrete"] | None = setting(
        None,
        "discrete makes each action column a choice among its logged values. By default the "
        "environment or the file decides, else integers are discrete and floats continuous.",
    )

    def __post_init__(self) -> None:
        if _is_low_and_high(self.action_bounds):
            lows, highs = (np.ravel(bound) for bound in cast(Any, self.action_bounds))
            object.__setattr__(self, "action_bounds", list(zip(lows, highs, strict=True)))
        super().__post_init__()
        bounds = self.action_bounds or ()
        if bounds and self.action_type == "discrete" and not self.normalized_actions:
            raise InputError("discrete actions have no bounds. Leave --action-bounds out.")
        if len(bounds) % 2:
            raise InputError(
                f"--action-bounds takes LOW HIGH pairs, but got {len(bounds)} numbers. "
                "Give one pair, or a pair for each action dimension."
            )
        for low, high in zip(bounds[::2], bounds[1::2], strict=True):
            if low >= high:
                raise InputError(
                    f"--action-bounds has the pair {low:g} {high:g}. Put each low bound before "
                    "its larger high bound: LOW HIGH LOW HIGH ..."
                )


def _is_low_and_high(bounds: Any) -> bool:
    """Whether the bounds are two arrays, as in (space.low, space.high), and not a list of pairs."""
    return (
        isinstance(bounds, tuple | list)
        and len(bounds) == 2
        and all(isinstance(bound, np.ndarray) for bound in bounds)
        and bounds[0].shape == bounds[1].shape
    )
