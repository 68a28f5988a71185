"""Discovering skills: the online loop, with each episode's skill as a part of its observations."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from offbeat.envs.simulator import Episode, Simulator
from offbeat.envs.wrappers import WithSkill, on_training_tasks
from offbeat.evaluation.rollout import Evaluation, roll_out
from offbeat.policy.actor import forward
from offbeat.spaces.transforms import first_part
from offbeat.training.loop import EVALUATION_SEED
from offbeat.training.online import OnlineLoop


class DiscoveryLoop(OnlineLoop):
    @property
    def skills(self) -> int:
        return self.job.units.observation.widths[-1]

    def open_player(self, stack: ExitStack) -> Simulator:
        seed = self.settings.seed
        return self.open_simulator(
            stack, lambda env: WithSkill(on_training_tasks(env, seed), self.skills)
        )

    def open_judge(self, stack: ExitStack) -> Simulator:
        return self.open_simulator(stack, lambda env: on_training_tasks(env, self.settings.seed))

    def roll_out(self, env: Simulator) -> tuple[Evaluation, dict[str, float]]:
        """Also how often the discriminator names the skill from one state of these episodes."""
        classifier = self.carry.state.networks["discriminator"]
        right: list[float] = []
        layers, inputs = classifier.net.to_numpy(), first_part(self.job.units.observation)

        def recognize(episode: Episode) -> None:
            guesses = forward(layers, inputs(episode.observations[1:])[:, classifier.seen])
            right.append(np.mean(guesses.argmax(axis=1) == len(right) % self.skills))

        episodes = self.episodes
        result = roll_out(self.policy(), env, episodes, EVALUATION_SEED, recognize)
        return result, {"skill_accuracy": float(np.mean(right))}

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"skill_accuracy": self.run.metrics[-1].get("skill_accuracy")}
