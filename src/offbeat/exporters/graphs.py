"""The graph of each kind of policy, and of a reward. State goes in and comes out as tensors."""

from typing import Any

import numpy as np

from offbeat.exporters import parts
from offbeat.exporters.onnx import Graph, Tensor
from offbeat.policy.adaptive import SAME_GAP, AdaptivePolicy
from offbeat.policy.history import HistoryPolicy
from offbeat.policy.policy import Policy
from offbeat.policy.reward import Reward
from offbeat.policy.skills import SkillPolicy
from offbeat.spaces.kinds import Space


def policy_graph(policy: Policy, dtype: Any, familiar: bool) -> Graph:
    """`dtype` is that of the observations. `action` is always the first output."""
    graph, actions = Graph("policy"), policy._action_transform
    rows = _rows(graph, "observation", policy.observation_space, dtype)
    state: dict[str, tuple[Tensor, Any, tuple[int, ...]]] = {}
    if isinstance(policy, HistoryPolicy):
        action, state["next_history"] = _with_history(policy, rows, dtype)
    elif isinstance(policy, SkillPolicy):
        action = _skill_action(policy, rows, graph.input("skill", np.int64, ()).shaped(1), dtype)
    elif isinstance(policy, AdaptivePolicy):
        action, chosen = _adapted(policy, rows, dtype)
        state |= {"next_skill": (chosen, np.int64, ())} if chosen else {}
    else:
        inputs = parts.standardized(policy._plain, rows, dtype)
        action = parts.to_env(actions, parts.decide(policy._actor, inputs))
    graph.output("action", action, parts.plant_type(actions), actions.space.shape)
    for name, described in state.items():
        graph.output(name, *described)
    if familiar:
        assert policy._familiarity is not None
        inputs = parts.standardized(policy._plain, rows, dtype)
        known = parts.is_familiar(policy._familiarity, policy._plain.widths, inputs)
        graph.output("familiar", known, bool, ())
    return graph


def observe_graph(policy: AdaptivePolicy, dtype: Any) -> Graph:
    """`policy.observe` for one step of each plant."""
    graph, space, adaptation = Graph("observe"), policy.observation_space, policy._adaptation
    before, state = _memory(graph, policy)
    rows = _rows(graph, "observation", space, dtype)
    action = _rows(graph, "action", policy.action_space, np.float32)
    reward = graph.input("reward", np.float32, ()).shaped(1)
    unit = parts.to_network(policy._action_transform, action)
    context = [
        parts.standardized(policy._plain, rows, dtype),
        unit,
        parts.less(reward, np.array([adaptation.reward_center]), np.float32)
        * float(adaptation.reward_scale),
    ]
    if adaptation.next_observations:
        following = _rows(graph, "next_observation", space, dtype)
        context.append(parts.standardized(policy._plain, following, dtype))
    if skills := policy._skills:
        zero, gaps = (reward * 0.0).cast(np.int64), []
        for skill in range(skills.num_skills):
            own = _skill_action(skills, rows, zero + skill, dtype)
            gap = parts.to_network(policy._action_transform, own) - unit
            gaps.append((gap * gap).sum())
        joined = graph.join(gaps)
        nearest = joined.op("Max", joined.op("ReduceMin", axes=[1]) + SAME_GAP).op("ArgMin", axis=1)
        context.append(parts.one_hot(nearest, skills.num_skills))
    memory = graph.join([before + 1.0, parts.read(policy._encoder, state, graph.join(context))])
    graph.output("next_belief", memory, np.float32, (belief_size(policy),))
    return graph


def reward_graph(reward: Reward, dtype: Any) -> Graph:
    graph, network = Graph("reward"), reward._network

    def state(name: str) -> Tensor:
        rows = _rows(graph, name, reward.observation_space, dtype)
        inputs = parts.standardized(reward._observation_transform, rows, dtype)
        return inputs.op("Pad", [0, 0, 0, 1]) if network.absorbing else inputs

    inputs = [state("observation")]
    if network.inputs == "state-action":
        action = _rows(graph, "action", reward._action_transform.space, np.float32)
        inputs.append(parts.to_network(reward._action_transform, action))
    elif network.inputs == "state-next-state":
        inputs.append(state("next_observation"))
        if network.absorbing:
            ended = graph.input("terminated", bool, ()).shaped(1)
            inputs[1] = ended.where(reward._absorbing_state(), inputs[1])
    graph.output("reward", parts.forward(network.layers, graph.join(inputs)), np.float32, ())
    return graph


def belief_size(policy: AdaptivePolicy) -> int:
    """A belief is the number of steps observed, and then the encoder's state."""
    return 1 + len(policy._encoder.empty().state)


def _rows(graph: Graph, name: str, space: Space, dtype: Any) -> Tensor:
    return graph.input(name, dtype, space.shape).shaped(space.size)


def _memory(graph: Graph, policy: AdaptivePolicy) -> tuple[Tensor, Tensor]:
    memory = graph.input("belief", np.float32, (belief_size(policy),))
    return memory.columns(0, 1), memory.columns(1, belief_size(policy))


def _with_history(
    policy: HistoryPolicy, rows: Tensor, dtype: Any
) -> tuple[Tensor, tuple[Tensor, Any, tuple[int, ...]]]:
    graph, history, transform = rows.graph, policy._history, policy._observation_transform
    size, knobs = policy.observation_space.size, len(history.rest)
    width = history.steps * (size + knobs)
    given = graph.input("history", dtype, (width,))
    at_rest = rows.op("Pad", [0, 0, 0, knobs]) + np.array([0] * size + [*history.rest], dtype)
    past = (
        graph.input("reset", bool, ())
        .shaped(1)
        .where(at_rest.op("Tile", [1, history.steps]), given)
    )
    inputs = parts.standardized(transform, graph.join([rows, past]), dtype)
    action = parts.to_env(policy._action_transform, parts.decide(policy._actor, inputs))
    following = graph.join([rows, action.cast(dtype), past]).columns(0, width)
    return action, (following, dtype, (width,))


def _skill_action(policy: SkillPolicy, rows: Tensor, skill: Tensor, dtype: Any) -> Tensor:
    inputs = parts.standardized(policy._plain, rows, dtype)
    inputs = rows.graph.join([inputs, parts.one_hot(skill, policy.num_skills)])
    return parts.to_env(policy._action_transform, parts.decide(policy._actor, inputs))


def _adapted(policy: AdaptivePolicy, rows: Tensor, dtype: Any) -> tuple[Tensor, Tensor | None]:
    """The action, and any skill that it is of."""
    graph, encoder = rows.graph, policy._encoder
    code, variance = parts.belief(encoder, *_memory(graph, policy))
    code += variance.op("Sqrt") * graph.input("noise", np.float32, (encoder.code_size,))
    inputs = graph.join([parts.standardized(policy._plain, rows, dtype), code])
    decided = parts.decide(policy._actor, inputs)
    if not policy._skills:
        return parts.to_env(policy._action_transform, decided), None
    held = graph.input("skill", np.int64, ()).shaped(1)
    skill = held.op("Less", 0).where(decided, held)
    return _skill_action(policy._skills, rows, skill, dtype), skill
