"""Skills and adaptation: DIAYN, Kant and PEARL with default settings, and their ablations.

The cheetahs need the mujoco extra. Runs go one to a core. Finished runs in --out are kept, so an
interrupted benchmark goes on where it stopped.
"""

import itertools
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


def adaptation(run, env=POINT, episodes=3, core=None):
    flags = "--env", env, "--tasks", 100, "--episodes", episodes, "--seed", 1000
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


def searched(run, hold=2, beam=200):
    """The best return that a beam search over the run's skills finds, when it knows the goal."""
    skills, env, returns = load_policy(run / "skills"), gym.make(POINT), []
    for goal in env.unwrapped.draw_tasks(100, np.random.default_rng(1000), held_out=True):
        positions, costs = np.zeros((1, 2)), np.zeros(1)
        for _ in range(env.spec.max_episode_steps // hold):
            chosen = np.tile(np.arange(skills.num_skills), len(costs))
            positions, costs = (np.repeat(x, skills.num_skills, axis=0) for x in (positions, costs))
            for _ in range(hold):
                positions += skills(positions, chosen)
                costs += np.linalg.norm(positions - goal, axis=1)
            best = np.argsort(costs)[:beam]
            positions, costs = positions[best], costs[best]
        returns.append(-costs[0])
    return np.mean(returns)


def point(out):
    def learn(case, core):
        name, seed = case
        flags = "--env", POINT, "--seed", seed, "--eval-episodes", 0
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
    runs = [out / f"kant-{seed}" for seed in SEEDS]
    accuracies = [[*curve(run, "reasoning_accuracy").values()][-1] for run in runs]
    rows = [
        ["skill reasoning's last accuracy", over_seeds(accuracies, 2)],
        ["the skills' return with the goal known", over_seeds([*map(searched, runs)], 1)],
    ]
    print_table(["Kant", ""], rows)


def sparse(out):
    """Kant's steps include those in which it finds its skills, so both have 150,000."""
    env, steps = "offbeat/SparsePointGoal-v0", {"pearl": 150_000, "kant": 130_000}

    def score(case, core):
        name, seed = case
        flags = "--env", env, "--seed", seed, "--steps", steps[name], "--eval-episodes", 0
        train(out / f"{name}-{seed}", name, *flags, core=core)
        return adaptation(out / f"{name}-{seed}", env, episodes=10, core=core)

    returns, shown = on_cores(score, itertools.product(steps, SEEDS)), (1, 3, 10)
    rows = [
        [name, *(over_seeds([returns[name, seed][n - 1] for seed in SEEDS], 1) for n in shown)]
        for name in steps
    ]
    print_table(["Episode", *shown], rows)


def speed(out):
    env = "offbeat/HalfCheetahVel-v0"

    def score(seed, core):
        run, schedule = out / f"pearl-{seed}", ("--eval-every", 50_000)
        train(run, "pearl", "--env", env, "--seed", seed, *schedule, core=core)
        points = curve(run)
        return adaptation(run, env, core=core)[-1], points[max(points)], max(points.values())

    columns = zip(*on_cores(score, SEEDS).values(), strict=True)
    names = "100 other held-out speeds", "the run's last evaluation", "the run's best evaluation"
    rows = [[name, over_seeds(values)] for name, values in zip(names, columns, strict=True)]
    print_table(["Third episode", env], rows)
    curves = {f"seed {seed}": curve(out / f"pearl-{seed}") for seed in SEEDS}
    print_curves(curves, list(curves[f"seed {SEEDS[0]}"]))


def direction(out, trials=5):
    name = "offbeat/HalfCheetahDir-v0"

    def third_episode(policy, task, trial):
        """Its return, and the mean forward speed."""
        env = gym.make(name)
        env.unwrapped.set_task(task)
        policy.reset_belief(trial)
        for episode in range(3):
            policy.observe(*(steps := play(env, policy, 1000 + 3 * trial + episode)))
        return steps[2].sum(), env.unwrapped.data.qpos[0] / (len(steps[2]) * env.unwrapped.dt)

    def learn(seed, core):
        flags = "--env", name, "--seed", seed, "--eval-episodes", 0
        train(out / f"pearl-{seed}", "pearl", *flags, core=core)

    on_cores(learn, SEEDS)
    rows = []
    for task in 1, -1:
        policies = (load_policy(out / f"pearl-{seed}") for seed in SEEDS)
        found = [[third_episode(one, task, trial) for trial in range(trials)] for one in policies]
        returns, speeds = np.transpose(found, (2, 0, 1))
        right = f"{(task * speeds > 0).sum()} of {speeds.size}"
        rows.append([task, over_seeds(returns.mean(1)), over_seeds(speeds.mean(1), 1), right])
    print_table(["Direction", "Return", "Speed", "Trials the right way"], rows)


if __name__ == "__main__":
    run_parts(__doc__, "runs/meta", point, sparse, speed, direction)
