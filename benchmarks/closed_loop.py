"""From a PI's log to a better controller: dpc's scores and time, and whether verdicts are true.

It needs `make plants`. `dmsd` and `rigs` also need the public datasets (OFFBEAT_PUBLIC_DATA), and
`time` the machine to itself. Finished runs in --out are kept.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time as clock
from pathlib import Path

import loops
import numpy as np
import polars as pl
from common import offbeat, on_cores, over_seeds, pinned_to, print_table, run_json, run_parts, train
from scipy.stats import spearmanr

HERE = Path(__file__).absolute().parent
SEEDS = 0, 1, 2
LOGS = {
    "usual": {},
    "quiet": {"dither": 0, "operator": 0},
    "steady": {"dither": 0, "operator": 0, "steady": True},
}
# Gains and integral times, as multiples of the present ones.
RETUNINGS = list(itertools.product((0.7, 1, 1.15, 1.3, 1.45, 1.6), (0.5, 0.7, 1, 1.4, 2, 3)))
SHORT, LAGGED = ("--steps", 8000), ("--history", 5, "--hidden", 64, 64)
POOL = {
    "bc": ("bc", *SHORT),
    "bc-history": ("bc", *SHORT, *LAGGED),
    "iql": ("iql", *SHORT),
    "iql-history": ("iql", *SHORT, *LAGGED),
    "iql-near": ("iql", *SHORT, *LAGGED, "--discount", 0.9),
    "rebrac": ("rebrac", *SHORT),
    "rebrac-history": ("rebrac", *SHORT, *LAGGED),
    "rebrac-near": ("rebrac", *SHORT, *LAGGED, "--discount", 0.9),
    **{f"dpc-{steps}": ("dpc", "--steps", steps) for steps in (0, 10, 60)},
    "dpc-still": ("dpc", "--steps", 300, "--travel", 0.5),
    "dpc-free": ("dpc", "--steps", 300, "--travel", "none"),
}


def log(out, plant, kind="usual", episodes=60):
    path = out.parent / "logs" / f"{plant}-{kind}-{episodes}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        loops.write_log(loops.ALL_PLANTS[plant], path.with_suffix(".part"), episodes, **LOGS[kind])
        path.with_suffix(".part").rename(path)
    return path


def data_flags(out, plant, kind="usual", episodes=60):
    return "--data", log(out, plant, kind, episodes), *loops.ALL_PLANTS[plant].flags()


def kept(path, compute):
    """A result that is written down as it comes."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def truth(out, plant, who, core=None, load=0):
    """On the true plant: the error and the travel as multiples of the PI's, and the peaks."""

    def scored(names):
        command = sys.executable, HERE / "loops.py", "score", plant, *names, "--load", load
        return run_json(*command, "--json", core=core)

    if isinstance(who, Path):
        return kept(Path(f"{who}.true-{load}"), lambda: scored([who])[0])
    return kept(out / f"{plant}.retuned", lambda: scored(who))


def trained(out, plant, kind, seed, core):
    run = out.parent / "scores" / f"{plant}-{kind}-{seed}"
    return run, train(run, "dpc", *data_flags(out, plant, kind), "--seed", seed, core=core)


def scores(out):
    cases = list(itertools.product(loops.PLANTS, ("usual", "quiet")))
    for case in cases:
        log(out, *case)

    def score(case, core):
        run, summary = trained(out, *case, core)
        forecast = summary["reward_per_step"] / summary["present_reward_per_step"]
        found = truth(out, case[0], run, core) | {"forecast": forecast, "run": run}
        return found | {"verdict": summary["verdict"]}

    found = on_cores(score, [(*case, seed) for case in cases for seed in SEEDS])
    names = [f"pi*{gain}/{slower}" for gain, slower in RETUNINGS]
    retuned = on_cores(lambda plant, core: truth(out, plant, names, core), loops.PLANTS)
    rows = []
    for plant, kind in cases:
        own = [found[plant, kind, seed] for seed in SEEDS]
        cells = [
            over_seeds([one[key] for one in own], 2) for key in ("error", "travel", "forecast")
        ]
        most = max(one["travel"] for one in own)
        best = min(pi["error"] for pi in retuned[plant] if pi["travel"] <= most)
        verdicts = ", ".join(dict.fromkeys(one["verdict"] for one in own))
        rows.append([plant, kind, *cells, verdicts, f"{best:.2f}"])
    print_table(["Plant", "Log", "Error", "Travel", "Forecast", "Verdict", "Retuned PI"], rows)
    runs = [found["cstr", kind, seed]["run"] for kind in ("usual", "quiet") for seed in SEEDS]
    loaded = on_cores(lambda run, core: truth(out, "cstr", run, core, load=3), runs).values()
    print(
        f"The CSTR under a load of 3: error {over_seeds([one['error'] for one in loaded], 2)}, "
        f"highest T {max(one['peaks'][1] for one in loaded):.1f} K\n"
    )


