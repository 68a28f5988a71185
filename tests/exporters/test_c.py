"""Policies as C. The contract test has each algorithm's plain policy."""

import dataclasses
import shutil
import subprocess

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from families import TANKS, TINY, play, untrained, untrained_skills
from helpers import HIGH, LOW, SMALL, TESTS, tank_logs
from pi_loop import PI, Loop, linear_policy
from runtime import STRICT, Compiled, assert_compiles

import offbeat
from offbeat import PEARL, InputError, Kant
from offbeat.exporters import c_graph
from offbeat.policy.load import make_policy
from offbeat.policy.policy import params_of

FIXTURES = TESTS / "fixtures/format-1"
ONE_PLANT = Loop(episodes=1)


def test_a_pi_in_closed_loop(tmp_path):
    compiled, policy = Compiled(linear_policy(), tmp_path), linear_policy()
    found = ONE_PLANT.run(lambda rows: compiled.step(rows[0])[0][None])
    np.testing.assert_allclose(found, ONE_PLANT.run(policy), atol=1e-3)
    assert np.ptp(found[..., 3]) > 10


def test_it_holds_its_action_and_takes_over_without_a_bump(tmp_path):
    compiled = Compiled(linear_policy(), tmp_path)
    assert (compiled.step([np.nan, 0, 45])[0], compiled.step([45, 0, np.inf])[1]) == (50, 2)
    compiled.call("applied", [72.0])
    assert compiled.step([45, 0, 45])[0] == pytest.approx(72)
    compiled.call("applied", [np.nan])
    assert compiled.step([1e300, 0, 45]) == (pytest.approx(72), 2)
    compiled.call("applied", [500.0])
    # The PI's first move for an error of -1, from the valve's upper bound.
    assert compiled.step([46, 0, 45]) == (
        pytest.approx(100 + PI()(np.array([[46, 0, 45]]))[0] - 50),
        0,
    )


@pytest.mark.parametrize(
    "file", sorted(FIXTURES.rglob("policy.safetensors")), ids=lambda f: f.parent.name
)
def test_every_stored_policy_exports(file, tmp_path):
    skill = {"skill": 1} if hasattr(offbeat.load_policy(file), "num_skills") else {}
    assert offbeat.export(file, tmp_path / "a.c", **skill)[0].largest_error <= 1e-5


def test_a_skill_and_primitives(cli, tmp_path):
    skills = untrained_skills(tmp_path, actor="mcp", primitives=3)
    cli("export", skills.path, tmp_path / "a.c").assert_refused("--skill, from 0 to 2")
    assert_compiles(skills.policy.with_skill(2), tank_logs()["observations"], tmp_path)


