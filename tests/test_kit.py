"""examples/td3bc.py gets all that a built-in algorithm has."""

import shutil

import pytest
from helpers import PLANT, TESTS, final_arrays, finish, same_arrays, spawn, tank_data

import offbeat

EXAMPLES = TESTS.parent / "examples"


def test_an_outside_algorithm_learns_and_gets_seeds_resume_export_and_reports(
    cli, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(EXAMPLES)
    tank_data(episodes=200).save(data := tmp_path / "logs.npz")
    settings = (
        "--hidden",
        32,
        32,
        "--batch-size",
        64,
        "--discount",
        0.8,
        "--tau",
        0.02,
        "--alpha",
        5,
    )
    flags = "--data", data, "--env", PLANT, "--steps", 3000, "--checkpoint-every", 2900
    assert (
        cli("train", "td3bc:TD3BC", *flags, *settings, "--seeds", 3, "--out", tmp_path).status == 0
    )
    run = offbeat.Run(tmp_path / "seed-3")
    assert run.summary["logged_return_mean"] < -10 and run.summary["return_mean"] > -5
    assert run.config["alpha"] == 5 and "actor_loss" in (run.path / "report.html").read_text()
    exported = cli("export", run.path, tmp_path / "policy.onnx", "--json").json
    assert exported["largest_error"] < 1e-5

    copy = shutil.copytree(run.path, tmp_path / "copy")
    (copy / "summary.json").unlink()
    max((copy / "checkpoints").glob("step-*")).unlink()
    finish(spawn("resume", copy)).assert_refused("td3bc", "PYTHONPATH")
    assert cli("resume", copy).status == 0
    assert same_arrays(final_arrays(copy), final_arrays(run.path))


def test_the_example_is_short_and_uses_only_the_kit():
    lines = (EXAMPLES / "td3bc.py").read_text().splitlines()
    assert len(lines) < 100
    assert [line for line in lines if "import" in line and "offbeat" in line] == [
        "from offbeat import kit"
    ]


@pytest.mark.parametrize("name", ["json:JSONDecoder", "no_such_module:X", ":"])
def test_a_name_that_is_no_algorithm_is_refused(cli, tmp_path, name):
    cli("train", name, "--out", tmp_path).assert_refused(name)