def historian_export(path, log):
    """The log as a long table with a row only for each change, and with outages and sentinels."""
    wide, rng = pl.read_csv(log, infer_schema=False).drop("Mode"), np.random.default_rng(0)
    for name in wide.columns[1:]:
        cells = wide[name].to_numpy().copy()
        for start in rng.integers(len(cells), size=10):
            cells[start : start + rng.integers(5, 60)] = rng.choice(["I/O Timeout", "No Data"])
        cells[rng.integers(len(cells), size=10)] = "-9999"
        wide = wide.with_columns(pl.Series(name, cells, pl.String))
    long = wide.unpivot(index="Timestamp", variable_name="Tag", value_name="Value")
    changes = pl.col("Value").ne_missing(pl.col("Value").shift()).over("Tag")
    long.filter(changes).sort("Timestamp", maintain_order=True).write_csv(path)
    return "--long", "Tag", "Value", "--period", 15, "--missing", "split", "--missing-values", -9999


def historian(out):
    """dpc from the reactor's clean log, from its export, and with a formula as an observation."""
    out.mkdir(parents=True, exist_ok=True)
    clean, export = data_flags(out, "cstr"), out / "export.csv"
    cases = {
        "the clean log": clean,
        "the export": ("--data", export, *clean[2:], *historian_export(export, clean[1])),
        "the clean log, with a formula": (*clean, "--observations", "Ca_SP - Ca"),
    }

    def ratio(case, core):
        name, seed = case
        run = out / f"dpc-{list(cases).index(name)}-{seed}"
        train(run, "dpc", *cases[name], "--seed", seed, core=core)
        return truth(out, "cstr", run, core)["error"]

    ratios = on_cores(ratio, itertools.product(cases, SEEDS))
    rows = [[name, over_seeds([ratios[name, seed] for seed in SEEDS], 2)] for name in cases]
    print_table(["dpc from", "Error / PI's"], rows)


def verdicts(out):
    for plant in loops.PLANTS:
        log(out, plant), log(out, plant, "steady")

    def judged(case, core):
        plant, name = case
        run, flags = out / f"{plant}-{name}", data_flags(out, plant)
        if name == "dpc":
            run = trained(out, plant, "usual", 0, core)[0]
        elif name == "dpc-steady":  # from logs that cannot identify the plant
            train(run, "dpc", *data_flags(out, plant, "steady"), "--steps", 300, core=core)
        else:
            train(run, *POOL[name], *flags, core=core)
        verdict = kept(Path(f"{run}.judged"), lambda: offbeat("evaluate", run, *flags, core=core))
        return verdict | {"true": truth(out, plant, run, core)["error"]}

    names = [*POOL, "dpc", "dpc-steady"]
    found, rows = on_cores(judged, itertools.product(loops.PLANTS, names)), []
    for plant in loops.PLANTS:
        own = [found[plant, name] for name in names]
        true = np.array([one["true"] for one in own])
        forecast = [one["reward_per_step"] / one["present_reward_per_step"] for one in own]
        said = np.array([one["verdict"] for one in own])
        for row in sorted(zip(true.round(2), np.round(forecast, 2), said, names, strict=True)):
            print(plant, *row, file=sys.stderr)
        rows.append(
            [
                plant,
                f"{true.min():.2f} to {true.max():.1f}",
                ((said == "better") & (true >= 1)).sum(),
                ((said == "worse") & (true <= 1)).sum(),
                f"{((said == 'better') & (true <= 0.8)).sum()} of {(true <= 0.8).sum()}",
                (said == "unclear").sum(),
                f"{spearmanr(true, forecast).statistic:.2f}",
            ]
        )
    header = "Plant", "True errors", "False `better`", "False `worse`", "20% better, and called so"
    print_table([*header, "`unclear`", "Rank correlation"], rows)

    def blind(plant, core):
        run, flags = out / f"{plant}-dpc-steady", data_flags(out, plant, "steady")
        return offbeat("evaluate", run, *flags, "--steps", 2000, core=core)["verdict"]

    print("On the steady logs:", on_cores(blind, loops.PLANTS), "\n")


