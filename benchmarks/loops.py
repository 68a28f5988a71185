"""Plants under PI control, as a source of realistic logs and as the truth about a policy.

    make plants
    python loops.py log cstr cstr.csv [--dither 0] [--operator 0] [--episodes 60] [--steady]
    python loops.py flags cstr
    python loops.py score cstr runs/a 'pi*2' 'pi*1.5/2' [--load 3]

The equations of the first three plants are pcgym's and tclab's. Set points, drifting unmeasured
disturbances, sensor noise and the PI loops are added here. A seed fixes all three whatever the
controller does, so comparisons are paired. Each episode starts with the plant in service.
"""

import argparse
import collections
import contextlib
import csv
import datetime
import functools
import importlib.util
import io
import json
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np

STEPS, WARM_UP = 400, 40


@functools.cache
def pcgym_models():
    """Only the equations: the package's __init__ wants Matplotlib, do-mpc and diffrax."""
    folder = importlib.util.find_spec("pcgym").submodule_search_locations[0]
    spec = importlib.util.spec_from_file_location("pcgym_models", f"{folder}/model_classes.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def rk4(f, x, u, dt, parts):
    h = dt / parts
    for _ in range(parts):
        a = np.array(f(x, u))
        b = np.array(f(x + h / 2 * a, u))
        c = np.array(f(x + h / 2 * b, u))
        d = np.array(f(x + h * c, u))
        x = np.maximum(x + h / 6 * (a + 2 * b + 2 * c + d), 1e-3)
    return x


class Plant(gym.Env):
    """Observes its readings, then its set points. The reward is the scaled absolute error.

    `cv` are the controlled readings. Loop i of the PI moves action i by the error of `cv[pair[i]]`.
    `load` shifts the unmeasured disturbances for good, in standard deviations. `steady` keeps one
    set point.
    """

    holds = 40, 120  # the range of steps for which a set point stands

    def __init__(self, load=0.0, steady=False):
        self.load, self.steady = load, steady
        self.low, self.high = np.array(self.low, float), np.array(self.high, float)
        self.action_space = gym.spaces.Box(self.low.astype("f4"), self.high.astype("f4"))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self.names),), np.float64)

    @classmethod
    def formula(cls):
        pairs = zip(cls.cv, cls.names[-len(cls.cv) :], strict=False)
        errors = " + ".join(f"abs(next({cls.names[i]}) - {target})" for i, target in pairs)
        return f"-{cls.scale} * ({errors})"

    def reward(self, before, after):
        return -self.scale * float(np.abs(after[self.cv] - before[-len(self.cv) :]).sum())

    @classmethod
    def flags(cls):
        """How offbeat is to read this plant's log."""
        bounds = [str(x) for pair in zip(cls.low, cls.high, strict=False) for x in pair]
        return [
            "--time",
            "Timestamp",
            "--observations",
            *cls.names,
            "--actions",
            *cls.acts,
            "--action-bounds",
            *bounds,
            "--reward",
            cls.formula(),
        ]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.d = self.np_random.normal(size=2)
        self.start()
        self.new_set_point()
        self.obs = np.concatenate([self.measure(), self.sp])
        self.t, self.pi, self.past = -WARM_UP, self.controller(), []
        for _ in range(WARM_UP):
            seen = self.obs
            self.step(self.pi(seen))
            self.past.append((seen, self.u))
        return self.obs, {}

    def controller(self):
        return PI(self)

    def possible(self, u):
        return np.clip(u, self.low, self.high)

    def new_set_point(self):
        self.sp = self.draw(np.random.default_rng(0) if self.steady else self.np_random)
        self.hold = self.np_random.integers(*self.holds)

    def step(self, action):
        self.u = self.possible(np.asarray(action, float))
        self.d = 0.995 * self.d + np.sqrt(1 - 0.995**2) * self.np_random.normal(size=2)
        self.advance(self.u, self.d + self.load)
        before = self.obs
        self.t, self.hold = self.t + 1, self.hold - 1
        if self.hold == 0:
            self.new_set_point()
        self.obs = np.concatenate([self.measure(), self.sp])
        return self.obs, self.reward(before, self.obs), False, self.t >= STEPS, {}


