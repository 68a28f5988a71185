"""`report`: a page for one run, or one that compares several."""

from pathlib import Path

from offbeat.base.errors import InputError, listing
from offbeat.base.files import PathLike, as_path, in_number_order, output_file
from offbeat.reports.comparison import comparison_page
from offbeat.reports.run import run_page
from offbeat.reports.standings import Entry, rank
from offbeat.runs.folder import (
    CONFIG_FILE,
    REPORT_FILE,
    RUNS_FILE,
    Run,
    is_report,
    is_run,
    read_json,
)


def report(*runs: PathLike, out: PathLike | None = None) -> Path:
    """Write one self-contained HTML page, and return its path.

    Args:
        runs: run folders, or folders of runs, such as a sweep's.
        out: by default report.html, in the folder if one is given, and else in the current one.
    """
    if not runs:
        raise InputError("there is no run to report on. Give one or more run folders.")
    folders = [as_path(run, "the run") for run in runs]
    found = {run.path.resolve(): run for folder in folders for run in _runs_in(folder)}
    usual = folders[0] / REPORT_FILE if len(folders) == 1 else REPORT_FILE
    path = output_file(usual if out is None else out, "--out", ".html", ".htm")
    if out is None and path.exists() and not is_report(path):
        raise InputError(f"{path} exists, and is no report of offbeat's. Give --out FILE.html.")
    record = path.with_name(RUNS_FILE)
    if out is None and record.exists() and "tune" in read_json(record):
        raise InputError(f"{path} is tune's own page. To compare its runs, give --out FILE.html.")
    entries = [Entry(r.path, r.config, r.summary if r.finished else None) for r in found.values()]
    if len(entries) == 1:
        run_page(Run(entries[0].path), entries[0].summary).write(path)
    else:
        comparison_page(listing(folders, 4), rank(entries)).write(path)
    return path


def _runs_in(folder: Path) -> list[Run]:
    if is_run(folder):
        return [Run(folder)]
    inner = sorted(
        (file.parent for depth in ("*", "*/*") for file in folder.glob(f"{depth}/{CONFIG_FILE}")),
        key=in_number_order,
    )
    # A run's own skills are a part of it.
    if runs := [Run(path) for path in inner if is_run(path) and not is_run(path.parent)]:
        return runs
    raise InputError(f"{folder} is no run, and holds none. Give a run's folder, or a sweep's.")
