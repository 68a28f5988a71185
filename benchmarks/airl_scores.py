"""Imitation with AIRL, and what its reward teaches once the plant has changed.

Needs the public datasets (OFFBEAT_PUBLIC_DATA) and the mujoco extra. Runs go one to a core.
Finished runs in --out are kept, so an interrupted benchmark goes on where it stopped.
"""

import os
from pathlib import Path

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


def public(name):
    return Path(os.environ["OFFBEAT_PUBLIC_DATA"], name)


def expert_demos(out, env, steps, episode_steps):
    """Episodes of SAC on the true reward, and their mean return."""
    train(out / "expert", *PLAIN_SAC, "--env", env, "--steps", steps, "--eval-episodes", 0)
    if not (out / "demos").exists():
        flags = "--env", env, "--steps", episode_steps, "--noise", 0.1, "--out", out / "demos"
        offbeat("collect", out / "expert", *flags)
    return out / "demos", offbeat("inspect", out / "demos")["return_mean"]


def transfer(out, demos, env, changed, steps):
    def score(seed, core):
        airl, learned, true = (out / f"{name}-{seed}" for name in ("airl", "learned", "true"))
        flags = "--steps", steps, "--seed", seed, "--eval-episodes", 0
        train(airl, "airl", "--data", *demos, "--env", env, *flags, core=core)
        train(learned, *PLAIN_SAC, "--env", changed, "--reward-from", airl, *flags, core=core)
        train(true, *PLAIN_SAC, "--env", changed, *flags, core=core)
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
        *(f"--generator-reward {quantity}" for quantity in ("f", "softplus")),
        *("--actor mcp", "--actor mcp2", "--alpha 0.2", "--gradient-penalty 0"),
        *("--penalty-on logit", "--sparsity 0.15"),
    ]

    def score(case, core):
        run, flags = (
            out / case.strip("-").replace(" ", "-"),
            ("--steps", 15_000),
        )
        demos = "--data", *pendulum_demos(), "--env", "Pendulum-v1", "--eval-episodes", 0
        train(run, "airl", *demos, *flags, *case.split(), core=core)
        return (
            f"{evaluate(run, 'Pendulum-v1', 50, core):.0f}",
            f"{curve(run, 'reward_correlation')[15_000]:.2f}",
        )

    rows = [[case, *cells] for case, cells in on_cores(score, cases).items()]
    print_table(["", "Return", "Correlation"], rows)


def maze(out):
    demos, expert = expert_demos(out, "offbeat/PointMaze-v0", 15_000, 20 * 50)
    print(f"The demonstrations' return is {expert:.1f}.")
    demos = demos, "--discount", 0.95
    transfer(out, demos, "offbeat/PointMaze-v0", "offbeat/ShiftedMaze-v0", 15_000)


def mujoco(out, name, steps, *flags):
    """From CS285's two episodes."""
    demos, env = public(f"cs285-mujoco-experts/expert_data_{name}-v4.pkl"), f"{name}-v5"
    marks = range(steps // 4, steps + 1, steps // 4)
    schedule = "--steps", steps, "--eval-every", marks.step, "--eval-episodes", 3

    def score(seed, core):
        run = out / f"airl-{seed}"
        arguments = "--data", demos, "--env", env, "--seed", seed, *flags
        train(run, "airl", *arguments, *schedule, core=core)
        return evaluate(run, env, 20, core)

    returns = list(on_cores(score, SEEDS).values())
    print_table(["", "Final return"], [[name, over_seeds(returns)]])
    print_curves({f"seed {seed}": curve(out / f"airl-{seed}") for seed in SEEDS}, marks)


def hopper(out):
    mujoco(out, "Hopper", 80_000)


def walker(out):
    mujoco(out, "Walker2d", 200_000)


def cheetah(out):
    mujoco(out, "HalfCheetah", 60_000, "--subsample", 20)


if __name__ == "__main__":
    run_parts(__doc__, "runs/airl", pendulum, options, maze, hopper, walker, cheetah)
