"""Plants one plausible mistake at a time in a copy of the source, and checks that a test fails.

python fuzz/mistakes.py [MODULE...]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# For each module of `algorithms`: its tests, and pairs of what is right and what is planted.
MISTAKES = {
    "bc": (
        "algorithms/test_bc.py",
        ("return costs.mean()", "return -costs.mean()"),
        ("np.argsort(-returns,", "np.argsort(returns,"),
    ),
    "iql": (
        "algorithms/test_iql.py",
        ("errors < 0, 1 - expectile", "errors > 0, 1 - expectile"),
        ("beta * jax.lax.stop_gradient(advantages)", "beta * advantages"),
        ("batch.discounts * next_values", "self.discount * next_values"),
    ),
    "cql": (
        "algorithms/test_cql.py",
        ("lowest_q(stop_gradient(critics),", "lowest_q(critics,"),
        ("self.candidates(stop_gradient(policy),", "self.candidates(policy,"),
        ('"alpha_prime_loss": -multiplier', '"alpha_prime_loss": multiplier'),
        ("batch.discounts * next_q", "self.discount * next_q"),
    ),
    "rebrac": (
        "algorithms/test_rebrac.py",
        ("(next_q - penalties)", "(next_q + penalties)"),
        ("jax.lax.stop_gradient(jnp.abs(q).mean())", "jnp.abs(q).mean()"),
        ("jnp.where(batch.extras[", "jnp.where(~batch.extras["),
    ),
    "dpc": (
        "algorithms/test_dpc.py",
        ("total = cost - reward /", "total = cost + reward /"),
        ("+ multiplier * travel", "- multiplier * travel"),
        ("-basis.tracks * second", "basis.tracks * second"),
    ),
    "sac": (
        "algorithms/test_sac.py",
        ("next_q - self.temperature_of(state)", "next_q + self.temperature_of(state)"),
        ('lowest_q(state.targets["critics"]', 'lowest_q(state.networks["critics"]'),
        ("value)(jax.lax.stop_gradient(actions))", "value)(actions)"),
        ("batch.discounts * soft_value", "self.discount * soft_value"),
    ),
    "decqn": (
        "algorithms/test_factored.py",
        (
            "net(observations), target_net(observations)",
            "target_net(observations), net(observations)",
        ),
        ("batch.discounts[None] * next_values", "self.discount * next_values"),
    ),
    "revalued": (
        "algorithms/test_factored.py",
        ("pair(observations)).min(axis=0)", "pair(observations)).max(axis=0)"),
        ("doubts = jax.lax.stop_gradient(", "doubts = ("),
    ),
    "discriminator": (
        "algorithms/test_airl.py",
        ("self.f(x) - x.log_densities", "self.f(x) + x.log_densities"),
        ("x.discounts * after", "after"),
        ("pruning * self.slopes.max()", "pruning * self.slopes.mean()"),
        ("- replay_labels * for_replay", "+ replay_labels * for_replay"),
        ("jnp.square(slopes).mean(axis=0)", "jnp.square(slopes).sum(axis=0)"),
    ),
    "airl": (
        "algorithms/test_airl.py",
        ("super().update(state, relabelled,", "super().update(state, _rows(batch, rows),"),
        ("jnp.where(x.next_states[:, -1] == 1,", "jnp.where(x.states[:, -1] == 1,"),
        ("jax.lax.stop_gradient(logs)", "logs"),
        ("log_densities -= log_densities.mean()", "log_densities += log_densities.mean()"),
        ("slice(half - shown, 2 * half - shown)", "slice(half, 2 * half)"),
    ),
    "diayn": (
        "algorithms/test_diayn.py",
        ("log_likelihoods + math.log", "log_likelihoods - math.log"),
        ("return after[:, seen]", "return before[:, seen]"),
    ),
    "meta": (
        "algorithms/test_meta.py",
        ("targets = stop_gradient(steps.rewards", "targets = (steps.rewards"),
        ("expected_q + alpha", "expected_q - alpha"),
        ("self.alpha_decay**batch.progress", "self.alpha_decay"),
        ("steps.discounts * next_values", "self.discount * next_values"),
    ),
    "pearl": (
        "algorithms/test_meta.py",
        ('networks["actor"](stop_gradient(inputs))', 'networks["actor"](inputs)'),
        ('stop_gradient(networks["critics"])', 'networks["critics"]'),
    ),
    "kant": (
        "algorithms/test_meta.py",
        ("stop_gradient(jnp.minimum(*every_q))", "jnp.minimum(*every_q)"),
        ("batch.context.at[:, :, -self.skills :].set(0)", "batch.context"),
        ("sum(bottleneck.values()) / len(latents)", "sum(bottleneck.values())"),
        ("share, _REASONING + name)", "share)"),
    ),
    "fqe": (
        "evaluation/ope/test_fqe.py",
        ('batch.extras["next_actions"]', "batch.actions"),
        ("batch.discounts[:, None] * kept", "batch.discounts.max() * kept"),
    ),
}


def catcher(source: Path, tests: str) -> str | None:
    """The first test that fails."""
    flags = "-x", "-m", "not slow", "-p", "no:cacheprovider"
    command = sys.executable, "-m", "pytest", *flags, ROOT / "tests" / tests
    cache = source.parent / "cache"  # most programs are the same for every mistake
    environment = os.environ | {"PYTHONPATH": str(source), "JAX_COMPILATION_CACHE_DIR": str(cache)}
    environment |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    result = subprocess.run(command, env=environment, capture_output=True)
    if result.returncode not in (0, 1):
        sys.exit(result.stdout.decode())
    failed = re.search(r"^(?:FAILED|ERROR) \S+::(\S+)", result.stdout.decode(), re.MULTILINE)
    return failed[1] if failed else None


def main() -> None:
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        source = shutil.copytree(ROOT / "src", Path(folder, "src"))
        for name in sys.argv[1:] or MISTAKES:
            file, (tests, *pairs) = source / f"offbeat/algorithms/{name}.py", MISTAKES[name]
            text = file.read_text(encoding="utf-8")
            for right, wrong in pairs:
                if text.count(right) != 1:
                    sys.exit(f"{name}.py has {right!r} {text.count(right)} times. Update the list.")
                file.write_text(text.replace(right, wrong), encoding="utf-8")
                caught = catcher(source, tests)
                missed += not caught
                print(f"{name}: {right} -> {wrong}: {caught or 'MISSED'}", flush=True)
            file.write_text(text, encoding="utf-8")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
