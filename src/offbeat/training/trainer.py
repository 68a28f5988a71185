"""The one trainer: it drives any regime's loop, calls the callbacks, and writes the results."""

import dataclasses
import math
import time
from typing import Any

import numpy as np

from offbeat.base import store
from offbeat.base.errors import Interrupted
from offbeat.envs.simulator import EnvironmentFailure
from offbeat.learner.cache import compiling
from offbeat.learner.compiled import init_carry
from offbeat.learner.device import choose
from offbeat.learner.state import to_arrays, with_arrays
from offbeat.policy.io import POLICY_FILE, pack
from offbeat.policy.ood import OODDetector
from offbeat.policy.params import PolicyParams
from offbeat.policy.reward import REWARD_FILE
from offbeat.reports.run import run_page
from offbeat.runs import folder
from offbeat.runs.checkpoints import Checkpoint
from offbeat.training import callbacks, samples
from offbeat.training.regimes.base import Regime
from offbeat.training.run_state import RunState


class Trainer:
    def __init__(self, state: RunState, regime: Regime, checkpoint: Checkpoint | None) -> None:
        """Compile, and restore the checkpoint if there is one."""
        self.state, self.regime, job = state, regime, state.job
        self.loop = regime.loop(state, checkpoint)
        self._ood: tuple[list[np.ndarray], OODDetector | None] = [], None

        started = time.perf_counter()
        with compiling():
            first, *others = self.loop.buffers()
            carry = init_carry(job.algorithm, job.spec, first, state.seed, others)
            if checkpoint:
                state.carry = with_arrays(carry, checkpoint.arrays)
            else:
                weights = with_arrays(carry.state, state.first_weights)
                state.carry = dataclasses.replace(carry, state=weights)
            self.loop.compile()
        state.context.learner.ready()
        state.progress.compile_seconds += time.perf_counter() - started

        self.checkpoints = callbacks.CheckpointCallback(state, self.checkpoint)
        evaluates = job.env is not None and state.eval_episodes
        self.callbacks: list[callbacks.Callback] = [
            *([callbacks.EvaluationCallback(state, regime)] if evaluates else []),
            callbacks.LoggerCallback(state),
            self.checkpoints,
            callbacks.ProgressCallback(state, regime.unit),
        ]

    def run(self) -> None:
        """Train to the last step, and write the policy, the report and the summary."""
        state = self.state
        folder.rewind_metrics(state.run, state.progress.logged_step)
        if state.progress.step == state.job.schedule.steps:
            # The summary needs the last row, which is made again if the file has lost it.
            state.progress.logged_step = max((row["step"] for row in state.run.metrics), default=-1)
        with state.resources:
            self.loop.open()
            for callback in self.callbacks:
                callback.on_start()
            try:
                self._train()
            except EnvironmentFailure as error:
                if not state.carry.is_finite():
                    raise state.divergence() from None
                self.checkpoints.save()
                mend = f"A checkpoint is saved. Mend the environment. {state.resume_hint}"
                raise EnvironmentFailure(f"{error}. {mend}") from error.__cause__
        self._write_results()

    def _train(self) -> None:
        state, progress, steps = self.state, self.state.progress, self.state.job.schedule.steps
        while True:
            step = progress.step
            if step > progress.logged_step:
                self._log()
            stopping = state.stop.is_set()  # before the callbacks, which then save a checkpoint
            for callback in self.callbacks:
                callback.on_step()
            if step == steps:
                return
            if stopping:
                raise Interrupted(f"Stopped at step {step:,}. {state.resume_hint}")
            started = time.perf_counter()
            ends = ((step // one.every + 1) * one.every for one in self.callbacks if one.every)
            self.loop.advance(min([steps, *ends]))
            if not state.carry.is_finite():
                raise state.divergence()
            seconds = time.perf_counter() - started
            progress.train_seconds += seconds
            progress.online_seconds += seconds if state.env_steps else 0.0

    def _log(self) -> None:
        """Make a row of metrics, if any callback wants one."""
        state = self.state
        measured = [row for one in self.callbacks if (row := one.measure()) is not None]
        if not measured:
            return
        state.carry, metrics = state.carry.take_metrics()
        row = {"step": state.progress.step, **self.loop.with_metrics(metrics)}
        for entries in measured:
            row |= entries
        state.progress.logged_step = state.progress.step
        for callback in self.callbacks:
            callback.on_row(row)

    def policy(self) -> PolicyParams:
        """As it is stored, with what `is_familiar` needs."""
        seen = self.loop.seen()
        if list(map(id, seen)) != list(map(id, self._ood[0])):  # a dataset's sample never changes
            self._ood = seen, OODDetector.fit(np.concatenate(seen))
        return dataclasses.replace(self.regime.policy(self.state), ood=self._ood[1])

    def checkpoint(self, resumable: bool) -> Checkpoint:
        state = self.state
        if online := self.loop.online_state() if resumable else None:
            online.info["unfitted"] = state.unfitted
        policy = self.policy()  # first, since it samples the observations for the reward too
        return Checkpoint(
            policy=policy,
            reward_scaler=state.scalers.reward,
            arrays=to_arrays(state.carry),
            progress=state.progress,
            warned=sorted(state.warned),
            config=state.job.config.to_dict(),
            data_fingerprint=state.job.data_facts.get("sha256", ""),
            online=online,
            reward=state.learned_reward(self._ood[0]),
        )

    def _write_results(self) -> None:
        state, job, place = self.state, self.state.job, self.state.run.path
        own, policy = self.regime.finish(state), self.policy()
        store.write(place / POLICY_FILE, pack(policy))
        if reward := state.learned_reward(self._ood[0]):
            reward.save(place / REWARD_FILE)
        if job.value_range and np.isfinite(job.value_range).all():
            state.figures["value_range"] = job.value_range
        if state.dataset is not None:
            state.figures["actions"] = samples.action_pairs(policy, state.dataset)
        folder.write_json(place / folder.FIGURES_FILE, state.figures)
        summary = self._summary() | own
        run_page(state.run, summary).write(place / folder.REPORT_FILE)
        folder.write_json(place / folder.SUMMARY_FILE, summary, indent=2)

    def _summary(self) -> dict[str, Any]:
        state, progress, final = self.state, self.state.progress, self.state.run.metrics[-1]
        return {
            "algorithm": state.job.algorithm.name,
            "steps": progress.step,
            "updates": state.updates,
            "env_steps": state.env_steps,
            "device": choose(state.job.config.run.device).device_kind,
            "compile_seconds": progress.compile_seconds,
            "train_seconds": progress.train_seconds,
            "updates_per_second": state.updates / (progress.train_seconds or math.inf),
            "env_steps_per_second": state.env_steps / (progress.online_seconds or math.inf),
            "logged_return_mean": state.job.data_facts.get("return_mean"),
            **{key: final.get(key) for key in ("return_mean", "return_std", "normalized_score")},
            **({"in_model": True} if state.job.in_model else {}),
            "best_step": progress.best_step,
            "best_return_mean": progress.best_return,
            "warnings": progress.warnings,
        }
