"""Imitation with AIRL, and what its reward teaches once the plant has changed.

Needs the public datasets (OFFBEAT_PUBLIC_DATA) and the mujoco extra. Runs go one to a core.
Finished runs in --out are kept, so an interrupted benchmark goes on where it stopped.
"""

import os
from pathlib import Path

from common import (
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
LOCOMOTION = "--discount", 0.97


def public(name):
    return Path(os.environ["OFFBEAT_PUBLIC_DATA"], name)


def expert_demos(out, env, steps, episode_steps):
    """Episodes of SAC on the true reward, and their mean return."""
    train(out / "expert", "sac", "--env", env, "--steps", steps, "--eval-episodes", 0)
    if not (out / "demos").exists():
        flags = "--env", env, "--steps", episode_steps, "--noise", 0.1, "--out", out / "demos"
        offbeat("collect", out / "expert", *flags)
    return out / "demos", offbeat("inspect", out / "demos")["return_mean"]


def transfer(out, demos, env, changed, steps):
    def score(seed, core):
        airl, learned, true = (out / f"{name}-{seed}" for name in ("airl", "learned", "true"))
        flags = "--steps", steps, "--seed", seed, "--eval-episodes", 0
        train(airl, "airl", "--data", *demos, "--env", env, *flags, core=core)
        train(learned, "sac", "--env", changed, "--reward-from", airl, *flags, core=core)
        train(true, "sac", "--env", changed, *flags, core=core)
        return {
            "AIRL": evaluate(airl, env, 50, core),
            "its reward's correlation": curve(airl, "reward_correlation")[steps],
            "changed plant: AIRL's policy": evaluate(airl, changed, 50, core),
            "changed plant: SAC on its reward": evaluate(learned, changed, 50, core),
            "changed plant: SAC on the true reward": evaluate(true, changed, 50, core),
        }

    results = list(on_cores(score, SEEDS).values())
    digits = {
        name: 0 if abs(value) > 100 else 1 + (abs(value) < 1) for name, value in results[0].items()
    }
    print_table(["", env], [[n, over_seeds([r[n] for r in results], d)] for n, d in digits.items()])


def pendulum_demos():
    file = public("rllib-pendulum-zip/pendulum_expert_sac_50eps.zip")
    return file, "--normalized-actions", "--num-demos", 4


def pendulum(out):
    transfer(out, pendulum_demos(), "Pendulum-v1", "offbeat/ShiftedPendulum-v0", 15_000)


def options(out):
    cases = [
        *(f"--reward-inputs {inputs}" for inputs in ("state-action", "state-next-state")),
        *(f"--shaping {shaping}" for shaping in ("none", "empowerment")),
        *(f"--generator-reward {quantity}" for quantity in ("f", "logit", "softplus")),
        *("--actor mcp", "--actor mcp2", "--alpha 0.2", "--gradient-penalty 0"),
    ]

    def score(case, core):
        run, flags = (
            out / case.strip("-").replace(" ", "-"),
            ("--steps", 12_000),
        )
        demos = "--data", *pendulum_demos(), "--env", "Pendulum-v1", "--eval-episodes", 0
        train(run, "airl", *demos, *flags, *case.split(), core=core)
        return (
            f"{evaluate(run, 'Pendulum-v1', 50, core):.0f}",
            f"{curve(run, 'reward_correlation')[12_000]:.2f}",
        )

    rows = [[case, *cells] for case, cells in on_cores(score, cases).items()]
    print_table(["", "Return", "Correlation"], rows)


def maze(out):
    demos, expert = expert_demos(out, "offbeat/PointMaze-v0", 15_000, 20 * 50)
    print(f"The demonstrations' return is {expert:.1f}.")
    demos = demos, "--discount", 0.95, "--log-density-bound", 2
    transfer(out, demos, "offbeat/PointMaze-v0", "offbeat/ShiftedMaze-v0", 15_000)


def cheetah(out):
    demos = public("cs285-mujoco-experts/expert_data_HalfCheetah-v4.pkl")
    flags = "--data", demos, "--env", "HalfCheetah-v5", "--subsample", 20
    schedules = {
        "airl": (*LOCOMOTION, "--steps", 60_000, "--eval-every", 10_000, "--eval-episodes", 5),
        "bc": ("--steps", 10_000, "--eval-episodes", 0),
    }

    def score(name, core):
        train(out / name, name, *flags, *schedules[name], core=core)
        return evaluate(out / name, "HalfCheetah-v5", 20, core)

    print_table(
        ["", "Final return"], [[n, f"{r:.0f}"] for n, r in on_cores(score, schedules).items()]
    )
    print_curves({"airl": curve(out / "airl")}, range(10_000, 60_001, 10_000))


def ant(out, steps=60_000):
    whole, disabled = "offbeat/CustomAnt-v0", "offbeat/DisabledAnt-v0"
    demos, expert = expert_demos(out, whole, steps, 10 * 1000)
    schedule = "--steps", steps, "--eval-every", steps // 6, "--eval-episodes", 3
    chains = [
        {
            "airl": ("airl", "--data", demos, "--env", whole, *LOCOMOTION),
            "learned": ("sac", "--env", disabled, "--reward-from", out / "airl"),
        },
        {"true": ("sac", "--env", disabled)},
    ]

    def learn(index, core):
        for name, arguments in chains[index].items():
            train(out / name, *arguments, *schedule, core=core)

    on_cores(learn, range(len(chains)))
    old = evaluate(out / "airl", disabled, 5)
    print(
        f"The demonstrations' return is {expert:.0f}; AIRL's policy on the disabled ant, {old:.0f}."
    )
    curves = {name: curve(out / name) for chain in chains for name in chain}
    print_curves(curves, list(curves["airl"]))


if __name__ == "__main__":
    run_parts(__doc__, "runs/airl", pendulum, options, maze, cheetah, ant)
