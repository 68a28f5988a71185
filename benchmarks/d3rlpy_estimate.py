"""d3rlpy's side of estimates.py. It prints one number.

python d3rlpy_estimate.py value LOGS.npz POLICY   its FQE of an offbeat policy
python d3rlpy_estimate.py predict                 seconds for one action
"""

import sys
import timeit
from pathlib import Path
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parent.parent / "src"))  # a policy needs only NumPy
from offbeat import load_policy


def value(path, policy, updates=10_000):
    logs, policy = dict(np.load(path)), load_policy(policy)
    logs["rewards"] = logs["rewards"] / logs["rewards"].std()
    # FQE asks nothing of an algorithm but its action.
    actor = SimpleNamespace(predict_best_action=lambda rows: torch.from_numpy(policy(rows.numpy())))
    # By default, these updates would carry a reward back only 100 steps.
    faster = {"learning_rate": 1e-3, "target_update_interval": 20}
    d3rlpy.seed(0)
    fqe = d3rlpy.ope.FQE(SimpleNamespace(impl=actor), d3rlpy.ope.FQEConfig(**faster), "cpu")
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    dataset = d3rlpy.dataset.MDPDataset(**logs)
    fqe.fit(dataset, n_steps=updates, n_steps_per_epoch=updates, **quiet)
    firsts = np.array([episode.observations[0] for episode in dataset.episodes])
    return float(fqe.predict_value(firsts, policy(firsts)).mean())


def predict():
    algorithm, row = d3rlpy.algos.IQLConfig().create(device="cpu"), np.ones((1, 17), np.float32)
    algorithm.create_impl((17,), 6)
    return min(timeit.repeat(lambda: algorithm.predict(row), number=1000, repeat=5)) / 1000


print({"value": value, "predict": predict}[sys.argv[1]](*sys.argv[2:]))
