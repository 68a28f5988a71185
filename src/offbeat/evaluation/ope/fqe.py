"""An estimate with its intervals, and the reasons not to trust it."""

import functools
import math

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from offbeat.algorithms.fqe import FQE
from offbeat.base.errors import InputError, count
from offbeat.data.episodes import Episodes
from offbeat.data.subsets import split_episodes
from offbeat.evaluation.ope.alignment import matched
from offbeat.evaluation.ope.fqe_fitter import FQEFitter
from offbeat.evaluation.ope.results import FEWEST_EPISODES, Estimate, EstimateSettings
from offbeat.evaluation.ope.support import Neighbourhoods
from offbeat.policy.batch import actions_at
from offbeat.policy.policy import Policy, params_of

# Past these shares of the states, an estimate is not trusted, or is withheld.
MOST_UNSUPPORTED = 0.2
MOST_IMPOSSIBLE = 0.1
# Its last movement may be this share of the spread of the logs' values.
_SETTLED = 0.25


class FQEEstimator:
    """Estimates on one dataset, for `policy` and any others with its spaces and history."""

    def __init__(
        self, policy: Policy, data: Episodes, settings: EstimateSettings, seed: int, progress: bool
    ) -> None:
        check_has_rewards(data)
        data = matched(policy, data)
        self.discount = settings.discount_for(policy)
        stretch = settings.stretch or _usual_stretch(data, self.discount)
        self.data = split_episodes(data, stretch) if stretch else data
        steps = settings.steps or min(max(5000, round(200 / (1 - self.discount))), 200_000)
        algorithm = FQE(
            discount=self.discount, hidden=settings.hidden, batch_size=settings.batch_size
        )
        self._fitter = FQEFitter(self.data, algorithm, steps, seed, progress)
        self._neighbourhoods = Neighbourhoods(self.data)

    def __call__(
        self, policy: Policy, episodes: Int[np.ndarray, "asked"] | None = None
    ) -> Estimate:
        """From the first states of these episodes, or of all.

        Q and the logs' own value come from all, either way: a policy cannot have overfitted those.
        """
        data, fitter = self.data, self._fitter
        act = functools.partial(actions_at, params_of(policy))
        everyone = np.arange(data.num_episodes)
        episodes = everyone if episodes is None else episodes
        fit = fitter.of_policy(act, data.first_rows()[episodes])
        values, logged = fitter.mean(fit.values, episodes), fitter.mean(fitter.logged, everyone)
        support, warnings = self._neighbourhoods.support(act), []
        enough, diverged = data.num_episodes >= FEWEST_EPISODES, fit.impossible > MOST_IMPOSSIBLE
        moved = abs(values[0] - fit.earlier.mean())
        noise = np.nanstd(values[1:]) if enough else 0.0
        if diverged:
            warnings.append(
                f"The estimate diverged, so there is none: in {fit.impossible:.0%} of the logged "
                "states, the policy's action is given a value that no rewards could add up to. The "
                "logs say too little about its actions. Try a lower --discount."
            )
        elif moved > max(_SETTLED / fitter.scalers.reward.scale, 2 * noise):
            warnings.append(
                f"The estimate has not settled: it moved by {moved:.3g} in the last 40% of its "
                f"{fitter.steps:,} updates. Give more --steps, or a lower --discount."
            )
        elif fitter.steps < (needed := self._fewest_steps()):
            warnings.append(
                f"The estimate has not settled: {fitter.steps:,} updates cannot carry a reward "
                f"back far enough. Give --steps {needed} or more, or a lower --discount."
            )
        if support.unsupported > MOST_UNSUPPORTED:
            warnings.append(
                f"Do not trust the estimate: in {support.unsupported:.0%} of the logged states, "
                "the policy's action is far from all that were logged in similar states, so its "
                "effect is a guess. Keep the policy nearer the logs, or log more varied actions."
            )
        if not enough:
            warnings.append(
                f"There is no interval, since that needs {FEWEST_EPISODES} episodes and the logs "
                f"have {count(data.num_episodes, 'episode')}. Log more, or give a lower "
                "--discount or --stretch, so that long ones can be cut into enough stretches."
            )
        sound = enough and not diverged
        bounds = np.array(fitter.bounds)
        # The logs' own value may be higher than it seems, and the loss against it so much larger.
        gains = bounds - [np.nanmax(logged), logged[0]]
        return Estimate(
            value=None if diverged else float(values[0]),
            interval=_interval(values, len(episodes), bounds) if sound else None,
            logged_value=float(logged[0]),
            gain_interval=_interval(values - logged, len(episodes), gains) if sound else None,
            discount=self.discount,
            episodes=len(episodes),
            **vars(support),
            trusted=not warnings,
            warnings=warnings,
        )

    def _fewest_steps(self) -> int:
        """A reward goes back one step in 1 / tau updates, and after three horizons 5% is left."""
        data, horizon = self.data, 1 / (1 - self.discount)
        if data.episode_terminated.all():
            horizon = min(horizon, data.episode_lengths.max())
        return round(3 * horizon / self._fitter.algorithm.tau)


def check_has_rewards(data: Episodes) -> None:
    if data.rewards is None:
        raise InputError(
            "an estimate needs rewards, and the data has none. Add them; for a table, with "
            "--reward FORMULA."
        )
    if not data.num_transitions:
        raise InputError(
            "the data has no transitions: no step terminates or has a known next observation. "
            "Log next observations or longer episodes."
        )


def _usual_stretch(data: Episodes, discount: float) -> int | None:
    """For too few episodes, a length that makes enough, and is no shorter than the horizon."""
    stretch = max(data.num_steps // (5 * FEWEST_EPISODES), math.ceil(1 / (1 - discount) - 1e-9))
    enough = np.maximum(data.episode_lengths // stretch, 1).sum() >= FEWEST_EPISODES
    return stretch if data.num_episodes < FEWEST_EPISODES and enough else None


def _interval(
    values: Float[np.ndarray, "resamplings"], episodes: int, bounds: Float[np.ndarray, "2"]
) -> tuple[float, float]:
    """Student's, around the first value, from the spread of the others, within what is possible."""
    drawn = values[1:][np.isfinite(values[1:])]
    spread = drawn.std(ddof=1) * math.sqrt(episodes / (episodes - 1))
    reach = stdtrit(min(episodes, len(drawn)) - 1, 0.975) * spread
    low, high = np.clip([values[0] - reach, values[0] + reach], *bounds)
    return float(low), float(high)
