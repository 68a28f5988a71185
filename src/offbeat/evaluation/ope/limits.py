"""How often and how far a policy breaks each safety limit, beside the present controller."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from offbeat.base.formatting import number
from offbeat.base.shapes import Float
from offbeat.dynamics.limits import FAR

RARE = 0.01  # a limit that is broken in a smaller share of the steps counts as kept
# The worst is one step's, and often a set point's doing, so this share more is no difference.
_ONE_STEP = 0.1


@dataclass(frozen=True)
class Violations:
    """An excess is how far the limit is broken, in the units of its two sides."""

    share: float  # of the steps
    mean_excess: float  # over those steps
    largest_excess: float  # the mean of each member's largest

    @classmethod
    def of(
        cls,
        excess: Float[np.ndarray, "members steps"],
        alive: Float[np.ndarray, "members steps"],
        weights: Float[np.ndarray, "steps"],
    ) -> Self:
        likely = (alive > 0.5) & (weights > 0) & (excess > 0)
        weights = alive * weights
        broken = weights * (excess > 0)
        mean = (broken * excess).sum() / (broken.sum() or 1)
        largest = np.where(likely, excess, 0).max(axis=1).mean()
        return cls(float(broken.sum() / weights.sum()), float(mean), float(largest))

    def exceed(self, other: "Violations") -> bool:
        """More often, further in all, or clearly further at the worst."""
        ours, theirs = (
            np.array([one.share, one.share * one.mean_excess, one.largest_excess])
            for one in (self, other)
        )
        return bool((ours > theirs * (1 + np.array([1e-6, 1e-6, _ONE_STEP]))).any())

    def __str__(self) -> str:
        if not self.share:
            return "in no step"
        share = f"{self.share:.1%}" if self.share >= 0.001 else "under 0.1%"
        if self.largest_excess > FAR / 100:
            return f"in {share} of the steps, counting those in which it has no value"
        return (
            f"in {share} of the steps, by {number(self.mean_excess)} on average and "
            f"{number(self.largest_excess)} at most"
        )


def limit_entry(text: str, ours: Violations, present: Violations) -> dict[str, object]:
    """An entry of an estimate's `limits`."""
    theirs = {f"present_{name}": value for name, value in vars(present).items()}
    return {"limit": text, **vars(ours), **theirs}


def violations_in(entry: dict[str, object], prefix: str = "") -> Violations:
    return Violations(**{n: entry[prefix + n] for n in Violations.__dataclass_fields__})  # type: ignore[arg-type]


def limit_rows(entries: list[dict[str, object]] | None) -> dict[str, object]:
    """A line for each limit, for a table of facts."""
    return {
        f"limit {entry['limit']}": f"broken {violations_in(entry)} "
        f"(the present controller: {violations_in(entry, 'present_')})"
        for entry in entries or ()
    }
