"""What is kept of a compiled program, and what it is found by."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import finish, spawn

import offbeat
from offbeat import IQL
from offbeat.learner import cache, programs
from offbeat.nn.mlp import Linear

ROWS = np.ones((2, 3), "f")


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a new program as a command would. Gives the result, and whether it was traced."""
    monkeypatch.setattr(programs, "runs_only_installed_code", lambda: True)
    monkeypatch.setenv("OFFBEAT_CACHE_DIR", str(tmp_path))

    def run(algorithm, rows=ROWS):
        def layer(algorithm, rows):
            traces.append(algorithm)
            return Linear(rows * algorithm.discount, rows[0])

        traces = []
        found = programs.Program(layer, statics=1).lower(algorithm, rows).compile()(rows)
        return float(found.weight[0, 0]), bool(traces)

    return run


def test_it_is_traced_again_only_when_something_that_it_depends_on_changes(run, monkeypatch):
    assert [run(IQL(discount=0.5)) for _ in range(2)] == [(0.5, True), (0.5, False)]
    assert run(IQL(discount=0.5), 2 * ROWS) == (1, False)
    assert run(IQL(discount=0.25)) == (0.25, True)
    assert run(IQL(discount=0.5), ROWS[:1])[1] and run(IQL(discount=0.5), ROWS.astype("i"))[1]
    with jax.default_matmul_precision("bfloat16"):
        assert run(IQL(discount=0.5))[1]
    monkeypatch.setitem(programs.__cpu_features__, "AVX9", True)
    assert run(IQL(discount=0.5))[1]


@dataclass(frozen=True, kw_only=True)
class Own(IQL):
    pass


def test_a_users_class_and_a_users_process_are_always_traced(run, monkeypatch):
    assert run(Own())[1] and run(Own())[1]
    monkeypatch.undo()
    assert run(IQL())[1] and run(IQL())[1]


def test_a_key_does_not_tell_equal_from_identical_and_may_have_a_cycle():
    part, cycle = [1.5], {}
    cycle["itself"] = cycle
    assert programs._pickled((part, part)) == programs._pickled(([1.5], [1.5]))
    assert programs._pickled((cycle, 1)) != programs._pickled((cycle, 2))


def test_a_change_to_the_source_changes_the_key(tmp_path, monkeypatch):
    source = Path(offbeat.__file__).parent
    source = shutil.copytree(source, tmp_path / "offbeat", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(programs, "SOURCE", source)
    before = programs._code_digest.__wrapped__()
    with (source / "algorithms/iql.py").open("a") as file:
        file.write("\n")
    assert programs._code_digest.__wrapped__() != before


def test_a_users_module_and_an_edit_during_a_run_are_noticed(tmp_path):
    (tmp_path / "plant.py").touch()
    code = f"""
import sys
from offbeat.base import process
from offbeat.learner import programs
ask = lambda: print(process.runs_only_installed_code())
ask(), process.own_process(), ask()
started, process._STARTED = process._STARTED, 0
ask()
process._STARTED = started
sys.path.append({str(tmp_path)!r})
import plant
ask()
"""
    assert finish(spawn(python=("-c", code))).out.split() == ["False", "True", "False", "False"]


def test_the_same_command_again_finds_all_its_programs(tmp_path):
    flags = "--env", "Pendulum-v1", "--steps", 110, "--warmup-steps", 100, "--eval-episodes", 0
    kept, script = [], Path(sys.executable).with_name("offbeat")
    for out in tmp_path / "first", tmp_path / "second":
        command = "train", "sac", *flags, "--hidden", 4, "--out", out
        started = spawn(*command, python=[script], OFFBEAT_CACHE_DIR=str(tmp_path))
        assert finish(started).status == 0
        kept.append({file: file.stat().st_mtime_ns for file in tmp_path.glob("programs/*")})
    assert kept[0] == kept[1] != {}


def test_a_damaged_entry_of_jaxs_cache_is_dropped(tmp_path):
    code = """
import jax
from offbeat.learner.cache import compiling
with compiling():
    print(jax.jit(jax.numpy.sin)(0.0))
"""
    for damaged in False, True:
        result = finish(spawn(python=("-c", code), OFFBEAT_CACHE_DIR=str(tmp_path)))
        assert (result.out, result.err) == ("0.0\n", "")
        entries = [*tmp_path.glob("jax/jit_sin*")]
        assert bool(entries) != damaged
        for entry in entries:
            entry.write_bytes(entry.read_bytes()[:100])


def test_products_are_in_full_float32_on_any_device_unless_the_user_chooses(monkeypatch):
    def program():
        with cache.compiling():
            return jax.jit(lambda x: x @ x.T).lower(ROWS).as_text()

    monkeypatch.setattr(cache, "on_cpu", lambda: False)
    assert "HIGHEST" in program()
    with jax.default_matmul_precision("default"):
        assert "HIGHEST" not in program()
