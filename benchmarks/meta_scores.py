"""Skills and adaptation: DIAYN, Kant and PEARL with default settings, and their ablations.

The cheetah needs the mujoco extra. Runs go one to a core. Finished runs in --out are kept, so an
interrupted benchmark goes on where it stopped.
"""

import itertools
import json
import time

import gymnasium as gym
import numpy as np
from common import curve, offbeat, on_cores, over_seeds, print_curves, print_table, run_parts, train

from offbeat import load_policy

SEEDS = 0, 1, 2
POINT = "offbeat/PointGoal-v0"


def timed_train(run, *arguments, core):
    """The seconds from the command to its end, which are kept beside the run."""
    note = run.with_suffix(".seconds")
    if not note.exists():
        started = time.perf_counter()
        train(run, *arguments, core=core)
        note.write_text(str(time.perf_counter() - started))
    return float(note.read_text())


def adaptation(run, env=POINT, tasks=100, core=None):
    flags = "--env", env, "--tasks", tasks, "--seed", 1000
    return offbeat("evaluate", run, *flags, core=core)["adaptation"]


def play(env, act, seed):
    (observation, _), steps, done = env.reset(seed=seed), [], False
    while not done:
        action = act(observation)
        following, reward, _, done, _ = env.step(action)
        steps.append((observation, action, reward, following, done))
        observation = following
    return [np.array(column) for column in zip(*steps, strict=True)]


def without_context(run, misled):
    """The third episode's return if the first two are withheld, or were of another goal."""
    policy, env, returns = load_policy(run), gym.make(POINT), []
    goals = env.unwrapped.draw_tasks(100, np.random.default_rng(1000), held_out=True)
    for number, goal in enumerate(goals):
        policy.reset_belief(number)
        env.unwrapped.set_task(goals[number - 1])
        for episode in range(2 * misled):
            policy.observe(*play(env, policy, episode))
        env.unwrapped.set_task(goal)
        returns.append(play(env, policy, 2)[2].sum())
    return np.mean(returns)


def told_apart(run, episodes=25):
    """How often the nearest state of other episodes names the skill. All have exploration noise."""
    policy, env, rng = load_policy(run), gym.make(POINT), np.random.default_rng(0)

    def states(skill):
        paths = (play(env, lambda at: policy.sample(at, rng, skill), 0)[3] for _ in range(episodes))
        return np.concatenate(list(paths))

    known, asked = (np.array([states(k) for k in range(policy.num_skills)]) for _ in range(2))
    distances = [np.linalg.norm(rows[:, None, None] - known, axis=3).min(axis=2) for rows in asked]
    return np.mean([gaps.argmin(axis=1) == skill for skill, gaps in enumerate(distances)])


def point(out):
    def learn(case, core):
        name, seed = case
        flags = "--env", POINT, "--seed", seed
        timed_train(out / f"{name}-{seed}", name, *flags, core=core)
        if name == "kant":
            skills = "--skills", out / f"kant-{seed}/skills", "--no-skill-reasoning"
            timed_train(out / f"unreasoned-{seed}", "kant", *flags, *skills, core=core)

    out.mkdir(parents=True, exist_ok=True)
    on_cores(learn, itertools.product(("kant", "pearl"), SEEDS))
    rows = []
    for name in "pearl", "kant", "unreasoned":
        runs = [out / f"{name}-{seed}" for seed in SEEDS]
        first, second, third = np.transpose([adaptation(run) for run in runs])
        ablations = (np.mean([without_context(run, misled) for run in runs]) for misled in (0, 1))
        seconds = max(float(run.with_suffix(".seconds").read_text()) for run in runs)
        cells = f"{first.mean():.1f}", f"{second.mean():.1f}", over_seeds(third, 1)
        rows.append([name, *cells, *(f"{x:.1f}" for x in ablations), f"{seconds:.0f}"])
    print_table(["", "Episode 1", "2", "3", "3, withheld", "3, misled", "Seconds"], rows)
    runs = [out / f"kant-{seed}/skills" for seed in SEEDS]
    own = [json.loads((run / "summary.json").read_text())["skill_accuracy"] for run in runs]
    rows = [
        ["discriminator", over_seeds(own, 3)],
        ["nearest state", over_seeds([*map(told_apart, runs)], 3)],
    ]
    print_table(["DIAYN's skills told apart by", ""], rows)


def cheetah(out):
    env, steps = "offbeat/HalfCheetahVel-v0", 800_000
    flags = "--steps", steps, "--eval-every", 100_000, "--checkpoint-every", 50_000
    train(out / "pearl", "pearl", "--env", env, *flags, "--discount", 0.95)
    curves = {f"episode {n}": curve(out / "pearl", f"return_episode_{n}") for n in (1, 2, 3)}
    print_curves(curves, range(100_000, steps + 1, 100_000))
    print("On 100 other held-out speeds:", np.round(adaptation(out / "pearl", env)))


if __name__ == "__main__":
    run_parts(__doc__, "runs/meta", point, cheetah)
