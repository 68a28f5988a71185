"""The reactor's dpc policy as C and as an FMU: its time, its size, and its closed loop.

It needs `make plants`, a C compiler, arm-none-eabi-gcc, and the machine to itself.
"""

import subprocess

import fmpy
import loops
import numpy as np
from closed_loop import trained
from common import print_table, run_parts

import offbeat

CORTEX_M4 = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"
# It replays logged observations, and prints the best round's microseconds a step.
TIMER = """
#include <stdio.h>
#include <time.h>
#include "pilot.h"
static const double rows[][pilot_OBSERVATIONS] = {%s};
int main(void) {
    static pilot_state state;
    double action[pilot_ACTIONS], best = 1e9;
    pilot_reset(&state);
    for (int round = 0; round < 5; round++) {
        clock_t start = clock();
        for (int n = 0; n < 200000; n++) pilot_step(&state, rows[n %% 400], action);
        double micros = 1e6 * (clock() - start) / CLOCKS_PER_SEC / 200000;
        best = micros < best ? micros : best;
    }
    printf("%%.1f", best);
}
"""


def closed_loop(act, seed):
    """An episode's observations and actions."""
    env, steps = loops.CSTR(), []
    observation = env.reset(seed=seed)[0]
    for number in range(loops.STEPS):
        steps.append([*observation, *(action := act(observation, number))])
        observation = env.step(action)[0]
    return np.array(steps)


def c(out):
    out.mkdir(parents=True, exist_ok=True)
    policy = offbeat.load_policy(trained(out, "cstr", "usual", 0, None)[0])
    offbeat.export(policy, out / "pilot.c")
    logged = closed_loop(lambda observation, _: policy(observation), 0)[:, :-1].tolist()
    (out / "timer.c").write_text(TIMER % ", ".join(f"{{{str(row)[1:-1]}}}" for row in logged))

    def run(*command):
        return subprocess.check_output(command, cwd=out, text=True)

    rows = []
    for name, flags in ("without", ["-Dpilot_NO_FAMILIAR"]), ("with", []):
        run("cc", "-std=c99", "-O2", *flags, "pilot.c", "timer.c", "-o", "timer", "-lm")
        run("arm-none-eabi-gcc", "-std=c99", *CORTEX_M4, *flags, "-fstack-usage", "-c", "pilot.c")
        flash = int(run("arm-none-eabi-size", "pilot.o").split()[6])
        stack = sum(int(line.split()[1]) for line in (out / "pilot.su").read_text().splitlines())
        rows.append([name, run("./timer"), f"{flash:,}", f"{stack:,}"])
    print_table(["Familiarity check", "µs a step", "Flash, bytes", "Stack, bytes"], rows)


def fmu(out):
    out.mkdir(parents=True, exist_ok=True)
    policy = offbeat.load_policy(trained(out, "cstr", "usual", 0, None)[0])
    offbeat.export(policy, file := out / "pilot.fmu")
    unit = fmpy.instantiate_fmu(
        fmpy.extract(file, out.absolute() / "unit"), fmpy.read_model_description(file)
    )

    def act(observation, number):
        unit.setReal([0, 1, 2], list(observation))
        unit.doStep(number * policy.period, policy.period)
        return unit.getReal([3])

    gaps = []
    for seed in range(10_000, 10_005):
        unit.reset()
        unit.setupExperiment()
        unit.enterInitializationMode()
        unit.exitInitializationMode()
        policy.reset()
        theirs = closed_loop(lambda observation, _: policy(observation), seed)
        gaps.append(np.abs(closed_loop(act, seed) - theirs)[:, -1].max())
    share = max(gaps) / np.ptp(policy.action_space.ends)
    print(f"In five episodes, the FMU's actions are within {share:.1g} of the range of NumPy's.")


if __name__ == "__main__":
    run_parts(__doc__, "runs/closed-loop", c, fmu)
