"""Returns of learning in a simulator, from collected logs, and from both.

Needs the mujoco and dm-control extras. Runs go one to a core. Finished runs in --out are kept, so
an interrupted benchmark goes on where it stopped.
"""

import itertools

from common import (
    PLAIN_SAC,
    curve,
    evaluate,
    offbeat,
    on_cores,
    over_seeds,
    print_curves,
    print_table,
    run_parts,
    train,
)

SEEDS = 0, 1, 2
WALKER = "dm_control/walker-walk-v0"
WALKER_FLAGS = "--env", WALKER, "--bins", 3, "--n-step", 3, "--updates-per-step", 0.2


def make_logs(folder, arguments, env, noise, steps):
    """Logs of a half-trained policy. Returns their path and mean return."""
    policy, logs = folder / "operator", folder / "logs"
    train(policy, *arguments, "--eval-episodes", 0)
    if not logs.exists():
        offbeat("collect", policy, "--env", env, "--noise", noise, "--steps", steps, "--out", logs)
    return logs, offbeat("inspect", logs)["return_mean"]


def pendulum(out):
    cases = {"sac": ("--steps", 15_000), "decqn": ("--steps", 30_000, "--bins", 3)}

    def score(case, core):
        name, seed = case
        run, flags = out / f"{name}-{seed}", ("--env", "Pendulum-v1", "--eval-episodes", 0)
        train(run, name, *cases[name], *flags, "--seed", seed, core=core)
        return evaluate(run, "Pendulum-v1", 50, core)

    scores = on_cores(score, itertools.product(cases, SEEDS))
    print_table(["", "Return"], [[n, over_seeds([scores[n, s] for s in SEEDS])] for n in cases])


def walker(out):
    def learn(name, core):
        schedule = "--steps", 500_000, "--eval-every", 25_000, "--eval-episodes", 5
        flags = *schedule, "--checkpoint-every", 100_000, "--seed", 100
        train(out / name, name, *WALKER_FLAGS, *flags, core=core)
        return curve(out / name)

    steps = 25_000, 50_000, 75_000, *range(100_000, 500_001, 100_000)
    print_curves(on_cores(learn, ["decqn", "revalued"]), steps)


def factored(out):
    operator = "decqn", *WALKER_FLAGS, "--steps", 25_000
    logs, logged = make_logs(out, operator, WALKER, noise=0.3, steps=100_000)
    cases = {"bc": (), "iql": (), "cql": ("--layer-norm", "--min-q-weight", 1)}

    def score(case, core):
        name, seed = case
        run, flags = out / f"{name}-{seed}", ("--action-type", "discrete", "--steps", 30_000)
        train(run, name, "--data", logs, *flags, *cases[name], "--seed", seed, core=core)
        return evaluate(run, WALKER, 50, core)

    scores = on_cores(score, itertools.product(cases, SEEDS))
    rows = [[name, over_seeds([scores[name, seed] for seed in SEEDS])] for name in cases]
    print_table(["", "Return"], [["the logs", f"{logged:.0f}"], *rows])


def fine_tuning(out):
    env = "HalfCheetah-v5"
    logs, logged = make_logs(out, (*PLAIN_SAC, "--env", env, "--steps", 20_000), env, 0.2, 50_000)

    def learn(names, core):
        start, curves = out / f"offline-{names[0]}", {}
        train(start, names[0], "--data", logs, "--steps", 10_000, core=core)
        for name in names:
            flags = "--env", env, "--online-steps", 20_000, "--eval-every", 1000
            train(out / name, name, "--init-from", start, *flags, core=core)
            curves[f"{name}, from {names[0]}"] = curve(out / name)
        return curves

    parts = on_cores(learn, [("iql", "sac"), ("cql",)]).values()
    curves = {name: points for part in parts for name, points in part.items()}
    print(f"The logs' return is {logged:.0f}.")
    for name, points in curves.items():
        print(f"The lowest evaluation of {name} is {min(points.values()):.0f}.")
    print_curves(curves, (0, 3000, 5000, 10_000, 15_000, 20_000))


if __name__ == "__main__":
    run_parts(__doc__, "runs/online", pendulum, walker, factored, fine_tuning)