def time(out):
    def measured(*arguments):
        """Seconds and peak megabytes, on one core with an empty cache."""
        with tempfile.TemporaryDirectory() as cache:
            command = pinned_to(0, [sys.executable, "-m", "offbeat", *arguments])
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            started = clock.perf_counter()
            process = subprocess.Popen(
                command, env=os.environ | {"OFFBEAT_CACHE_DIR": cache}, **quiet
            )
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, arguments
        return f"{clock.perf_counter() - started:.0f} s, {usage.ru_maxrss / 1e3:,.0f} MB"

    rows = []
    for plant, episodes in [*((plant, 60) for plant in loops.PLANTS), ("cstr", 600)]:
        flags, run = data_flags(out, plant, episodes=episodes), out / f"{plant}-{episodes}"
        training = measured("train", "dpc", *flags, "--out", run, "--overwrite")
        rows.append(
            [plant, f"{episodes * loops.STEPS:,}", training, measured("evaluate", run, *flags)]
        )
    print_table(["Plant", "Rows", "`train dpc`", "`evaluate --data`"], rows)


def dmsd(out):
    logs = np.load(Path(os.environ["OFFBEAT_PUBLIC_DATA"], "neorl2/DMSD-high-100000-train.npz"))
    observations, actions = ["x1", "x2", "v1", "v2", "target1", "target2"], ["f1", "f2"]
    columns = dict(
        zip([*observations, *actions], np.c_[logs["obs"], logs["action"]].T, strict=True)
    )
    columns |= {"reward": logs["reward"].ravel(), "episode": np.arange(len(logs["obs"])) // 100}
    out.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_csv(out / "dmsd.csv")
    flags = "--data", out / "dmsd.csv", "--observations", *observations, "--actions", *actions
    flags += "--action-bounds", -1, 1, "--travel", "none"
    terms = (f"- log(abs(next(x{n}) - next(target{n})) + 0.01)" for n in (1, 2))
    rewards = {"formula": " ".join(terms), "learned": "reward"}

    def score(case, core):
        run = out / "-".join(map(str, case))
        train(run, "dpc", *flags, "--reward", rewards[case[0]], "--seed", case[1], core=core)
        episodes = "--env", "springs:Springs-v0", "--episodes", 200, "--seed", 1000
        found = offbeat(
            "evaluate", run, *episodes, environment=os.environ | {"PYTHONPATH": str(HERE)}
        )
        return 100 * (found["return_mean"] - 30.6) / 818.91  # NeoRL-2's scale

    found = on_cores(score, itertools.product(rewards, SEEDS))
    print_table(
        ["Reward", "Score"], [[r, over_seeds([found[r, s] for s in SEEDS], 1)] for r in rewards]
    )


def rigs(out):
    heaters = "--time", "Time (sec)", "--observations", "Temperature*", "--actions", "Heater*"
    files = {
        "tclab-csv/steps.csv": heaters,
        "tclab-csv/random-heaters.csv": heaters,
        "qube-csv": (
            "--time",
            "t",
            "--observations",
            "*theta",
            "*alpha",
            "--actions",
            "plant_input",
        ),
        "sysid/quarter_drone.csv": (
            "--observations",
            "angulo_deg",
            "referencia",
            "--actions",
            "u_pct",
        ),
    }
    rows = []
    for file, flags in files.items():
        command = "model", "--data", Path(os.environ["OFFBEAT_PUBLIC_DATA"], file), *flags
        ours, linear = (
            offbeat(*command, *own, "--out", out, "--overwrite") for own in ((), ("--steps", 0))
        )
        for one, other in zip(ours["readings"], linear["readings"], strict=True):
            fits = (f"{fit[key]:.1f}%" for key in ("one_step_fit", "fit") for fit in (one, other))
            rows.append(
                [file, one["name"], ours["horizon"], *fits, "yes" if ours["reliable"] else "no"]
            )
    print_table(
        ["Log", "Reading", "Horizon", "One step", "ARX", "At the horizon", "ARX", "Reliable"], rows
    )


if __name__ == "__main__":
    run_parts(__doc__, "runs/closed-loop", scores, historian, verdicts, dmsd, rigs, time)
