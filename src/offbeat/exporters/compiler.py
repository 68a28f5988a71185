"""The machine's C compiler, which checks exported C and builds an FMU's library."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from offbeat.base.errors import InputError
from offbeat.exporters.verify import TOLERANCE

_SECONDS = 600


def find_compiler() -> list[str] | None:
    """The command in CC, or else the first of the usual ones."""
    given = shlex.split(os.environ.get("CC", ""), posix=os.name == "posix")
    commands = [given] if given else [["cc"], ["gcc"], ["clang"]]
    return next((command for command in commands if shutil.which(command[0])), None)


def build(compiler: list[str], folder: Path, target: str, *arguments: str) -> Path:
    command = [*compiler, "-std=c99", "-O2", *arguments, "-o", target, "-lm"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        problem = next((line for line in result.stderr.splitlines() if "error" in line), "")
        raise InputError(
            f"{compiler[0]} could not compile the policy, so nothing was written: {problem:.200} "
            "Set CC to a C99 compiler for this machine."
        )
    return folder / target


def largest_error(compiler: list[str], folder: Path, files: Mapping[str, str]) -> float:
    """Build the test program in `folder` and run it. An error if it differs from NumPy."""
    for name, text in files.items():
        (folder / name).write_text(text, encoding="ascii")
    program = build(compiler, folder, "check.exe", *(name for name in files if name.endswith(".c")))
    try:
        result = subprocess.run([program], capture_output=True, text=True, timeout=_SECONDS)
    except OSError as error:
        raise InputError(
            f"what {compiler[0]} builds does not run here ({error.strerror}), so nothing was "
            "written. Set CC to a compiler for this machine, and cross-compile the files later."
        ) from None
    if result.returncode:
        raise InputError(
            f"the C code differs from NumPy by over {TOLERANCE:g} of the range, so nothing was "
            f"written: {result.stdout.partition(chr(10))[0] or 'it crashed'}. Huge weights or "
            "observations that were not standardised magnify rounding: check the run."
        )
    return float(result.stdout.split()[-1])
