"""Episode boundaries that no flag marks: finding resets, and cutting episodes at them."""

import dataclasses
from collections.abc import Callable

import numpy as np

from offbeat.base.chunks import chunks, mean_and_std
from offbeat.base.errors import count
from offbeat.base.shapes import Bool, Float, Int
from offbeat.data.episodes import UNKNOWN, Episodes
from offbeat.spaces.kinds import column_choices

# Differences count as rounding below the first share of a column's spread, and never above the
# second. Between the two, it depends on how coarsely the file was rounded.
_ROUNDING, _ROUNDING_SAMPLE = (2e-4, 2e-2), 10_000

_SAMPLE, _FEWEST, _WIDEST, _MOST_PRODUCTS = 5000, 30, 64, 120
# A column jumps if it misses its forecast by this many times what nine steps in ten stay within,
# and by the least share of its standard deviation. One column must miss by the larger share.
_SURPRISE, _LEAST, _SIZE = 12.0, 0.02, 0.5
# A reset moves many columns at once. A collision, or an angle that wraps, moves a few.
_SHARE = 0.5


def steps_in_episode(data: Episodes) -> Int[np.ndarray, "steps"]:
    """For each step, how many steps its episode has had, counting itself."""
    return np.arange(1, data.num_steps + 1) - np.repeat(data.first_rows(), data.episode_lengths)


def cut_after(data: Episodes, rows: np.ndarray, resets: bool) -> Episodes:
    """Truncate episodes after these rows. If they are `resets`, no transition crosses them."""
    ends, successors = np.union1d(data.last_rows(), rows), data.successors
    if resets:
        successors = successors.copy()
        successors[rows] = UNKNOWN
    return dataclasses.replace(
        data,
        successors=successors,
        episode_lengths=np.diff(ends, prepend=-1),
        episode_terminated=data.terminal_rows()[ends],
        episode_offsets=np.zeros_like(ends),
    )


def cut_at_jumps(data: Episodes) -> Episodes:
    if not len(jumps := find_jumps(data)):
        return data.with_note("--cut-at-jumps found no jump to cut at.")
    cut = cut_after(data, jumps, resets=True)
    offsets = cut.episode_offsets.copy()
    offsets[np.searchsorted(cut.last_rows(), data.first_rows())] = data.episode_offsets
    return cut.with_note(
        f"Episodes were ended at {count(len(jumps), 'jump')} in the observations (first after "
        f"{data.place(int(jumps[0]))}). The step before each is not learned from.",
        episode_offsets=offsets,
    )


def find_discontinuities(
    observations: Float[np.ndarray, "steps columns"],
    next_observations: Float[np.ndarray, "steps columns"],
) -> Bool[np.ndarray, "steps"]:
    """Steps whose logged next observation is not the next row's observation."""
    logged, following = next_observations[:-1], observations[1:]
    breaks = np.zeros(len(observations), bool)
    if len(logged):
        spread = _spread(observations)
        # Most rows follow on, so the usual difference is the file's rounding error.
        usual = np.median(np.abs(logged[:_ROUNDING_SAMPLE] - following[:_ROUNDING_SAMPLE]), axis=0)
        tolerance = np.clip(20 * usual, _ROUNDING[0] * spread, _ROUNDING[1] * spread)
        for rows in chunks(*logged.shape):
            breaks[rows] = _differ(logged[rows], following[rows], tolerance)
    return breaks


def drop_reset_observations(data: Episodes, marked: Bool[np.ndarray, "steps"]) -> Episodes:
    """Forget last observations that were really logged after the reset, at the `marked` ends.

    Vector environments reset by themselves, so many logs hold another episode's first observation
    there, or zeros. A logger that does so does it everywhere, also where it cannot be seen. So
    if half of the ends that can be checked show it, none is trusted.
    """
    ends = data.last_rows()
    known = marked[ends] & (data.successors[ends] != UNKNOWN)
    # Loose transitions are often stored as one-step episodes, and do lead into one another.
    longer = data.episode_lengths > 1
    rows = ends[known & longer]
    if not len(rows):
        return data
    finals = data.extra_observations[data.successors[rows] - data.num_steps]
    firsts = {row.tobytes() for row in data.observations[data.first_rows()[longer]]}
    suspect = np.array([row.tobytes() in firsts for row in finals])
    inner = rows + 1 < data.num_steps
    tolerance = _ROUNDING[0] * _spread(data.observations)
    suspect[inner] |= ~_differ(finals[inner], data.observations[rows[inner] + 1], tolerance)
    zeros = ~finals.any(axis=1)
    if zeros.any() and data.observations.any(axis=1).all():
        suspect |= zeros
    systematic = suspect.any() and 2 * suspect.sum() >= inner.sum()
    # Among a few discrete states, an episode may well end where another one starts.
    by_chance = all(column_choices(data.observation_space))
    dropped = ends[known] if systematic else rows[:0] if by_chance else rows[suspect]

    successors = data.successors.copy()
    successors[dropped] = UNKNOWN
    data = dataclasses.replace(data, successors=successors)
    # A terminal step needs no next observation.
    lost = int((~data.terminal_rows()[dropped]).sum())
    note = (
        f"The next observation at the end of {count(lost, 'truncated episode')} seems to have "
        "been logged after the reset. Those last steps are not learned from."
    )
    return data.with_note(note) if lost else data


