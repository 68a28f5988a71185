"""What a user can say about a plant model. Importing this does not import JAX."""

from dataclasses import dataclass
from typing import ClassVar

from offbeat.base.errors import InputError
from offbeat.base.settings import Settings, setting

MODEL_FILE = "model.safetensors"
MOST_STEPS = 3000
KEEP_HELP = (
    "Safety limits, as formulas such as 'T <= 328'. dpc learns to keep them, and no policy that "
    "breaks one more than the present controller does is called better."
)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """Where the plant model of a run or an estimate comes from."""

    title: ClassVar[str] = "plant model"

    model: str | None = setting(
        None, "A folder that offbeat model wrote, or a dpc run. Without it, a model is fitted."
    )
    exogenous: tuple[str, ...] | None = setting(
        None,
        "The observations that no action affects, such as set points, weather and prices, or "
        "none. They are replayed from the log. By default they are found from the data.",
    )

    def __post_init__(self) -> None:
        # Here the word means that there are none, not that they are yet to be found.
        if self.exogenous is not None and self.exogenous in ("none", "None", [], ()):
            object.__setattr__(self, "exogenous", ("none",))
        super().__post_init__()
        if self.model and self.exogenous:
            raise InputError(
                "--exogenous does nothing with --model, which has its own. Leave it out."
            )


@dataclass(frozen=True, kw_only=True)
class FitSettings(Settings):
    hidden: tuple[int, ...] = setting(
        (32, 32),
        "The widths of the hidden layers of each member of the ensemble.",
        at_least=1,
        at_most=1024,
    )
    steps: int | None = setting(
        None,
        "Gradient updates of each member's network, and 0 gives a linear ARX model. Default: "
        f"{MOST_STEPS}, and fewer for short logs.",
        at_least=0,
        at_most=10_000_000,
    )
    seed: int = setting(
        0, "The seed of the bootstrap samples and the initial weights.", at_least=0, below=2**32
    )