@pytest.mark.parametrize(
    "algorithm",
    [
        PEARL(**TINY, is_encoder_recurrent=True),
        Kant(**TINY, skill_hold=3, use_next_obs_in_context=True),
    ],
    ids=["pearl", "kant"],
)
def test_a_policy_that_adapts_over_three_episodes(algorithm, tmp_path):
    policy = untrained(algorithm, tmp_path).policy
    env = gym.wrappers.TransformObservation(
        gym.make(TANKS), lambda x: (x - [1000, 0]) * [1000, 0.02], None
    )
    compiled, draws = Compiled(policy, tmp_path), np.random.default_rng(0)  # as the policy's own
    for episode in range(3):
        compiled.call("next_episode", draws.standard_normal(2))
        for row, action, reward, following, _ in play(policy, env, episode):
            assert (np.abs(compiled.step(row)[0] - action) <= 1e-5 * (HIGH - LOW)).all()
            assert compiled.call("observe", row, action, np.nan, following)[0] == 2
            assert compiled.call("observe", row, action, reward, following)[0] == 0
    with pytest.raises(InputError, match=f"a {algorithm.name} policy needs rewards"):
        offbeat.export(policy, tmp_path / "a.fmu")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Labels, a formula, a sentinel, and names that would be code if they were not kept as text."""
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 9, 200) for name in ("a */ b /*", "a b", "温度", "SP")}
    columns |= {"Mode??/": rng.choice(["*/", "é\\"], 200), "Fan": rng.choice(["off", "on"], 200)}
    observations = [*list(columns)[:3], "Mode??/", "log(SP) - min(SP, 4) ^ 2"]
    options = {
        "observations": observations,
        "actions": "Fan",
        "missing_values": "a b=5",
        "history": 1,
    }
    data = offbeat.load_dataset(pl.DataFrame(columns), **options)
    folder = tmp_path_factory.mktemp("awkward")
    return offbeat.train(offbeat.BC(**SMALL), data=data, steps=0, out=folder, progress=False)


def test_names_stay_text_and_bad_values_are_unreadable(awkward, tmp_path):
    compiled, header = Compiled(awkward.policy, tmp_path), tmp_path / "pilot.h"
    assert awkward.policy.observation_names == ("Mode??/", "SP", "a */ b /*", "a b", "温度")
    for words in "A_B = 2", "A_B_3 = 3", "OBSERVATION_4 = 4", '0 is "off", 1 is "on"':
        assert words in header.read_text(encoding="ascii")
    rows = [[0, 4, 4, 4, 4], [0, 4, 400, 4, 4], [2, 4, 4, 4, 4], [0, -1, 4, 4, 4], [0, 4, 4, 5, 4]]
    assert [compiled.step(row)[1] for row in rows] == [0, 1, 2, 2, 2]
    for flags, options in (["-Dpilot_NO_FAMILIAR"], {}), ([], {"familiar": False}):
        assert Compiled(awkward.policy, tmp_path, *flags, **options).step(rows[1])[1] == 0


def test_it_needs_nothing_but_libm_even_on_a_cortex_m4(awkward, tmp_path):
    if not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("no compiler for ARM")
    offbeat.export(awkward.path, tmp_path / "a.c")
    target = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"
    subprocess.run(["arm-none-eabi-gcc", *STRICT, *target, "-c", "a.c"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["arm-none-eabi-nm", "a.o"], cwd=tmp_path, text=True)
    entries = [line.split()[-2:] for line in symbols.splitlines()]
    # The compiler brings its own routines for doubles, and for copying.
    needed = {name for kind, name in entries if kind == "U" and not name.startswith(("__", "mem"))}
    assert needed <= {"log", "pow"} and not [name for kind, name in entries if kind in "bBdD"]


def test_c_that_differs_is_not_kept(cli, awkward, tmp_path, monkeypatch):
    policy = linear_policy()
    monkeypatch.setitem(c_graph._FUNCTIONS, "minimum", "{0} < {1} ? {0} * 0.999 : {1}")
    with pytest.raises(InputError, match=r"differs from NumPy.*step \d+ has action"):
        offbeat.export(policy, tmp_path / "a.c")
    assert not list(tmp_path.iterdir())


def test_without_a_compiler_it_says_that_it_was_not_checked(cli, awkward, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    result = cli("export", awkward.path, tmp_path / "2 fans.c", "--json")
    assert result.json["largest_error"] is None and "was not checked" in result.err
    assert "int policy_2_fans_step(" in (tmp_path / "2 fans.h").read_text()
    monkeypatch.setenv("CC", "false")
    cli("export", awkward.path, tmp_path / "a.c").assert_refused("could not compile")


def test_refusals(cli, awkward, tmp_path):
    (tmp_path / "main.h").write_text("mine")
    cli("export", awkward.path, tmp_path / "main.c").assert_refused("main.h exists")
    cli("export", awkward.path, tmp_path / 'a".c').assert_refused("ASCII letters")
    cli("export", awkward.path, tmp_path / "a.c", "--double").assert_refused("is for ONNX")
    assert [path.name for path in tmp_path.iterdir()] == ["main.h"]
    older = make_policy(dataclasses.replace(params_of(awkward.policy), ood=None))
    with pytest.raises(InputError, match="no record"):
        offbeat.export(older, tmp_path / "a.c", familiar=True)