class TCLab(Plant):
    """tclab's TCLabModel. Unmeasured: the room's temperature."""

    names, acts, cv, dt, scale = ["T1", "T2", "SP1", "SP2"], ["Q1", "Q2"], [0, 1], 10, 1
    low, high, bias, kc, ti, pair = [0, 0], [100, 100], [40, 40], [5, 8], [10, 10], [0, 1]

    def draw(self, rng):
        return np.round([rng.uniform(35, 58), rng.uniform(32, 45)], 0)

    def start(self):
        from tclab import TCLabModel

        with contextlib.redirect_stdout(io.StringIO()):
            self.lab = TCLabModel(synced=False)
        self.lab.tlast = self.clock = 0
        self.lab._T1 = self.lab._H1 = 45
        self.lab._T2 = self.lab._H2 = 38

    def advance(self, u, d):
        self.lab.Ta = 21 + 1.5 * d[0]
        self.lab.Q1(float(u[0]))
        self.lab.Q2(float(u[1]))
        self.clock += self.dt
        self.lab.update(self.clock)

    def measure(self):
        return [
            self.lab.quantize(t + self.np_random.normal(0, 0.043))
            for t in (self.lab._T1, self.lab._T2)
        ]


class CSTR(Plant):
    """pcgym's stirred reactor, which ignites above about 335 K. Unmeasured: the feed."""

    names, acts, cv, dt, scale = ["Ca", "T", "Ca_SP"], ["Tc"], [0], 15, 100
    low, high, bias, kc, ti, pair = [292], [302], [298], [-40], [4], [0]

    def draw(self, rng):
        return np.round([rng.uniform(0.87, 0.915)], 3)

    def start(self):
        self.f, self.x = pcgym_models().cstr(int_method="casadi"), np.array([0.89, 322.0])

    def advance(self, u, d):
        inputs = np.array([u[0], 350 + d[0], 1 + 0.005 * d[1]])
        self.x = rk4(self.f, self.x, inputs, 0.25, 2 if self.x[1] < 340 else 200)

    def measure(self):
        return self.x + self.np_random.normal(0, [0.001, 0.1])


class FourTank(Plant):
    """pcgym's four tanks, which first answer the wrong way. Unmeasured: the pumps' gains."""

    names, acts, cv, dt, scale = (
        ["h1", "h2", "h3", "h4", "SP1", "SP2"],
        ["v1", "v2"],
        [0, 1],
        30,
        100,
    )
    low, high, bias, kc, ti, pair = [0, 0], [10, 10], [6, 6], [12, 15], [8, 8], [1, 0]

    def draw(self, rng):
        first = rng.uniform(0.09, 0.2)
        return np.round([first, first * rng.uniform(1.0, 1.4)], 3)

    def start(self):
        self.f, self.x = (
            pcgym_models().four_tank(int_method="casadi"),
            np.array([0.13, 0.16, 0.27, 0.14]),
        )

    def advance(self, u, d):
        self.x = rk4(self.f, self.x, u * (1 + 0.03 * d), 30, 1)

    def measure(self):
        return self.x + self.np_random.normal(0, 0.001, 4)


class Pipe(Plant):
    """A heater far upstream of its thermometer: 20 steps of dead time, and a lag of 8.

    Unmeasured: the inlet's temperature.
    """

    names, acts, cv, dt, scale = ["T", "SP"], ["Steam"], [0], 5, 1
    low, high, bias, kc, ti, pair = [0], [100], [50], [0.35], [9], [0]
    holds = 120, 240

    def draw(self, rng):
        return np.round([rng.uniform(45, 65)], 0)

    def start(self):
        self.x, self.on_its_way = 55.0, collections.deque([50.0] * 20)

    def advance(self, u, d):
        self.on_its_way.append(u[0])
        self.x += (25 + d[0] + 0.6 * self.on_its_way.popleft() - self.x) / 8

    def measure(self):
        return [self.x + self.np_random.normal(0, 0.1)]


class Valve(Plant):
    """An equal-percentage valve, whose gain varies eightfold over the set points.

    The PI is tuned for the high end, and so is slow at the low end. Unmeasured: the pressure.
    """

    names, acts, cv, dt, scale = ["Flow", "SP"], ["Opening"], [0], 2, 1
    low, high, bias, kc, ti, pair = [0], [100], [60], [0.4], [5], [0]

    def draw(self, rng):
        return np.round([10 * 8 ** rng.uniform()], 0)

    def start(self):
        self.stem, self.x = 60.0, 21.0

    def advance(self, u, d):
        self.x += (100 * 50 ** (self.stem / 100 - 1) * (1 + 0.03 * d[0]) - self.x) / 4
        self.stem += (u[0] - self.stem) / 2

    def measure(self):
        return [self.x + self.np_random.normal(0, 0.2)]


