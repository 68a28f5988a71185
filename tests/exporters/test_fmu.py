"""Policies as FMUs, run by FMPy."""

import dataclasses
import zipfile

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from pi_loop import Loop, linear_policy

import offbeat
from offbeat.policy.load import make_policy
from offbeat.policy.policy import params_of

NAMES = 'level <"m"> & more', "status", "目標\x01"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    params = dataclasses.replace(params_of(linear_policy()), period=15, observation_names=NAMES)
    path = tmp_path_factory.mktemp("fmu") / "my-pi.fmu"
    offbeat.export(make_policy(params), path)
    return path


@pytest.fixture
def unit(file, tmp_path):
    description = fmpy.read_model_description(file)
    unit = fmpy.instantiate_fmu(fmpy.extract(file, tmp_path / "unit"), description)
    unit.setupExperiment(startTime=0)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    unit.references = {one.name: one.valueReference for one in description.modelVariables}
    yield unit
    unit.freeInstance()


def step(unit, row, time, length=15):
    unit.setReal([0, 1, 2], list(row))
    unit.doStep(time, length)
    return unit.getReal([unit.references["valve"]])[0], unit.getInteger(
        [unit.references["status_"]]
    )[0]


def test_it_is_valid_and_has_the_columns_names(file):
    assert validate_fmu(str(file)) == []
    variables = fmpy.read_model_description(file).modelVariables
    inputs = [one.name for one in variables if one.causality == "input"]
    assert inputs == [*NAMES[:2], "目標 ", "applied valve", "track"]
    assert [one.name for one in variables if one.causality == "output"] == ["valve", "status_"]


def test_closed_loop(unit):
    times, plant = iter(range(0, 10**6, 15)), Loop(episodes=1)
    found = plant.run(lambda rows: [[step(unit, rows[0], next(times))[0]]])
    np.testing.assert_allclose(found, plant.run(linear_policy()), atol=1e-3)


def test_it_acts_once_a_period_whatever_the_communication_step(unit):
    policy, row = linear_policy(), [44, 0, 45]
    actions = [step(unit, row, 0.1 * n, 0.1)[0] for n in range(450)]
    np.testing.assert_allclose(
        actions, np.repeat([policy(row)[0] for _ in range(3)], 150), atol=1e-4
    )
    with pytest.raises(FMICallException):
        step(unit, row, 45, 30)


def test_tracking_holding_and_going_back(unit):
    unit.setBoolean([unit.references["track"]], [True])
    unit.setReal([unit.references["applied valve"]], [72])
    assert step(unit, [45, 0, 45], 0) == (pytest.approx(72), 0)
    unit.setBoolean([unit.references["track"]], [False])
    saved, moved = unit.getFMUState(), step(unit, [44, 0, 45], 15)
    assert step(unit, [np.nan, 0, 45], 30) == (moved[0], 2) and moved[0] > 72.5
    unit.setFMUState(saved)
    unit.freeFMUState(saved)
    assert step(unit, [44, 0, 45], 15) == moved


def test_without_a_compiler_it_has_only_its_sources(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("CC", "no-such-compiler")
    offbeat.export(linear_policy(), tmp_path / "a.fmu")
    assert validate_fmu(str(tmp_path / "a.fmu")) == [] and "only its sources" in caplog.text
    assert not [
        name for name in zipfile.ZipFile(tmp_path / "a.fmu").namelist() if "binaries" in name
    ]
