"""Footers, tables without a header, spaces, LabVIEW's files, and files of arrays."""

import h5py
import numpy as np
import pytest
from helpers import warned
from scipy.io import savemat

from offbeat import InputError, load_dataset

Y, U = [1.5, 2.5, -3.5], [4.5, 5.5, 6.5]
ROWS = list(zip(Y, U, strict=True))
PLAIN = [f"{y},{u}" for y, u in ROWS]
LABVIEW = ["LabVIEW Measurement\t", "Separator\tTab", "***End_of_Header***\t", "\t"]
SEGMENT = ["Channels\t2\t\t", "Samples\t3\t3\t", "X0\t{0},0\t{0},0\t", "***End_of_Header***\t\t\t"]
SEGMENT += ["X_Value\ty\tu\tComment"]
TEXTS = {
    "a footer": ["y,u", *PLAIN, "", "*** End of Report ***"],
    "a padded footer": ["y,u", *PLAIN, "End of export,", ","],
    "a footer of details": ["y,u", *PLAIN, "Rows:,3", "Made by Trend, on Monday, at noon"],
    "a query's footer": ["y,u", *PLAIN, "", "(3 rows affected)"],
    "spaces": ["y u", *(f"{y} {u}" for y, u in ROWS)],
    "aligned": ["     y       u ", *(f"{y:6}{u:8} " for y, u in ROWS)],
    "NumPy's header": ["# y u", *(f"{y:e} {u:e}" for y, u in ROWS)],
    "spaces and decimal commas": ["y u", *(f"{y} {u}".replace(".", ",") for y, u in ROWS)],
    "spaces and dates": [
        "time y u",
        *(f"2024-01-31 8:0{n}:00 {y} {u}" for n, (y, u) in enumerate(ROWS)),
    ],
    "spaces in names": ["row number  y  u", *(f"{n}  {y}  {u}" for n, (y, u) in enumerate(ROWS))],
    "remarks left off": ["y,u,Comment", PLAIN[0], f"{PLAIN[1]},stirred", PLAIN[2]],
    "LabVIEW": [
        *(*LABVIEW, *(line.format(0) for line in SEGMENT), "\t1,5\t4,5", "\t2,5\t5,5\tnote", "\t"),
        *(*(line.format(2) for line in SEGMENT), "\t-3,5\t6,5"),
    ],
}


@pytest.fixture
def load(tmp_path):
    def run(lines, **options):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        return load_dataset(tmp_path / "log", **{"observations": "y", "actions": "u"} | options)

    return run


def assert_right(data):
    assert data.observations[:, 0].tolist() == Y and data.actions[:, 0].tolist() == U


@pytest.mark.parametrize("name", TEXTS)
def test_a_layout_of_text(load, name):
    assert_right(load(TEXTS[name]))


def test_a_row_that_is_cut_off_is_no_footer(load):
    for lines in ["y,u", *PLAIN, "7.5"], ["y,u", PLAIN[0], "End of page 1", "7.5", *PLAIN[1:]]:
        with pytest.raises(InputError, match="has 1 cell, but the header has 2"):
            load(lines)


@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
def test_columns_without_a_header_are_numbered_from_one(load, separator):
    lines = ["% made by hand"][: separator == ","] + [f"{y}{separator}{u}" for y, u in ROWS]
    data = load(lines, observations=[1], actions="column_2", reward='column_1 - "2"')
    assert_right(data)
    assert data.rewards.tolist() == [-3, -3, -10] and data.observation_names == ("column_1",)


@pytest.mark.parametrize("first", ["0,1", "101,205", "t,101"])
def test_a_first_row_that_may_be_names_is_not_taken_for_data(load, first):
    names = dict(zip(("observations", "actions"), first.split(","), strict=True))
    with pytest.raises(InputError, match="no row of column names"):
        load([first, *PLAIN], observations="1", actions="2")
    assert_right(load([first, *PLAIN], header_row=1, **names))


def test_a_header_can_be_denied_and_numbers_can_be_a_range(load):
    data = load(["0,1,2", "3.5,4.5,5.5"], header_row=0, observations="1-2", actions="3")
    assert data.observations.tolist() == [[0, 1], [3.5, 4.5]]


def matlab_7_3(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            file[name] = np.atleast_2d(values)
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "a.mat": savemat,
    "columns.mat": lambda path, arrays: savemat(
        path, arrays, oned_as="column", do_compression=True
    ),
    "version-4.mat": lambda path, arrays: savemat(path, arrays, format="4"),
    "version-7.3.mat": matlab_7_3,
}