class Room(Plant):
    """A room with heavy walls. The weather and the price are measured, and energy costs money.

    The PI ignores both. Unmeasured: the occupants' heat.
    """

    names, acts, cv, dt, scale = ["T", "Outside", "Price", "SP"], ["Heat"], [0], 900, 1
    low, high, bias, kc, ti, pair = [0], [10], [4], [1], [12], [0]

    @classmethod
    def formula(cls):
        return "-square(next(T) - SP) - 0.3 * Price * Heat"

    def reward(self, before, after):
        return -float((after[0] - before[3]) ** 2 + 0.3 * before[2] * self.u[0])

    def draw(self, rng):
        return np.round([rng.uniform(19, 23)], 1)

    def start(self):
        self.air, self.wall, self.weather = 21.0, 17.0, self.np_random.normal(0, 3)
        self.clock = self.np_random.integers(96)
        self.outside = 5 + self.weather

    def advance(self, u, d):
        loss = 0.1 * (self.air - self.wall) + 0.05 * (self.air - self.outside)
        self.wall += 0.02 * (self.air - self.wall) - 0.006 * (self.wall - self.outside)
        self.air += 0.3 * u[0] + 0.05 * d[0] - loss
        self.clock += 1
        self.weather = 0.99 * self.weather + self.np_random.normal(0, 0.4)
        self.outside = 5 + self.weather + 4 * np.sin(2 * np.pi * self.clock / 96)

    def measure(self):
        price = 3.0 if self.clock % 96 in range(28, 40) or self.clock % 96 in range(68, 84) else 0.5
        noise = self.np_random.normal(0, [0.03, 0.1])
        return [self.air + noise[0], self.outside + noise[1], price]


class Cooler(Plant):
    """A tank that an on/off chiller cools and a slow valve heats. Unmeasured: the heat load.

    The chiller follows a thermostat with hysteresis, and the valve a PI.
    """

    names, acts, cv, dt, scale = ["T", "SP"], ["Chiller", "Steam"], [0], 30, 1
    low, high, bias, kc, ti, pair = [0, 0], [1, 100], [0, 50], [0, 4], [1, 30], [0, 0]
    band = 1.5

    def draw(self, rng):
        return np.round([rng.uniform(16, 26)], 0)

    def start(self):
        self.x, self.coil, self.jacket = 21.0, 0.5, 50.0

    def controller(self):
        return Thermostat(self)

    def advance(self, u, d):
        self.x += (21 + 2 * d[0] - 18 * (self.coil - 0.5) + 0.14 * (self.jacket - 50) - self.x) / 25
        self.coil += (u[0] - self.coil) / 3
        self.jacket += (u[1] - self.jacket) / 4

    def measure(self):
        return [self.x + self.np_random.normal(0, 0.05)]

    def possible(self, u):
        return np.r_[np.round(np.clip(u[0], 0, 1)), np.clip(u[1], 0, 100)]


PLANTS = {
    "cstr": CSTR,
    "tclab": TCLab,
    "tank": FourTank,
    "pipe": Pipe,
    "valve": Valve,
    "room": Room,
}
ALL_PLANTS = PLANTS | {"cooler": Cooler}  # which has mixed actions


class PI:
    """The plant's present controller, with a clamped integral. `ti` is in steps."""

    def __init__(self, env):
        self.env, self.integral = env, np.array(env.bias, float)
        self.kc, self.ti = np.array(env.kc, float), np.array(env.ti, float)

    def __call__(self, obs):
        env = self.env
        move = self.kc * (obs[-len(env.cv) :] - obs[env.cv])[env.pair]
        self.integral = np.clip(self.integral + move / self.ti, env.low, env.high)
        return np.clip(self.integral + move, env.low, env.high)


class Thermostat(PI):
    """The first action is on above the band and off below it. The others follow the PI."""

    on = 0

    def __call__(self, obs):
        error = obs[0] - obs[-1]
        self.on = int(error > 0) if abs(error) > self.env.band else self.on
        return np.r_[self.on, super().__call__(obs)[1:]]


