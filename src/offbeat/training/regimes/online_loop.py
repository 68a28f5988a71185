"""Rounds of steps in an environment, taken on NumPy, each followed by a block of updates."""

import dataclasses
import logging
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from jaxtyping import Float, Real

from offbeat.base import store
from offbeat.envs.pool import EnvPool
from offbeat.envs.simulator import EnvironmentFailure
from offbeat.learner.compiled import BLOCK_SECONDS
from offbeat.policy.params import Actor
from offbeat.policy.reward import JUDGED_STEPS, Reward, of_rows, unfamiliar, unfamiliar_warning
from offbeat.replay.mixed import ONLINE
from offbeat.replay.transition import Transition
from offbeat.runs.checkpoints import Checkpoint, OnlineState
from offbeat.training.datasets import NO_ENDING
from offbeat.training.regimes.experience import one_step
from offbeat.training.regimes.replay_loop import FitScalers, ReplayLoop, fit_to_steps
from offbeat.training.run_state import RunState

logger = logging.getLogger(__name__)

_GENERATORS = 64  # made together, which takes a third of the time


class OnlineLoop(ReplayLoop):
    stored_as = "fleet"

    def __init__(
        self,
        state: RunState,
        checkpoint: Checkpoint | None,
        wrap: Callable[[gym.Env], gym.Env] = lambda env: env,
        fit_scalers: FitScalers = fit_to_steps,
    ) -> None:
        super().__init__(state, checkpoint, fit_scalers)
        self._wrap, self._generators = wrap, dict[int, np.random.Generator]()
        self._far = np.zeros(0, bool)  # for each recent step, whether a given reward was guessing
        if self._restored:
            self._far = self._restored.arrays.get("unfamiliar", self._far)

    def compile(self) -> None:
        self._offline.compile()
        if self._state.progress.step < self._schedule.steps:
            self._block = self._state.compile_block(self._mixed())
            self._experience.compile((self._state.carry.priorities or {}).get(ONLINE))

    def open(self) -> None:
        state, restored = self._state, self._restored
        envs = [
            state.open_for_learning(self._wrap) for _ in range(state.job.config.online.num_envs)
        ]
        self._pool, self._restored = EnvPool(envs, state.seed), None
        if restored and self._pool.restore(
            restored.info[self.stored_as], store.under(self.stored_as, restored.arrays)
        ):
            logger.warning(
                "The simulator did not repeat an unfinished episode from its seed and actions, "
                "so a new episode begins. The steps already taken are kept."
            )

    def advance(self, stop: int) -> None:
        state, progress, schedule = self._state, self._state.progress, self._schedule
        if progress.step < schedule.offline_steps:
            return self._offline.advance(stop)
        deadline = time.perf_counter() + BLOCK_SECONDS
        actor, actions = self._algorithm.policy(state.carry.state), None
        while progress.step < stop:
            done = progress.step - schedule.offline_steps
            index = done % len(self._pool)
            try:
                if actions is None or index == 0 or done == schedule.warmup:
                    actions = self._explore(actor, done)
                self._step(index, actions[index])
            except EnvironmentFailure as error:
                raise self._failure(error) from error.__cause__
            except FloatingPointError:
                raise state.divergence() from None
            progress.step += 1
            if schedule.ends_round(done + 1):
                self._learn(schedule.updates_by(done + 1))
                actor, actions = self._algorithm.policy(state.carry.state), None
            if time.perf_counter() > deadline:
                break

    def _explore(self, actor: Actor, done: int) -> Real[np.ndarray, "envs action"]:
        """An action in network units for every environment.

        The draws depend on the turn alone, so asking again in mid-turn changes nothing.
        """
        state, pool, spec = self._state, self._pool, self._state.scalers.action.spec
        if (turn := done // len(pool)) not in self._generators:
            turns = range(turn, turn + _GENERATORS)
            self._generators = {one: np.random.default_rng([state.seed, one]) for one in turns}
        rng = self._generators.pop(turn)
        if done < self._random_steps:
            return spec.uniform(rng, len(pool))
        rows = np.array([pool.episode(index).observation for index in range(len(pool))])
        return spec.clip(self._algorithm.explore(actor, state.scalers.observation(rows), done, rng))

    def _step(self, index: int, action: Real[np.ndarray, "action"]) -> None:
        episode = self._pool.episode(index)
        observation, follows = episode.observation, episode.length > 0
        result = self._pool.step(index, self._state.scalers.action.to_env(action))
        step = one_step(
            observation, action, result.reward, result.observation, result.terminated, follows
        )
        self._experience.waiting.append(step)

    def _learn(self, updates: int) -> None:
        """Put the waiting steps into the replay buffer, and update until `updates` are done."""
        state, steps = self._state, self._experience.stacked()
        if reward := state.job.given_reward:
            steps = dataclasses.replace(steps, rewards=self._rewards(steps, reward))
        if state.unfitted:
            self._fit(steps)
        self._warn_of_drift(steps.observations)
        priorities = state.carry.priorities or {}
        discount = self._algorithm.discount
        if fresh := self._experience.flush(steps, state.scalers, discount, priorities.get(ONLINE)):
            state.carry = dataclasses.replace(state.carry, priorities=priorities | {ONLINE: fresh})
        self._loader.run(self._block, self._mixed, updates)
        if state.updates < updates:
            raise state.divergence()

    def _rewards(self, steps: Transition, reward: Reward) -> Float[np.ndarray, "steps"]:
        terminated = np.asarray(steps.discounts == 0)
        if terminated.any() and reward.absorbing_reward is None:
            self._state.warn(NO_ENDING)
        own = slice(reward.observation_space.size)  # without any history
        rows, following = np.asarray(steps.observations)[:, own], steps.next_observations[:, own]
        actions = self._state.scalers.action.to_env(steps.actions)
        rewards = of_rows(reward, rows, actions, following, terminated)
        self._far = np.append(self._far, unfamiliar(reward, rows))[-JUDGED_STEPS:]
        if len(self._far) == JUDGED_STEPS or self._state.progress.step == self._schedule.steps:
            self._state.warn(unfamiliar_warning(self._far))
        return rewards

    def with_metrics(self, metrics: dict[str, float]) -> dict[str, float]:
        return {"updates": self._state.updates, **metrics, **self._pool.take_metrics()}

    def online_state(self) -> OnlineState:
        stored = self._stored(*self._pool.state())
        stored.arrays.update({"unfamiliar": self._far} if len(self._far) else {})
        return stored
