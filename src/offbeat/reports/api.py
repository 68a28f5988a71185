"""`report`: a page for one run, or one that compares several."""

from pathlib import Path

from offbeat.base.errors import InputError, listing
from offbeat.base.files import PathLike, as_path, in_number_order, output_file
from offbeat.reports.comparison import comparison_page
from offbeat.reports.ranking import RunRecord, rank
from offbeat.reports.run import run_page
from offbeat.runs import folder
from offbeat.runs.folder import CONFIG_FILE, REPORT_FILE, RUNS_FILE, Run, is_run


def report(*runs: PathLike, out: PathLike | None = None) -> Path:
    """Write one self-contained HTML page, and return its path.

    Args:
        runs: run folders, or folders of runs, such as a sweep's.
        out: by default report.html, in the folder if one is given, and else in the current one.
    """
    if not runs:
        raise InputError("there is no run to report on. Give one or more run folders.")
    roots = [as_path(run, "the run") for run in runs]
    found = {run.path.resolve(): run for root in roots for run in _runs_in(root)}
    usual = roots[0] / REPORT_FILE if len(roots) == 1 else REPORT_FILE
    path = output_file(usual if out is None else out, "--out", ".html", ".htm")
    if out is None and path.exists() and not folder.is_report(path):
        raise InputError(f"{path} exists, and is no report of offbeat's. Give --out FILE.html.")
    manifest = path.with_name(RUNS_FILE)
    if out is None and manifest.exists() and "tune" in folder.read_json(manifest):
        raise InputError(f"{path} is tune's own page. To compare its runs, give --out FILE.html.")
    records = [RunRecord(r.path, r.config, r.summary if r.finished else {}) for r in found.values()]
    if len(records) == 1:
        run_page(Run(records[0].path), records[0].summary).write(path)
    else:
        comparison_page(listing(roots, 4), rank(records)).write(path)
    return path


def _runs_in(root: Path) -> list[Run]:
    if is_run(root):
        return [Run(root)]
    inner = sorted(
        (file.parent for depth in ("*", "*/*") for file in root.glob(f"{depth}/{CONFIG_FILE}")),
        key=in_number_order,
    )
    # A run's own skills are a part of it.
    if runs := [Run(path) for path in inner if is_run(path) and not is_run(path.parent)]:
        return runs
    raise InputError(f"{root} is no run, and holds none. Give a run's folder, or a sweep's.")
