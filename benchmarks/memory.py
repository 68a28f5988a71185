"""Peak memory of training on a million transitions, and whether memory stays flat. Linux only."""

import re
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from common import print_table, random_logs, run_json, run_parts

STEPS = 1_000_000


def peak_bytes(kind="VmHWM"):
    return 1024 * int(re.search(rf"{kind}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def child(source, path):
    """Prints how far training raises the peak of a process that has only imported everything."""
    import jax.numpy as jnp

    from offbeat import IQL, Dataset, train

    jnp.zeros(1).block_until_ready()
    idle = peak_bytes()
    data = path
    if source == "arrays":
        with h5py.File(path) as file:
            data = Dataset.from_arrays(**{name: array[()] for name, array in file.items()})
    train(IQL(hidden=(256, 256)), data=data, steps=500, out=f"{path}.run", overwrite=True)
    print(peak_bytes() - idle)


def measure(folder, source, steps, with_next):
    logs = random_logs(steps)
    if with_next:
        logs["next_observations"] = np.roll(logs["observations"], -1, axis=0)
    with h5py.File(folder / "logs.hdf5", "w") as file:
        file.update(logs)
    # The first run compiles, and the second finds the program in the cache.
    cache = f"OFFBEAT_CACHE_DIR={tempfile.mkdtemp(dir=folder)}"
    command = "env", cache, sys.executable, __file__, source, folder / "logs.hdf5"
    return sum(array.nbytes for array in logs.values()), run_json(*command), run_json(*command)


def flat(out):
    """Resident memory through one long run with evaluations, and after each of twenty runs."""
    from offbeat import IQL, Dataset, train
    from offbeat.envs.demo_logs import ENV, pendulum_logs

    settings = {"env": ENV, "out": out, "overwrite": True, "progress": False, "eval_episodes": 2}
    settings |= {"data": Dataset.from_arrays(**pendulum_logs(100), env=ENV)}
    settings |= dict.fromkeys(("eval_every", "log_every", "checkpoint_every"), 500)
    rows, runs = [], []
    train(IQL(), steps=50_000, callback=lambda _: rows.append(peak_bytes("VmRSS")), **settings)
    for seed in range(20):
        train(IQL(), steps=500, seed=seed, **settings)
        runs.append(peak_bytes("VmRSS"))
    points = {"100 evaluations": rows[9::10], "20 runs": runs[1::2]}
    lines = [[name, *(f"{size / 1e6:.0f}" for size in sizes)] for name, sizes in points.items()]
    print_table(["MB, after", *(f"{tenth}0%" for tenth in range(1, 11))], lines)


def peaks(_):
    rows = []
    with tempfile.TemporaryDirectory() as name:
        _, first_fixed, cached_fixed = measure(Path(name), "file", 2000, False)
        print(f"On 2,000 transitions: {first_fixed / 1e6:.0f} MB, {cached_fixed / 1e6:.0f} cached.")
        for source in "file", "arrays":
            for with_next in True, False:
                size, first, cached = measure(Path(name), source, STEPS, with_next)
                label = f"{source}, {'with' if with_next else 'without'} next observations"
                ratios = (f"{peak / size:.2f}×" for peak in (first - first_fixed, cached, first))
                rows.append([label, f"{size / 1e6:.0f} MB", *ratios])
    print_table(["Source", "Arrays", "Due to the data", "Cached run", "First run"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] in (["file"], ["arrays"]):
        child(*sys.argv[1:])
    else:
        run_parts(__doc__, "runs/memory", peaks, flat)