@pytest.mark.parametrize("name", WRITERS)
def test_equally_long_arrays_are_a_table(tmp_path, name):
    arrays = {"y": Y, "u": U, "t": [0.0, 1, 5], "gain": 2.0, "limits": [0.0, 9]}
    WRITERS[name](tmp_path / name, arrays)
    data = load_dataset(tmp_path / name, observations="y", actions="u", time="t")
    assert_right(data)
    assert data.episode_lengths.tolist() == [2, 1] and warned(data, "no columns: gain, limits")


def test_matrices_structs_and_usual_names(tmp_path):
    savemat(tmp_path / "a.mat", {"log": {"x": np.array([Y, U]).T, "u": U}})
    data = load_dataset(tmp_path / "a.mat", observations="log.x", actions="log.u")
    assert data.observation_names == ("log.x[0]", "log.x[1]")
    assert_right(data)
    savemat(tmp_path / "a.mat", {"data": np.array([U, Y]).T})
    assert_right(load_dataset(tmp_path / "a.mat", observations="data[1]", actions="data[0]"))
    np.savez(tmp_path / "a.npz", obs=np.array([U, Y]).T, action=U, notes=np.array([{}, {}, {}]))
    assert_right(load_dataset(tmp_path / "a.npz", observations="obs[1]", actions="action"))


def test_a_damaged_mat_file(tmp_path):
    savemat(tmp_path / "a.mat", {"y": Y, "u": U})
    (tmp_path / "a.mat").write_bytes((tmp_path / "a.mat").read_bytes()[:-20])
    with pytest.raises(InputError, match="cut off or damaged"):
        load_dataset(tmp_path / "a.mat", observations="y", actions="u")


def test_done_beside_another_flag_marks_the_other_ends(load):
    lines = ["y,u,terminated,done", "1.5,4.5,1,1", "2.5,5.5,0,1", "-3.5,6.5,0,0"]
    assert load(lines).episode_terminated.tolist() == [True, False, False]


def test_rlds_last_rows_without_an_action_are_final_observations(load):
    lines = ["y,u,reward,is_last,is_terminal", "1.5,4.5,1,0,0", "2.5,0,0,1,1", "3.5,6.5,1,0,0"]
    data = load([*lines, "4.5,0,0,1,0"])
    assert data.episode_terminated.tolist() == [True, False]
    assert data.transitions()["next_observations"].tolist() == [[2.5], [4.5]]


def test_zeros_at_the_end_are_data_where_they_also_come_before(tmp_path):
    steps = np.array([1, 0, 2, 0, 0, 0])
    np.savez(tmp_path / "a.npz", observations=steps, actions=steps, rewards=steps)
    assert load_dataset(tmp_path / "a.npz").num_steps == 6


@pytest.mark.parametrize(
    ("header", "actions"),
    [
        ("Valve time,Valve mode,Valve comment,Valve quality,Valve", "Valve"),
        ("Pump runtime,Pump,Heater note,Fan status,TIC1.OP", "TIC1.OP"),
        ("Time,Pump,Fan comment,Valve A/M,Pump Remote", None),
        ("Time,Pump,Fan comment,Valve valid,Level", None),
    ],
)
def test_what_is_never_suggested_as_the_action(cli, tmp_path, header, actions):
    rows = [
        f"{n},{('AUTO', 'MAN')[n % 2]},{'ab'[n % 2]},1,{n * 7 % 5}.5,{n % 3}.5" for n in range(9)
    ]
    (tmp_path / "a.csv").write_text("\n".join([f"{header},Temp", *rows]))
    command = cli("inspect", tmp_path / "a.csv", "--json").json["command"]
    assert command.endswith(f"--actions {actions}") if actions else command is None


def test_a_guess_that_fails_is_taken_back(cli, tmp_path):
    rows = [f"2024-01-31 08:0{n // 2},{n}.5,{n % 3}.5,{int(n < 2)}" for n in range(9)]
    (tmp_path / "a.csv").write_text("\n".join(["Time,Temp,Valve,Quality", *rows]))
    command = cli("inspect", tmp_path / "a.csv", "--json").json["command"]
    assert command.endswith("a.csv --observations Temp --actions Valve")


def test_hundreds_of_columns(load):
    header, row = ",".join(["u", *(f"y{n}" for n in range(300))]), [f"{n}.5" for n in range(301)]
    data = load([header, ",".join(row), ",".join(row[::-1])], observations="y*")
    assert data.observations[:, [0, -1]].tolist() == [[1.5, 300.5], [299.5, 0.5]]
    with pytest.raises(InputError, match=r"row 3, column 'y299': .* is infinite"):
        load([header, ",".join(row), ",".join([*row[:-1], "inf"])], observations="y*")