def _spread(observations: Float[np.ndarray, "steps columns"]) -> Float[np.ndarray, "columns"]:
    std = mean_and_std(observations)[1]
    return np.where(std > 0, std, 0.01)


def _differ(first: np.ndarray, second: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    # One of the two may also have been through float32.
    last_places = 2 * np.finfo(np.float32).eps * np.abs(second)
    return (np.abs(first - second) > tolerance + last_places).any(axis=1)


def find_jumps(data: Episodes) -> Int[np.ndarray, "jumps"]:
    """The steps inside episodes after which the observations move as the plant usually cannot."""
    inside = data.successors == np.arange(1, data.num_steps + 1)
    inside[data.last_rows()] = False
    rows = np.flatnonzero(inside)
    if len(rows) < _FEWEST:
        return rows[:0]
    sample = rows if len(rows) <= _SAMPLE else np.random.default_rng(0).choice(rows, _SAMPLE)
    # Set points and modes hold still and then leap, as they should.
    moves = (data.observations[sample + 1] != data.observations[sample]).mean(axis=0) > 0.1
    continuous = np.array([not choices for choices in column_choices(data.observation_space)])
    columns = np.flatnonzero(moves & continuous)[:_WIDEST]
    if not len(columns):
        return rows[:0]

    def steps(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        now = data.observations[some][:, columns].astype(float, copy=False)
        changes = data.observations[some + 1][:, columns] - now
        return np.hstack([now, data.actions[some, :_WIDEST]]), changes

    with np.errstate(all="ignore"):
        inputs, changes = steps(sample)
        if not (np.isfinite(inputs.std(axis=0)).all() and np.isfinite(changes.std(axis=0)).all()):
            return rows[:0]
        spread, misses = inputs[:, : len(columns)].std(axis=0), _fit(inputs, changes)
        # The smallest change that is ever seen is the sensor's resolution.
        resolution = np.where(changes != 0, np.abs(changes), np.inf).min(axis=0)
        usual = np.maximum(np.quantile(misses(inputs, changes), 0.9, axis=0), resolution)
        limit = np.maximum(_SURPRISE * usual, _LEAST * spread)
        large = np.full(data.observation_space.size, np.inf)
        large[columns] = np.maximum(limit, _SIZE * spread)
        found = [rows[:0]]
        for some in chunks(data.num_steps - 1, len(large)):
            moved = np.abs(np.diff(data.observations[some.start : some.stop + 1], axis=0))
            suspects = some.start + np.flatnonzero((moved > large).any(axis=1) & inside[some])
            if len(suspects):
                inputs, changes = steps(suspects)
                errors = misses(inputs, changes)
                # Fast motion that is only roughly foreseen is no jump.
                unforeseen = errors > np.maximum(large[columns], 0.7 * np.abs(changes))
                wide = (errors > limit).sum(axis=1) >= _SHARE * len(columns)
                found.append(suspects[wide & unforeseen.any(axis=1)])
    return np.concatenate(found)


def _fit(
    inputs: Float[np.ndarray, "rows inputs"], changes: Float[np.ndarray, "rows columns"]
) -> Callable[[np.ndarray, np.ndarray], Float[np.ndarray, "rows columns"]]:
    """A function that gives how far steps miss the nearer of a linear and a quadratic forecast."""
    center, spread = inputs.mean(axis=0), inputs.std(axis=0)
    pairs = np.triu_indices(len(center))
    curved = len(pairs[0]) <= min(_MOST_PRODUCTS, len(inputs) / 10)

    def features(inputs: np.ndarray) -> list[np.ndarray]:
        x = (inputs - center) / np.where(spread > 0, spread, 1)
        linear = np.column_stack([x, np.ones(len(x))])
        return [linear, *([np.hstack([linear, x[:, pairs[0]] * x[:, pairs[1]]])] if curved else [])]

    models = [_trimmed_regression(x, changes) for x in features(inputs)]

    def misses(inputs: np.ndarray, changes: np.ndarray) -> np.ndarray:
        forecasts = (x @ weights for x, weights in zip(features(inputs), models, strict=True))
        return np.min([np.abs(changes - forecast) for forecast in forecasts], axis=0)

    return misses


def _trimmed_regression(
    x: Float[np.ndarray, "rows features"], y: Float[np.ndarray, "rows columns"]
) -> Float[np.ndarray, "features columns"]:
    """Least squares without the rows that fit worst, so that the jumps do not sway it."""
    errors = np.abs(y)
    for share in 0.85, 0.85, 0.88, 0.88:
        oddness = (errors / np.maximum(errors.mean(axis=0), 1e-300)).max(axis=1)
        calm = oddness <= np.quantile(oddness, share)
        gram = x[calm].T @ x[calm]
        weights = np.linalg.solve(gram + 1e-6 * np.eye(len(gram)), x[calm].T @ y[calm])
        errors = np.abs(y - x @ weights)
    return weights
