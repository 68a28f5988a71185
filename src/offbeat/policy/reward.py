"""A learned reward: raw observations and actions in, a reward out. It runs on NumPy alone."""

import logging
import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from offbeat.base import store
from offbeat.base.errors import InputError, TypedWarning
from offbeat.base.files import as_path
from offbeat.base.ops import NUMPY, Ops
from offbeat.base.shapes import Bool, Float, Real
from offbeat.policy.io import pack_transforms, unpack_transforms
from offbeat.policy.mlp import Layers, layer_arrays, layers_from, mlp
from offbeat.policy.ood import OODDetector
from offbeat.policy.policy import finite_rows
from offbeat.policy.step import Arrays
from offbeat.spaces.action_transforms import ActionTransform
from offbeat.spaces.kinds import Box, Discrete, Space, knows_values, same_layout
from offbeat.spaces.transforms import ObservationTransform, input_columns

logger = logging.getLogger(__name__)

REWARD_FILE = "reward.safetensors"
# A learned reward is smooth, so it holds some way beyond the states that it was fitted on.
_SLACK = 0.1
_MOST_UNFAMILIAR = 0.2  # the share of states that may lie further out without a warning
JUDGED_STEPS = 1000  # a simulator's are judged together, since exploration strays now and then

RewardInputs = Literal["state", "state-action", "state-next-state"]


@dataclass(frozen=True, eq=False)
class RewardNetwork:
    """A ReLU network in network units. With `absorbing`, each state ends in an indicator."""

    inputs: RewardInputs
    absorbing: bool
    discount: float  # that it was learned with
    layers: Layers

    def used(self, size: int) -> Bool[np.ndarray, "size"]:
        """Which of the `size` inputs of a state it may depend on."""
        used = self.layers[0][0].any(axis=1)
        following = used[size + self.absorbing :][:size]
        return used[:size] | following if self.inputs == "state-next-state" else used[:size]

    def detector(self, seen: Float[np.ndarray, "sample inputs"]) -> OODDetector:
        return OODDetector.fit(seen * self.used(seen.shape[1]), _SLACK)


class UnfamiliarRewardWarning(TypedWarning):
    """A learned reward is asked about states far from those that it was fitted on."""


@dataclass(frozen=True, eq=False)
class RewardParams:
    """All that a reward file holds."""

    network: RewardNetwork
    observation: ObservationTransform
    action: ActionTransform
    ood: OODDetector | None = None  # older files have none

    @property
    def own_observation(self) -> ObservationTransform:
        return self.observation  # it has no history or skill

    @property
    def absorbing_state(self) -> Float[np.ndarray, "inputs"]:
        return np.append(np.zeros(self.observation.size, np.float32), np.float32(1))


def reward_step(ops: Ops, params: RewardParams, inputs: Arrays) -> Any:
    """One column of rewards, for `observation` and any other inputs that they depend on."""
    network = params.network

    def state(name: str) -> Any:
        x = params.observation(inputs[name], ops)
        if not network.absorbing:
            return x
        return ops.concatenate([x, ops.broadcast(np.zeros(1, np.float32), x)], axis=-1)

    parts = [state("observation")]
    if network.inputs == "state-action":
        parts.append(params.action.to_network(inputs["action"], ops))
    elif network.inputs == "state-next-state":
        parts.append(state("next_observation"))
        if network.absorbing:
            parts[1] = ops.where(inputs["terminated"], params.absorbing_state, parts[1])
    return ops.checked(mlp(ops, network.layers, ops.concatenate(parts, axis=-1)))


