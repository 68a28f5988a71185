"""Running a graph in ONNX Runtime beside the NumPy original, before the graph is kept."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from offbeat.exporters.graphs import belief_size
from offbeat.policy.adaptive import SAME_GAP, AdaptivePolicy
from offbeat.policy.chooser import DiscreteActor
from offbeat.policy.encoder import Memory
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.policy import Policy
from offbeat.policy.reward import Reward, of_rows
from offbeat.policy.skills import SkillPolicy
from offbeat.spaces.kinds import Box, Discrete, column_choices
from offbeat.spaces.transforms import ObservationTransform

TOLERANCE = 1e-5  # of the action's range, or of another output's size
ROWS = 256
_TIE = 1e-4  # choices whose scores are this close may fall either way


class Trial(NamedTuple):
    inputs: dict[str, np.ndarray]  # flat rows; a graph takes those that it has a use for
    outputs: dict[str, np.ndarray]
    sizes: dict[str, Any]  # what each output's error is a share of
    decided: Any = slice(None)  # the rows that have no tie


def largest_error(model: bytes, trials: list[Trial]) -> float:
    """Over batches of two sizes. One step of float32 is no error, since no graph can do better."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    errors = [0.0]
    for trial in trials:
        for rows in np.arange(ROWS)[trial.decided], np.arange(ROWS)[trial.decided][:1]:
            feed = {
                one.name: trial.inputs[one.name][rows].reshape(len(rows), *one.shape[1:])
                for one in session.get_inputs()
            }
            for one, found in zip(session.get_outputs(), session.run(None, feed), strict=True):
                wanted = np.asarray(trial.outputs[one.name], float).reshape(ROWS, -1)[rows]
                gap = np.abs(found.reshape(wanted.shape) - wanted)
                gap -= np.abs(np.spacing(wanted.astype(np.float32))) * (found.dtype.kind == "f")
                if one.name == "familiar":  # a row at the very edge may fall either way
                    errors.append(float(gap.sum() > 2))
                else:
                    errors.append(np.max(gap / trial.sizes.get(one.name, 1), initial=0))
    return float(np.max(errors))


def policy_trials(policy: Policy, dtype: Any) -> list[Trial]:
    rng = np.random.default_rng(0)
    rows, space = _observations(policy._plain, policy, dtype, rng), policy.action_space
    sizes = {"action": _ranges(space)}
    known = policy._familiarity(policy._plain(rows)) if policy._familiarity else None
    inputs, outputs = {"observation": rows}, {"familiar": known}
    trials = []
    for given, actor, network, extra in _cases(policy, rows, dtype, rng):
        decided = actor.act(network)
        if isinstance(policy, AdaptivePolicy) and policy._skills:
            extra["next_skill"] = np.where(given["skill"] < 0, decided[:, 0], given["skill"])
            action = policy._skills._act(rows, extra["next_skill"])
        else:
            action = policy._action_transform.to_env(decided)
        if isinstance(policy, HistoryPolicy):
            stacked = policy._history.next(extra.pop("stacked"), action.reshape(ROWS, -1), rows)
            extra["next_history"] = stacked[:, rows.shape[1] :]
            step = np.r_[policy._plain.scale, sizes["action"]]
            sizes["next_history"] = np.tile(step, policy._history.steps)
        wanted: dict[str, Any] = outputs | extra | {"action": action}
        trials.append(Trial(inputs | given, wanted, sizes, _untied(actor, network)))
    return trials


def observe_trials(policy: AdaptivePolicy, dtype: Any) -> list[Trial]:
    return [trial for _, trial in _beliefs(policy, dtype, np.random.default_rng(1))]


def reward_trials(reward: Reward, dtype: Any) -> list[Trial]:
    rng, transform = np.random.default_rng(0), reward._observation_transform
    rows, following = (_observations(transform, None, dtype, rng) for _ in range(2))
    actions, ended = _actions(reward._action_transform.space, rng), rng.random(ROWS) < 0.3
    wanted = of_rows(reward, rows, actions, following, ended)
    inputs = {"observation": rows, "action": actions, "next_observation": following}
    size = max(float(np.abs(wanted).max()), 1.0)
    return [Trial(inputs | {"terminated": ended}, {"reward": wanted}, {"reward": size})]


