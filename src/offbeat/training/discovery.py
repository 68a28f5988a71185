"""Discovering skills: the online loop, with each episode's skill as a part of its observations."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from offbeat.envs.simulator import Episode, Simulator
from offbeat.envs.wrappers import WithSkill, on_training_tasks
from offbeat.evaluation.rollout import Evaluation, roll_out
from offbeat.policy.actor import forward
from offbeat.spaces.kinds import column_names
from offbeat.spaces.transforms import ObservationTransform, first_part
from offbeat.training.loop import EVALUATION_SEED
from offbeat.training.online import OnlineLoop
from offbeat.training.samples import rounded

_MOST_PATHS, _MOST_POINTS = 32, 100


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
        visited: list[np.ndarray] = []
        layers, inputs = classifier.net.to_numpy(), first_part(self.job.units.observation)

        def recognize(episode: Episode) -> None:
            guesses = forward(layers, inputs(episode.observations[1:])[:, classifier.seen])
            right.append(np.mean(guesses.argmax(axis=1) == len(right) % self.skills))
            visited.append(episode.observations)

        episodes = self.episodes
        result = roll_out(self.policy(), env, episodes, EVALUATION_SEED, recognize)
        self.figures["paths"] = self.paths(visited, inputs, np.array(classifier.seen))
        return result, {"skill_accuracy": float(np.mean(right))}

    def paths(
        self, episodes: list[np.ndarray], inputs: ObservationTransform, seen: np.ndarray
    ) -> dict[str, Any]:
        """The episodes in the two columns that differ most, of those the discriminator sees."""
        owners = np.repeat(np.arange(len(inputs.widths)), np.maximum(inputs.widths, 1))
        spreads = np.std([inputs.standardize(rows).mean(axis=0) for rows in episodes], axis=0)
        columns = sorted(sorted(set(owners[seen].tolist()), key=lambda c: -spreads[c])[:2])
        names, drawn = column_names(inputs.space, "observation"), []
        for number, rows in enumerate(episodes[:_MOST_PATHS]):
            steps = np.arange(len(rows))[:: -(-len(rows) // _MOST_POINTS)]
            x, y = [steps, *(rows[steps, column] for column in columns)][-2:]
            drawn.append([number % self.skills, rounded(x), rounded(y)])
        return {"axes": ["step", *(names[column] for column in columns)][-2:], "episodes": drawn}

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"skill_accuracy": self.run.metrics[-1].get("skill_accuracy")}
