"""From nothing to a transferred reward: AIRL learns one on a whole ant, and a disabled ant uses it.

Needs the mujoco extra, and no data. Each seed has its own expert, and runs go one to a core.
Finished runs in --out are kept, so an interrupted benchmark goes on where it stopped.
"""

import numpy as np
from common import PLAIN_SAC, evaluate, offbeat, on_cores, over_seeds, print_table, run_parts, train

SEEDS = 0, 1, 2
WHOLE, DISABLED = "offbeat/CustomAnt-v1", "offbeat/DisabledAnt-v1"
# Plain SAC is unsteady on the disabled ant even with the true reward.
SAC = (
    *PLAIN_SAC,
    *("--steps", 60_000, "--hidden", 128, 128, "--batch-size", 128, "--discount", 0.97),
    *("--layer-norm", "--initial-alpha", 0.05, "--actor-schedule", "cosine"),
)
AIRL = "airl", "--steps", 20_000
EPISODES = 20


def learn(run, *arguments, seed, core):
    train(run, *arguments, "--seed", seed, "--eval-episodes", 0, core=core)
    return run


def demonstrations(out, seed, core):
    expert = learn(out / f"expert-{seed}", *SAC, "--env", WHOLE, seed=seed, core=core)
    if not (demos := out / f"demos-{seed}").exists():
        flags = "--env", WHOLE, "--steps", 20 * 500, "--noise", 0.1, "--seed", seed
        offbeat("collect", expert, *flags, "--out", demos, core=core)
    return demos


def transfer(out, name, *options):
    def score(seed, core):
        where = {"seed": seed, "core": core}
        demos = demonstrations(out, **where)
        flags = "--data", demos, "--env", WHOLE, *options
        airl = learn(out / f"{name}-airl-{seed}", *AIRL, *flags, **where)
        flags = "--env", DISABLED, "--reward-from", airl
        learned = learn(out / f"{name}-sac-{seed}", *SAC, *flags, **where)
        true = learn(out / f"true-{seed}", *SAC, "--env", DISABLED, **where)
        return {
            "whole ant: the demonstrations": offbeat("inspect", demos)["return_mean"],
            "whole ant: AIRL's policy": evaluate(airl, WHOLE, EPISODES, core),
            "disabled ant: AIRL's policy": evaluate(airl, DISABLED, EPISODES, core),
            "disabled ant: SAC on AIRL's reward": evaluate(learned, DISABLED, EPISODES, core),
            "disabled ant: SAC on the true reward": evaluate(true, DISABLED, EPISODES, core),
        }

    results = list(on_cores(score, SEEDS).values())
    returns = {row: [result[row] for result in results] for row in results[0]}
    print_table(["", name], [[row, over_seeds(values)] for row, values in returns.items()])
    *_, learned, true = map(np.mean, returns.values())
    print(f"The transferred reward gets {learned / true:.0%} of the true one's return.")


def plain(out):
    transfer(out.parent, "plain")


def hinted(out):
    """The reward may depend only on the forward speed."""
    transfer(out.parent, "hinted", "--reward-observations", 13)


if __name__ == "__main__":
    run_parts(__doc__, "runs/ant", plain, hinted)