class Reward:
    """A reward function that was learned from demonstrations. Get one from `load_reward`."""

    def __init__(self, params: RewardParams) -> None:
        self._params, self._warned = params, False

    @property
    def inputs(self) -> RewardInputs:
        """What it depends on: "state", "state-action" or "state-next-state"."""
        return self._params.network.inputs

    @property
    def observation_space(self) -> Space:
        return self._params.observation.space

    @property
    def discount(self) -> float:
        return self._params.network.discount

    @property
    def absorbing_reward(self) -> float | None:
        """The reward of each step after a termination, or None if that was not learned."""
        network = self._params.network
        # The indicator's weights are still zero if nothing ever terminated.
        if not network.absorbing or not network.layers[0][0][self._params.observation.size].any():
            return None
        state = self._params.absorbing_state
        action = np.zeros(self._params.action.space.size, np.float32)
        rest = {"state": [], "state-action": [action], "state-next-state": [state]}[self.inputs]
        return float(mlp(NUMPY, network.layers, np.concatenate([state, *rest]))[0])

    @property
    def used_observations(self) -> tuple[int, ...]:
        """The numbers of the observation's columns that it depends on."""
        transform = self._params.observation
        owners = input_columns(transform.widths)
        return tuple(np.unique(owners[self._params.network.used(transform.size)]).tolist())

    def __call__(
        self,
        observation: Any,
        action: Any = None,
        next_observation: Any = None,
        terminated: Any = False,
    ) -> Float[np.ndarray, "*batch"]:
        """The reward of one step, or of each of a batch. What it does not depend on is ignored."""
        rewards, far = judged(self, observation, action, next_observation, terminated)
        warn_once(self, far)
        return rewards

    def is_familiar(self, observation: Any) -> Bool[np.ndarray, "*batch"]:
        """Whether each observation is near those that the reward was fitted on."""
        if self._params.ood is None:
            raise InputError("this reward has no record of the states it saw. Train it again.")
        return ~unfamiliar(self, finite_rows(self.observation_space, observation))[()]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the reward to one file."""
        info, arrays = pack_transforms(self._params.observation, self._params.action)
        own = pack_network(self)
        stored = store.Stored("reward", info | own.info, arrays | own.arrays)
        store.write(as_path(path, "the reward file"), stored)

    def __repr__(self) -> str:
        return f"<Reward: {self.inputs}, observations {self.observation_space}>"


def judged(
    reward: Reward, observation: Any, action: Any, next_observation: Any, terminated: Any
) -> tuple[Float[np.ndarray, "*batch"], Bool[np.ndarray, "*batch"]]:
    """The rewards, and which of the observations are unfamiliar."""
    rows, actions, following = finite_rows(reward.observation_space, observation), None, None
    if reward.inputs != "state":
        name = "action" if reward.inputs == "state-action" else "next_observation"
        given = action if name == "action" else next_observation
        if given is None:
            raise InputError(f"this is a {reward.inputs} reward. Pass the {name} too.")
        space = reward._params.action.space if name == "action" else reward.observation_space
        actions = following = finite_rows(space, given, name)
        if actions.shape[:-1] != rows.shape[:-1]:
            raise InputError(f"observation and {name} differ in batch size. Make them equal.")
    return of_rows(reward, rows, actions, following, terminated)[()], unfamiliar(reward, rows)


def warn_once(reward: Reward, far: Bool[np.ndarray, "*batch"]) -> None:
    if not reward._warned and (warning := unfamiliar_warning(far)):
        reward._warned = True
        logger.warning(warning)


def of_rows(
    reward: Reward,
    observations: Real[np.ndarray, "*batch columns"],
    actions: Any,
    next_observations: Any,
    terminated: Any,
) -> Float[np.ndarray, "*batch"]:
    """The reward of flat rows in the plant's units."""
    inputs = {"observation": observations, "action": actions, "next_observation": next_observations}
    inputs["terminated"] = np.asarray(terminated, bool)[..., None]
    try:
        return reward_step(NUMPY, reward._params, inputs)[..., 0]
    except FloatingPointError:
        raise InputError(
            "the observation is so large that the reward overflows. Check it."
        ) from None


def unfamiliar(
    reward: Reward, observations: Real[np.ndarray, "*batch columns"]
) -> Bool[np.ndarray, "*batch"]:
    """Which flat rows are far from all that it was fitted on; none, if it has no record."""
    params = reward._params
    if params.ood is None:
        return np.zeros(observations.shape[:-1], bool)
    inputs = params.observation(observations)
    return ~params.ood.contains(inputs * params.network.used(inputs.shape[-1]), NUMPY)[..., 0]


def unfamiliar_warning(far: Bool[np.ndarray, "*batch"]) -> str | None:
    if far.sum() <= _MOST_UNFAMILIAR * far.size:
        return None
    share = f"{far.mean():.0%} of {far.size:,} states" if far.size > 1 else "a state"
    return UnfamiliarRewardWarning(
        f"The learned reward was asked about {share} far from those that it was fitted on, where "
        "it is only a guess. Check the result against the true aim. It helps to learn the reward "
        "where such states occur, or with --reward-observations."
    )


def reward_params_of(reward: Reward) -> RewardParams:
    return reward._params


def check_fit(reward: Reward, observations: Space, actions: Box | Discrete, owner: str) -> None:
    """Refuse the spaces of `owner` unless the reward can read them."""
    pairs = [("observations", reward.observation_space, observations)]
    if reward.inputs == "state-action":
        pairs.append(("actions", reward._params.action.space, actions))
    for what, ours, theirs in pairs:
        if not (same_layout(ours, theirs) and (what == "actions" or knows_values(ours, theirs))):
            raise InputError(
                f"the reward is for other {what}, {ours}; those of {owner} are {theirs}. "
                "Give a reward that was learned on the same."
            )


def load_reward(path: str | os.PathLike[str]) -> Reward:
    """Open a reward file, an AIRL checkpoint, or a run folder's reward."""
    file = as_path(path, "the reward")
    if file.is_dir():
        folder, file = file, file / REWARD_FILE
        if not file.exists():
            raise InputError(f"{folder} has no {REWARD_FILE}. Give a finished airl run.")
    stored = store.read(file, "reward", "checkpoint")
    reward = unpack_reward(stored)
    if reward is None:
        raise InputError(f"{file} holds no learned reward. Give a checkpoint of an airl run.")
    return reward


def pack_network(reward: Reward) -> store.Stored:
    """The entries that go beside the transforms, in a reward file and in a checkpoint alike."""
    network = reward._params.network
    info = {"inputs": network.inputs, "absorbing": network.absorbing, "discount": network.discount}
    arrays = store.nest("reward", layer_arrays(network.layers))
    if ood := reward._params.ood:
        arrays |= store.nest("reward_familiar", vars(ood))
    return store.Stored("reward", {"reward": info}, arrays)


def unpack_reward(stored: store.Stored) -> Reward | None:
    if "reward" not in stored.info:
        return None
    layers = layers_from(store.under("reward", stored.arrays))
    network = RewardNetwork(**stored.info["reward"], layers=layers)
    ood = store.under("reward_familiar", stored.arrays)
    detector = OODDetector(**ood) if ood else None
    return Reward(RewardParams(network, *unpack_transforms(stored), detector))
