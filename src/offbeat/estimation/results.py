"""What an estimate from logs takes and gives. Importing this does not import JAX."""

from dataclasses import dataclass

from offbeat.base.settings import Settings, setting

FEWEST_EPISODES = 10
USUAL_DISCOUNT = 0.99
CAVEAT = (
    "The interval is for the luck of which episodes were logged. It does not cover the fitted "
    "network's own error, actions that the logs never tried, or anything that the logged "
    "observations leave out."
)


@dataclass(frozen=True, kw_only=True)
class EstimateSettings(Settings):
    discount: float | None = setting(
        None,
        "How much the next step counts. By default the policy's own, or else 0.99.",
        at_least=0,
        below=1,
    )
    stretch: int | None = setting(
        None,
        "Take each this many steps of a long log as an episode, with a first state of its own.",
        at_least=1,
    )
    steps: int | None = setting(
        None,
        "Updates of the fitted Q. Default: 200 / (1 - discount), from 5000 to 200000.",
        at_least=10,
        below=2**31,
    )
    hidden: tuple[int, ...] | None = setting(
        None, "Its hidden layers. By default they follow the inputs.", at_least=1, at_most=65_536
    )
    batch_size: int = setting(256, "Transitions in each update.", at_least=1, at_most=1_048_576)


@dataclass(frozen=True)
class Estimate:
    """Discounted values from the logs' first states, in the plant's units. Intervals are 95%."""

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