def _cases(
    policy: Policy, rows: np.ndarray, dtype: Any, rng: np.random.Generator
) -> Iterator[tuple[dict[str, np.ndarray], Any, np.ndarray, dict[str, Any]]]:
    """States to try: the graph's further inputs, the deciding network and its inputs, and notes."""
    if isinstance(policy, SkillPolicy):
        skills = rng.integers(policy.num_skills, size=ROWS)
        yield {"skill": skills}, policy._actor, policy._with_one_hot(rows, skills), {}
    elif isinstance(policy, HistoryPolicy):
        # Half of the histories hardly move. Wild ones pin an incremental actor at its bounds.
        calm, held = rng.random((ROWS, 1)) < 0.5, _actions(policy.action_space, rng)
        drift = 0.02 * policy._plain.scale * (np.array(policy._plain.widths) == 0)
        steps = [
            np.where(calm, near, wild)
            for _ in range(policy._history.steps)
            for near, wild in (
                (rows + drift * rng.standard_normal(rows.shape), rng.permutation(rows)),
                (held, _actions(policy.action_space, rng)),
            )
        ]
        past, reset = np.concatenate(steps, axis=1, dtype=dtype), rng.random(ROWS) < 0.3
        stacked = np.where(reset[:, None], policy._history.first(rows), np.c_[rows, past])
        inputs = policy._observation_transform(stacked)
        yield {"history": past, "reset": reset}, policy._actor, inputs, {"stacked": stacked}
    elif isinstance(policy, AdaptivePolicy):
        for beliefs, _ in _beliefs(policy, dtype, rng):
            noise = rng.standard_normal((ROWS, policy._encoder.code_size), np.float32)
            codes = [
                policy._encoder.belief(_memory(b)).draw(n)
                for b, n in zip(beliefs, noise, strict=True)
            ]
            held = rng.integers(-8, policy._skills.num_skills if policy._skills else 0, ROWS)
            inputs = np.concatenate([policy._plain(rows), codes], axis=1, dtype=np.float32)
            yield {"belief": beliefs, "noise": noise, "skill": held}, policy._actor, inputs, {}
    else:
        yield {}, policy._actor, policy._plain(rows), {}


def _beliefs(
    policy: AdaptivePolicy, dtype: Any, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, Trial]]:
    """The beliefs of several plants after 0, 1 and 2 steps, each with a trial of the next step."""
    beliefs, adaptation = np.zeros((ROWS, belief_size(policy)), np.float32), policy._adaptation
    for _ in range(3):
        rows, following = (_observations(policy._plain, policy, dtype, rng) for _ in range(2))
        actions = _actions(policy.action_space, rng)
        rewards = adaptation.reward_center + rng.standard_normal(ROWS) / adaptation.reward_scale
        rewards, skills = rewards.astype(np.float32), policy._likeliest_skills(rows, actions)
        context = policy._context(rows, actions, rewards.astype(float), following, skills)
        memories = (
            policy._encoder.read(_memory(b), c[None]) for b, c in zip(beliefs, context, strict=True)
        )
        after = np.array([[memory.rows, *memory.state] for memory in memories], np.float32)
        inputs = {"belief": beliefs, "observation": rows, "next_observation": following}
        untied: Any = slice(None)
        if policy._skills:
            gaps = policy._skill_gaps(rows, actions)
            untied = (np.abs(gaps - gaps.min(axis=0) - SAME_GAP) > SAME_GAP / 2).all(axis=0)
        # Precisions are exponentials of the network's outputs, and so magnify its rounding.
        sizes = {"next_belief": 10 * max(float(np.abs(after).max()), 1.0)}
        yield (
            beliefs,
            Trial(
                inputs | {"action": actions, "reward": rewards},
                {"next_belief": after},
                sizes,
                untied,
            ),
        )
        beliefs = after


def _memory(belief: np.ndarray) -> Memory:
    return Memory(int(belief[0]), belief[1:].astype(float))


def _observations(
    transform: ObservationTransform, policy: Policy | None, dtype: Any, rng: np.random.Generator
) -> np.ndarray:
    """Rows around those that were learned from."""
    inputs = rng.standard_normal((ROWS, transform.size))
    if record := policy and policy._familiarity:
        near = record.anchors[rng.integers(len(record.anchors), size=ROWS)] + 0.2 * inputs
        inputs = record.low + near * record.scale
    firsts = np.cumsum([0, *np.maximum(transform.widths, 1)[:-1]], dtype=int)
    rows = transform.mean + transform.scale * inputs[:, firsts]
    for column, choices in enumerate(column_choices(transform.space)):
        if choices:
            rows[:, column] = rng.choice(choices, ROWS)
    return rows.astype(dtype)


def _actions(space: Box | Discrete, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, Discrete):
        return np.column_stack([rng.choice(c, ROWS) for c in space.choices]).astype(np.float32)
    low, high = space.ends
    return rng.uniform(low, high, (ROWS, space.size)).astype(np.float32)


def _ranges(space: Box | Discrete) -> np.ndarray:
    ranges = np.ptp(space.ends, axis=0)
    return np.where(ranges > 0, ranges, 1)


def _untied(network: Any, inputs: np.ndarray) -> Any:
    if not isinstance(network, DiscreteActor):
        return slice(None)
    scores = network.scores(inputs)
    best = np.repeat(network.heads.reduce(np.max, scores, np), network.heads.sizes, axis=1)
    close = best - scores < _TIE * (np.abs(scores).max(axis=1, keepdims=True) + 1e-3)
    untied = close.sum(axis=1) == len(network.heads)
    return untied if untied.any() else slice(None)
