"""A policy's C code as a functional mock-up unit for co-simulation, in FMI 2.0."""

import hashlib
import io
import re
import sys
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path

from offbeat.base.formulas import columns_of
from offbeat.base.names import unique_name
from offbeat.base.version import __version__
from offbeat.exporters import c
from offbeat.exporters.compiler import build
from offbeat.policy.params import PolicyParams

_PLATFORMS = {"win32": ("win64", ".dll"), "darwin": ("darwin64", ".dylib")}


def to_fmu(
    params: PolicyParams,
    name: str,
    files: Mapping[str, str],
    compiler: list[str] | None,
    folder: Path,
) -> bytes:
    """With its sources, and a library for this machine if there is a compiler to build one."""
    observations, actions = c.columns_of(params)
    taken: set[str] = set()

    def named(text: str) -> str:
        # XML has no way to write control characters.
        return unique_name(re.sub(r"[\x00-\x1f\ufffe\uffff]", " ", text), taken, "{}_")

    values = {
        "name": name,
        "version": __version__,
        "guid": uuid.UUID(hashlib.sha256(files[f"{name}.c"].encode()).hexdigest()[:32]),
        "inputs": [(named(column.name), column.labels) for column in observations],
        "outputs": [(named(column.name), column.labels) for column in actions],
        "applied": [named(f"applied {column.name}") for column in actions],
        "own": {word: named(word) for word in ("period", "status", "track")},
        "starts": _usual_inputs(params),
        "first_action": params.first_action.tolist(),
        "period": float(params.period or 0),
    }
    sources = {file: files[file] for file in (f"{name}.c", f"{name}.h")}
    sources[f"{name}_fmu.c"] = c.render("fmu.c", values)
    members = {f"sources/{file}": text.encode() for file, text in sources.items()}
    members["modelDescription.xml"] = c.render("modelDescription.xml", values).encode()
    if compiler:
        (folder / f"{name}_fmu.c").write_text(sources[f"{name}_fmu.c"], encoding="ascii")
        platform, suffix = _PLATFORMS.get(sys.platform, ("linux64", ".so"))
        flags = "-shared", "-fPIC", "-fvisibility=hidden"
        library = build(compiler, folder, name + suffix, *flags, f"{name}.c", f"{name}_fmu.c")
        members[f"binaries/{platform}/{library.name}"] = library.read_bytes()
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in members.items():
            archive.writestr(member, data)
    return content.getvalue()


def _usual_inputs(params: PolicyParams) -> list[float]:
    """The start values that FMI asks for."""
    usual = params.own_observation.usual_row.tolist()
    if not params.formulas:
        return usual
    known = {
        n: sum(ends) / 2 for formula in params.formulas.values() for n, ends in columns_of(formula)
    }
    known |= dict(zip(params.observation_names or (), usual, strict=True))
    return [known[name] for name in params.input_names or ()]
