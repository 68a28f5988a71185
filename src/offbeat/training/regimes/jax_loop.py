"""Rounds of steps in a simulator that is written in JAX, inside the compiled program."""

import jax
import numpy as np

from offbeat.base import store
from offbeat.envs.info import EnvInfo
from offbeat.envs.make import opened
from offbeat.envs.pool import episode_metrics
from offbeat.envs.simulator import unusable
from offbeat.jax_envs.pool import JaxEnvPool, PoolState
from offbeat.learner.compiled import acting_key
from offbeat.learner.programs import Program
from offbeat.learner.rounds import MOST_ROUNDS, OnlineCarry, OnlineInputs, Plan
from offbeat.learner.state import to_arrays, with_arrays
from offbeat.runs.checkpoints import Checkpoint, OnlineState
from offbeat.training.device_loader import is_streamed
from offbeat.training.job import Job
from offbeat.training.regimes.replay_loop import FitScalers, ReplayLoop, fit_to_steps
from offbeat.training.run_state import RunState

_WARMUP_BLOCK = 5000  # steps


def runs_in_jax(job: Job, env: EnvInfo | None, checkpoint: Checkpoint | None) -> bool:
    """Whether a run needs nothing of NumPy between its steps, and did not begin with NumPy."""
    if checkpoint and checkpoint.online and JaxLoop.stored_as not in checkpoint.online.info:
        return False
    own = type(job.algorithm).__module__.startswith("offbeat.")  # another's may explore on NumPy
    schedule = job.schedule
    return (
        bool(env and env.in_jax and own)
        and not (job.given_reward or is_streamed(job.config, job.dataset))
        and schedule.capacity >= max(schedule.warmup, job.config.online.num_envs)
    )


class JaxLoop(ReplayLoop):
    stored_as = "jax_envs"

    def __init__(
        self, state: RunState, checkpoint: Checkpoint | None, fit_scalers: FitScalers = fit_to_steps
    ) -> None:
        super().__init__(state, checkpoint, fit_scalers)
        job = state.job
        assert job.env is not None
        with opened(job.env, job.config.run.max_episode_steps) as env:
            state.tell_discount(env)
            self._env, self._info = env.unwrapped.to_jax(), EnvInfo.of(env)  # type: ignore[attr-defined]
        self._length = state.context.learner.block_length()

    def compile(self) -> None:
        state, self._inputs = self._state, self._made_inputs()
        self._offline.compile()
        self._envs = _RESET.lower(self._inputs).compile()(self._inputs)
        if self._restored:
            self._envs = with_arrays(self._envs, store.under(self.stored_as, self._restored.arrays))
        self._restored = None
        if state.progress.step < self._schedule.steps:
            self._rounds = state.context.learner.compile_rounds(
                self._algorithm, self._online(), self._inputs, self._plan(state.env_steps)
            )

    def advance(self, stop: int) -> None:
        state, schedule = self._state, self._schedule
        if state.progress.step < schedule.offline_steps:
            return self._offline.advance(stop)
        stop -= schedule.offline_steps
        if state.env_steps < schedule.warmup:  # its steps are far quicker than later ones
            self._run(min(stop, schedule.warmup, state.env_steps + _WARMUP_BLOCK))
        else:
            most = min(stop - state.env_steps, (MOST_ROUNDS - 3) * schedule.update_every)
            with self._length.block(most) as steps:
                self._run(state.env_steps + steps)
        if state.unfitted and schedule.ends_round(state.env_steps):
            self._fit(self._experience.stored())
            self._experience.rescale(state.scalers, self._algorithm.discount)
            self._inputs = self._made_inputs()
        if not state.unfitted:
            self._warn_of_drift(np.asarray(self._envs.extremes, float))

    def with_metrics(self, metrics: dict[str, float]) -> dict[str, float]:
        ended = np.asarray(self._envs.ended)
        self._envs = self._envs._replace(ended=jax.numpy.array(np.zeros_like(ended)))
        episodes = episode_metrics(*ended.sum(axis=0, dtype=float).tolist())
        return {"updates": self._state.updates, **metrics, **episodes}

    def online_state(self) -> OnlineState:
        return self._stored({}, to_arrays(self._envs))

    def _run(self, stop: int) -> None:
        """To this step in the simulator, with all the updates that fall due by then."""
        state, schedule = self._state, self._schedule
        # Under `vmap`, another seed's fault can cut a call short.
        while state.env_steps < stop or state.updates < schedule.updates_after(stop):
            online = self._rounds(self._online(), self._inputs, self._plan(stop))
            state.carry, self._experience.buffer, self._envs = online
            state.progress.step = schedule.offline_steps + int(online.replay.added)
            if not state.carry.is_finite():
                raise state.divergence()
            if self._envs.failed:
                self._envs = self._envs._replace(failed=jax.device_put(np.False_))
                reward, *row = np.asarray(self._envs.fault).tolist()
                raise self._failure(unusable(reward, np.array(row), self._info.observation_space))

    def _plan(self, stop: int) -> Plan:
        state, schedule = self._state, self._schedule
        every, done = schedule.update_every, state.env_steps
        first = schedule.warmup + max(0, (done - schedule.warmup) // every + 1) * every
        ends = [done, *range(first, stop, every), stop]
        rounds = np.zeros((2, MOST_ROUNDS))
        rounds[:, : len(ends)] = ends, [*map(schedule.updates_after, ends)]
        values = done, state.updates, *rounds, len(ends), self._random_steps
        return Plan(*(np.array(value, np.int32) for value in values))  # type: ignore[arg-type]

    def _online(self) -> OnlineCarry:
        return OnlineCarry(self._state.carry, self._experience.buffer, self._envs)

    def _made_inputs(self) -> OnlineInputs:
        state, limit = self._state, self._info.time_limit
        assert limit is not None
        size, discount = state.job.config.online.num_envs, self._algorithm.discount
        pool = JaxEnvPool.of(self._env, size, limit, state.scalers, discount, bool(state.unfitted))
        seed = jax.device_put(np.uint32(state.seed))
        return OnlineInputs(pool, seed, self._loader.buffer, self._schedule.offline_rows)


def _reset(inputs: OnlineInputs) -> PoolState:
    # No turn has this number.
    return inputs.pool.reset(jax.random.fold_in(acting_key(inputs.seed), np.uint32(2**32 - 1)))


_RESET = Program(_reset, statics=0, xla_backend_optimization_level=0)