def write_log(plant, path, episodes=60, seed=0, dither=0.005, operator=0.004, steady=False):
    """The PI, with `dither` as a share of the range, and now and then an output held by hand."""
    env, now = plant(steady=steady), datetime.datetime(2026, 3, 2, 6)
    span = env.high - env.low
    with Path(path).open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["Timestamp", *env.names, *env.acts, "Mode"])
        for episode in range(seed, seed + episodes):
            obs, rng, manual = env.reset(seed=episode)[0], np.random.default_rng([episode, 7]), 0
            for _ in range(STEPS):
                if not manual and rng.random() < operator:
                    manual, u = (
                        rng.integers(5, 15),
                        env.u + 0.1 * span * rng.normal(size=span.shape),
                    )
                if not manual:
                    u = env.pi(obs) + dither * span * rng.normal(size=span.shape)
                u = env.possible(u)
                out.writerow(
                    [
                        now.isoformat(" "),
                        *(f"{x:.4f}" for x in obs),
                        *(f"{x:.3f}" for x in u),
                        "MAN" if manual else "AUTO",
                    ]
                )
                obs, manual = env.step(u)[0], max(manual - 1, 0)
                now += datetime.timedelta(seconds=env.dt)
            now += datetime.timedelta(hours=1)


def adapt(policy, plant, seed, load):
    """Give the policy two other episodes on the plant, as a meta-test does."""
    env = plant(load)
    for episode in range(2):
        obs, over = env.reset(seed=seed + episode)[0], False
        while not over:
            following, reward, _, over, _ = env.step(action := policy(obs))
            policy.observe(obs, action, reward, following, over)
            obs = following


def run(plant, who, episodes=20, seed=10_000, load=0.0):
    """The error, the move of each action and the observations, in each step of each episode.

    `who` is 'pi', 'pi*GAIN', 'pi*GAIN/INTEGRAL_TIME' or a policy's path.
    A policy first watches the PI's last steps, as it would before taking over a running plant.
    """
    envs = [plant(load) for _ in range(episodes)]
    obs = np.array([env.reset(seed=seed + i)[0] for i, env in enumerate(envs)])
    if who == "pi" or str(who).startswith("pi*"):
        gain, _, slower = who[3:].partition("/")
        for env in envs:
            env.pi.kc *= float(gain or 1)
            env.pi.ti *= float(slower or 1)

        def act(obs):
            return [env.pi(row) for env, row in zip(envs, obs, strict=False)]

    else:
        import offbeat

        policy = offbeat.load_policy(who)
        policy.reset()

        def act(obs):
            return policy(dict(zip(plant.names, obs.T, strict=False)))

        if isinstance(policy, offbeat.AdaptivePolicy):
            adapt(policy, plant, seed + episodes, load)
        for step in (
            zip(*(env.past for env in envs), strict=False) if hasattr(policy, "applied") else ()
        ):
            act(np.array([seen for seen, _ in step]))
            policy.applied(np.array([u for _, u in step]))
    errors, moves, seen = [], [], [obs]
    for _ in range(STEPS):
        last = np.array([env.u for env in envs])
        results = [env.step(u) for env, u in zip(envs, act(obs), strict=False)]
        obs = np.array([result[0] for result in results])
        errors.append([-result[1] for result in results])
        moves.append(np.abs([env.u for env in envs] - last) / (envs[0].high - envs[0].low))
        seen.append(obs)
    return np.array(errors), np.array(moves), np.array(seen)


def main(plants=ALL_PLANTS):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("verb", choices=["log", "flags", "score"])
    parser.add_argument("plant", choices=plants)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--steady", action="store_true")
    parser.add_argument("--json", action="store_true")
    for name, kind in (
        ("episodes", int),
        ("seed", int),
        ("dither", float),
        ("operator", float),
        ("load", float),
    ):
        parser.add_argument(f"--{name}", type=kind, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    verb, plant, paths = (options.pop(key) for key in ("verb", "plant", "paths"))
    steady, as_json = options.pop("steady"), options.pop("json")
    if verb == "log":
        write_log(plants[plant], paths[0], steady=steady, **options)
    elif verb == "flags":
        print(shlex.join(plants[plant].flags()))
    else:
        base, scores = run(plants[plant], "pi", **options), []
        for who in paths:
            errors, moves, seen = run(plants[plant], who, **options)
            peaks = seen.max(axis=(0, 1))
            scores.append(
                {
                    "error": errors.mean() / base[0].mean(),
                    "travel": moves.mean() / base[1].mean(),
                    "travels": [*moves.mean(axis=(0, 1)) / base[1].mean(axis=(0, 1))],
                    "peaks": [*peaks],
                }
            )
            ratios = "error {error:.2f} × the PI's, travel {travel:.2f} ×".format(**scores[-1])
            print(f"{who}: {ratios}, peaks {peaks.round(2)}")
        if as_json:
            print(json.dumps(scores))


if __name__ == "__main__":
    main()
