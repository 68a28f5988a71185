"""Runs an offbeat command, and then prints the operations in a mean update's matrix products.

They are counted in the program that the run compiles, after what it never uses has been removed.
"""

import math
import sys

import jax
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from offbeat.cli.main import main
from offbeat.learner import base, compiled

totals = {"flops": 0, "updates": 0}


def count(jaxpr):
    flops = 0
    for equation in jaxpr.eqns:
        name, settings = equation.primitive.name, equation.params
        if name == "dot_general":
            (summed, _), _ = settings["dimension_numbers"]
            left, result = equation.invars[0].aval, equation.outvars[0].aval
            flops += 2 * result.size * math.prod(left.shape[axis] for axis in summed)
        # Each branch is of a network that moves in every second update, as the defaults have it.
        times = {"scan": settings.get("length"), "cond": 0.5}.get(name, 1)
        flops += times * sum(map(count, jaxprs_in_params(settings)))
    return flops


def counting(engine, algorithm, carry, replay, seed):
    def update(state, priorities, replay):
        return compiled.sample_and_update(algorithm, state, priorities, replay, jax.numpy.uint32(0))

    jaxpr = jax.make_jaxpr(update)(carry.state, carry.priorities, replay).jaxpr
    flops = count(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])
    program = compiled.compile_block(algorithm, carry, replay, seed)

    def run(carry, replay, stop):
        updates = stop - int(carry.state.step)
        totals["flops"] += flops * updates
        totals["updates"] += updates
        return program(carry, replay, stop)

    return run


base.Learner.compile = counting
if status := main():
    sys.exit(status)
print(totals["flops"] / totals["updates"])
