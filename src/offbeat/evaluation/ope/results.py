"""What an estimate from logs takes and gives. Importing this does not import JAX."""

from dataclasses import dataclass
from typing import Any, Literal

from offbeat.base.formatting import span
from offbeat.base.settings import setting
from offbeat.dynamics.settings import ModelSettings
from offbeat.policy.policy import Policy

Verdict = Literal["better", "worse", "unclear"]

FEWEST_EPISODES = 10
USUAL_DISCOUNT = 0.99
CAVEAT = (
    "This is a bootstrap confidence interval over episodes. It does not cover the fitted network's "
    "own error, actions that the behaviour policy never tried, or anything that the logged "
    "observations leave out."
)
MODEL_CAVEAT = (
    "This is a forecast from a model of the plant. Its confidence interval covers the spread of "
    "the ensemble's members and of the logged segments. It does not cover conditions that the "
    "logs never met, so try the policy under supervision first."
)


@dataclass(frozen=True, kw_only=True)
class EstimateSettings(ModelSettings):
    discount: float | None = setting(
        None,
        "The discount factor γ. By default it is the policy's own, or else 0.99.",
        at_least=0,
        below=1,
    )
    keep: tuple[str, ...] | None = setting(
        None,
        "Safety limits, as formulas such as 'T <= 328', beside any of the policy's own run. No "
        "policy that breaks one more than the present controller does is called better.",
    )
    stretch: int | None = setting(
        None,
        "Cut a long log into episodes of this many steps, each with a first state of its own.",
        at_least=1,
    )
    steps: int | None = setting(
        None,
        "The number of updates of fitted Q evaluation (FQE). By default it is 200 / (1 - "
        "discount), from 5000 to 200000. With this, --hidden or --batch-size, FQE estimates the "
        "values even where the plant model is reliable.",
        at_least=10,
        below=2**31,
    )
    hidden: tuple[int, ...] | None = setting(
        None,
        "The widths of FQE's hidden layers. By default they follow the number of inputs.",
        at_least=1,
        at_most=65_536,
    )
    batch_size: int = setting(
        256, "The number of transitions in each of FQE's updates.", at_least=1, at_most=1_048_576
    )

    @property
    def asks_for_fqe(self) -> bool:
        return bool(self.changed("steps", "hidden", "batch_size"))

    def discount_for(self, policy: Policy) -> float:
        own = policy.provenance.get("hyperparameters", {}).get("discount", 1)
        usual = own if own < 1 else USUAL_DISCOUNT
        return usual if self.discount is None else self.discount


@dataclass(frozen=True)
class Estimate:
    """A verdict against the present controller, and discounted values from the logs' first states.

    Figures are in the plant's units, and intervals are 95%.
    """

    value: float | None  # None if it diverged
    interval: tuple[float, float] | None  # None then too, and with too few episodes
    logged_value: float
    gain_interval: tuple[float, float] | None  # of `value` less `logged_value`
    discount: float
    episodes: int
    action_gap: float
    logged_action_gap: float
    unsupported: float
    trusted: bool  # there is an interval, and no sign that it misleads
    warnings: list[str]
    verdict: Verdict = "unclear"
    reason: str = ""  # for the verdict. Without one, the verdict follows from the gain.
    method: Literal["fqe", "model"] = "fqe"  # of the discounted values
    # The plant model's forecast, where it can be relied on.
    reward_per_step: float | None = None
    present_reward_per_step: float | None = None
    gain_per_step_interval: tuple[float, float] | None = None
    travel: float | None = None  # the actuators' movement over the present controller's
    runs_away: bool | None = None  # under a lasting disturbance that the present controller holds
    # For each safety limit, how often and how far the policy and the present controller break it.
    limits: list[dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        if self.reason:
            return
        verdict, reason = "unclear", next(iter(self.warnings), "There is no interval.")
        if self.trusted and self.gain_interval:
            low, high = self.gain_interval
            verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
            reason = f"FQE puts the discounted gain over the logs at {span(self.gain_interval)}."
        object.__setattr__(self, "verdict", verdict)
        object.__setattr__(self, "reason", reason)

    @property
    def caveat(self) -> str:
        return CAVEAT if self.reward_per_step is None else MODEL_CAVEAT
