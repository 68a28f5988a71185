"""Installs the wheel, and then the last commit by its git URL, as a stranger would.

Each goes into an empty environment outside the checkout, with no extras, and runs the demo. A third
environment has only NumPy and safetensors, and runs the demo's policy. It needs a package index and
several minutes, so pytest does not collect it: run `make wheel-check`.
"""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
ACT = """
import importlib.util, offbeat
assert not any(map(importlib.util.find_spec, ["jax", "gymnasium", "yaml"]))
policy = offbeat.load_policy("wheel-run")
assert policy([-1, 0, 0]).shape == (1,) and not policy.is_familiar([0, 0, 0])
"""


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def environment(name, *installs):
    venv.create(name, with_pip=True)
    programs = Path(name, "Scripts" if os.name == "nt" else "bin").absolute()
    for words in installs:
        run(programs / "python", "-m", "pip", "install", "--quiet", *words)
    return programs


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ.pop("PYTHONPATH", None)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    [wheel] = Path().glob("offbeat-*.whl")
    for name, source in ("wheel", wheel), ("git", f"git+{ROOT.as_uri()}"):
        program = environment(name, [source]) / "offbeat"
        summary = json.loads(run(program, "demo", "--out", f"{name}-run", "--json"))
        assert summary["return_mean"] > summary["logged_return_mean"] + 100, summary
        assert "<svg" in Path(f"{name}-run/report.html").read_text(encoding="utf-8")
        print(f"{name}: {summary['logged_return_mean']:.0f} to {summary['return_mean']:.0f}")
    bare = environment("bare", ["numpy", "safetensors"], ["--no-deps", wheel])
    run(bare / "python", "-c", ACT)
    print("bare: the policy acts")
    os.chdir(ROOT)
