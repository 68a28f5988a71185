"""Policies of varied quality on the two public datasets, with their returns in the simulator."""

import json
import os
from pathlib import Path

import numpy as np
from common import evaluate, on_cores, train
from scores import DATASETS

from offbeat import load_dataset

RECIPES = {
    **{f"bc-{steps}": ("bc", "--steps", steps) for steps in (100, 1000, 10_000)},
    "bc-best": ("bc", "--steps", 10_000, "--best-fraction", 0.1),
    **{f"iql-{steps}": ("iql", "--steps", steps) for steps in (300, 2000, 6000, 20_000)},
    **{f"rebrac-{steps}": ("rebrac", "--steps", steps) for steps in (1000, 4000, 12_000)},
    **{f"cql-{steps}": ("cql", "--steps", steps) for steps in (1000, 4000)},
    "td3-3000": ("rebrac", "--steps", 3000, "--actor-beta", 0, "--critic-beta", 0),  # unrestrained
}


def data_flags(dataset):
    """The logs, and their bounds without a simulator."""
    _, file, flags = DATASETS[dataset]
    bound = 2 if dataset == "pendulum" else 1
    path = Path(os.environ["OFFBEAT_PUBLIC_DATA"], file)
    limit = 200 if dataset == "pendulum" else 1000
    return "--data", path, *flags, "--action-bounds", -bound, bound, "--time-limit", limit


def write_for_d3rlpy(dataset, folder, unit_actions=False):
    """The logs as MDPDataset's arguments. d3rlpy's own policies act in [-1, 1]."""
    env, _, flags = DATASETS[dataset]
    data = load_dataset(data_flags(dataset)[1], normalized_actions=bool(flags), env=env)
    actions = data.actions / data.action_space.high if unit_actions else data.actions
    logs = {"observations": data.observations, "actions": actions, "rewards": data.rewards}
    logs = {name: array.astype(np.float32) for name, array in logs.items()}
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(
        folder / "logs.npz", **logs, terminals=data.terminal_rows(), timeouts=data.truncated_rows()
    )
    return folder / "logs.npz"


def true_return(run, dataset, core=None):
    note = Path(f"{run}.true")
    if not note.exists():
        note.write_text(json.dumps(evaluate(run, DATASETS[dataset][0], 50, core)))
    return json.loads(note.read_text())


def pool(out, dataset, seed):
    """Each policy's run folder, and its true return."""

    def make(name, core):
        run = out / f"{dataset}-{name}"
        train(run, *RECIPES[name], *data_flags(dataset), "--seed", seed, core=core)
        return run, true_return(run, dataset, core)

    return dict(on_cores(make, RECIPES).values())
