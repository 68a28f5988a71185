"""An error names a setting as the caller gave it."""

import pickle

import pytest
from helpers import tank_file

import offbeat
import offbeat.algorithms.airl
from offbeat.base.errors import about, naming_flags


def test_python_names_the_argument_and_the_command_line_the_flag(cli, tmp_path):
    with pytest.raises(offbeat.InputError) as raised:
        offbeat.IQL(expectile=1)
    assert str(raised.value) == "`expectile` must be a number above 0 and below 1, not 1."
    result = cli("train", "iql", "--data", tank_file(tmp_path), "--expectile", 1, "--out", tmp_path)
    result.assert_refused("error: --expectile must be a number")
    assert str(raised.value).startswith("`expectile`")  # also after a command has run


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Give --action-bounds, or --env.", "Give `action_bounds`, or `env`."),
        ("Give one, or --no-absorbing.", "Give one, or `absorbing=False`."),
        ("the run's --seed and the data's --time", "the run's `seed` and the data's `time`"),
        ("--actions has no 'valve --open'.", "`actions` has no 'valve --open'."),
        ("start it with --no-gui --log-level 2", "start it with --no-gui --log-level 2"),
        ("plant --data/log.csv: no such file", "plant --data/log.csv: no such file"),
        ("Run `ray start --name x`.", "Run `ray start --name x`."),
        ("runs/a--b/--c is a file.", "runs/a--b/--c is a file."),
        (
            "Run: offbeat evaluate a.b --env ID. Or give --env.",
            "Run: offbeat evaluate a.b --env ID. Or give `env`.",
        ),
    ],
)
@pytest.mark.parametrize(
    "kind", [offbeat.InputError, offbeat.DivergedError, offbeat.RunsFailedError]
)
def test_users_text_and_whole_commands_stay_as_they_are(kind, written, shown):
    error = pickle.loads(pickle.dumps(kind(written)))
    assert str(error) == shown
    with naming_flags():
        assert str(error) == written


def test_a_subject_is_named_in_the_same_way():
    with pytest.raises(offbeat.InputError) as raised, about("--init-from a"):
        raise offbeat.InputError("Leave --hidden out.")
    assert str(raised.value) == "`init_from` a: Leave `hidden` out."
