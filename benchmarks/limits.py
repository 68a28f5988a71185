"""On the true plants: dpc under limits and with mixed actions, and what learns in a plant model.

It needs `make plants`. Finished runs in --out are kept.
"""

import itertools

import loops
import numpy as np
from closed_loop import SEEDS, data_flags, kept, log, truth
from common import offbeat, on_cores, over_seeds, print_table, run_parts, train

MAX_MOVE = 0.6
BROKEN = 0.1  # the share of the log's steps that break the limit
IN_MODEL = {
    "SAC": ("sac",),
    "REValueD": ("revalued", "--bins", 11, "--steps", 20_000),
    "AIRL": ("airl",),
    "PEARL": ("pearl", "--steps", 120_000),
    "SAC, rate-limited": ("sac", "--max-move", 0.3, "--steps", 20_000),
}


def forecast(summary):
    return summary["reward_per_step"] / summary["present_reward_per_step"]


def columns(found, *keys, digits=2):
    return [over_seeds([one[key] for one in found], digits) for key in keys]


def verdicts(found):
    return ", ".join(one["verdict"] for one in found)


def limits(out):
    highest = np.loadtxt(log(out, "cstr"), delimiter=",", skiprows=1, usecols=2)
    highest = round(float(np.quantile(highest, 1 - BROKEN)), 1)
    rate, keep = ("--max-move", MAX_MOVE), ("--keep", f"T <= {highest}")
    cases = {"rate": rate, "keep": keep, "both": (*rate, *keep)}

    def on_plant(who):
        errors, moves, seen = loops.run(loops.CSTR, who)
        span = loops.CSTR.high[0] - loops.CSTR.low[0]
        broken = 100 * (seen[..., 1] > highest).mean()
        return {"error": errors.mean(), "move": moves.max() * span, "broken": broken}

    def trained(case, core):
        run, flags = out / "-".join(map(str, case)), (*cases[case[0]], "--seed", case[1])
        return run, train(run, "dpc", *data_flags(out, "cstr"), *flags, core=core)

    runs, pi = on_cores(trained, itertools.product(cases, SEEDS)), on_plant("pi")
    rows = [["the PI", "1", "", f"{pi['move']:.3f}", f"{pi['broken']:.1f}", "", ""]]
    for name, flags in cases.items():
        found = []
        for run, summary in (runs[name, seed] for seed in SEEDS):
            true = kept(run.with_suffix(".true"), lambda run=run: on_plant(run))
            share = 100 * summary["limits"][0]["share"] if "limits" in summary else np.nan
            figures = {"error": true["error"] / pi["error"], "forecast": forecast(summary)}
            found.append(summary | true | figures | {"share": share})
        move = f"{max(one['move'] for one in found):.5f}"
        cells = *columns(found, "error", "forecast"), move, *columns(found, "broken", "share")
        cells = [cell if "nan" not in cell else "" for cell in cells]
        rows.append([" ".join(map(str, flags)), *cells, verdicts(found)])
    header = "Error", "Forecast", "Largest move", "Broken, %", "Forecast, %", "Verdicts"
    print_table(["CSTR", *header], rows)


def mixed(out):
    def score(case, core):
        run, flags = out / "-".join(map(str, case)), ("--travel", case[0], "--seed", case[1])
        summary, true = train(run, "dpc", *data, *flags, core=core), truth(out, "cooler", run, core)
        switching, steam = true["travels"]
        figures = {"switching": switching, "steam": steam, "forecast": forecast(summary)}
        return summary | true | figures

    data, budgets = data_flags(out, "cooler"), (1.5, 1.0)
    found, rows = on_cores(score, itertools.product(budgets, SEEDS)), []
    for budget in budgets:
        own = [found[budget, seed] for seed in SEEDS]
        rows.append(
            [budget, *columns(own, "error", "forecast", "switching", "steam"), verdicts(own)]
        )
    print_table(["--travel", "Error", "Forecast", "Switching", "Steam's travel", "Verdicts"], rows)


def in_model(out):
    data, model = data_flags(out, "tank"), out / "model"
    if not model.exists():
        offbeat("model", *data, "--out", model)

    def score(case, core):
        seed, name = case
        run, flags = out / f"{list(IN_MODEL).index(name)}-{seed}", IN_MODEL[name]
        flags += data * (name == "AIRL")
        summary = train(run, *flags, "--env", model, "--seed", seed, core=core)
        judged = {"verdict": "none"}
        if name != "PEARL":  # logs cannot judge a policy that adapts
            command = "evaluate", run, *data, "--model", model
            judged = kept(run.with_suffix(".judged"), lambda: offbeat(*command, core=core))
        return summary | judged | truth(out, "tank", run, core)

    found, rows = on_cores(score, itertools.product(SEEDS, IN_MODEL)), []
    for name in IN_MODEL:
        own = [found[seed, name] for seed in SEEDS]
        cells = *columns(own, "error"), *columns(own, "travel", digits=1)
        said = "" if name == "PEARL" else over_seeds([forecast(one) for one in own], 2)
        rows.append([name, f"{own[0]['steps']:,}", *cells, said, verdicts(own)])
    print_table(["Four tanks", "Steps", "Error", "Travel", "Forecast", "Verdicts"], rows)


if __name__ == "__main__":
    run_parts(__doc__, "runs/limits", limits, mixed, in_model)
