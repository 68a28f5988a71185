from helpers import SMALL_FLAGS, finish, spawn, tank_file

SCRIPT = """
import sys
from offbeat.cli.main import main
status = main(sys.argv[1:])
sys.exit(status or " ".join({"openpyxl", "polars"} & sys.modules.keys()) or 0)
"""


def test_training_on_arrays_imports_no_library_for_tables(tmp_path):
    run = "--data", tank_file(tmp_path), "--steps", 0, "--out", tmp_path / "run", *SMALL_FLAGS
    result = finish(spawn("train", "bc", *run, python=("-c", SCRIPT)))
    assert result.status == 0, result.err
