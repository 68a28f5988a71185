"""Fuzz the parsers that offbeat wrote: python fuzz/tables.py [--seconds N] [--seed S]

Files from the tests' corpus are mutated at random and loaded, as are random reward formulas. A case
passes if it loads, or is refused with one InputError of one line, within a time limit and a memory
cap. Each case is made from its seed alone, and a failing one's file is kept. Needs Linux.
"""

import argparse
import faulthandler
import io
import logging
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

MEMORY, SECONDS_A_CASE = 2 << 30, 20
TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS))

BYTES = [
    *(text.encode() for text in ",;\t|\"'\n\r#.-+e[]{}():/ \0é−"),
    *b'\r\n "" 1e999 1e308 -1e308 nan inf true Total 1,234 1.234 99:99 [[ ]] \xff\xfe null'.split(),
    *(
        b"\xef\xbb\xbf",
        b"9" * 400,
        b"0000-00-00",
        b"31/12/9999",
        b"\\ud800",
        b"[1, 2]",
        b'{"a": 1}',
    ),
]
_SIGNS = "+ - * / ^ ** % ( ( ) ) , < > = == <> [ ] . : ' \" ` ! ~ @ \\ _0 _9 1 0 2.5 1e999 [0] [9]"
_NAMES = "and or not if else next( prev( abs( max( where( clip( log( lambda pi true 'auto' Flow"
WORDS = [*_SIGNS.split(), *_NAMES.split(), "Temp °C", "Mode", '"Valve"', "Time", "next_Flow"]
CHOICES = {
    "missing": ["error", "split", "hold"],
    "decimal": [None, None, "point", "comma"],
    "categorical": [None, None, None, "valve", "flow"],
    "episode": ["batch", "batch", None, "flow"],
    "time": ["time", "time", None, "cost", ["time", "batch"]],
    "cut_at_jumps": [False, True],
    "reward_shift": [False, False, True],
}
TIMES = {"time", "file_per_tag"}
TIMED = {
    "missing": ["error", "split", "hold"],
    "period": [None, 60, 60, 7, 1e-9, 1e300],
    "max_gap": [None, None, 1, 600],
    "time_zone": [None, None, "America/Chicago"],
    "missing_values": [None, None, [20.01, "Total"]],
}


def exports(folder: Path) -> Iterator[tuple[bytes, dict]]:
    """Historians' layouts, each with the options that read it."""
    from scipy.io import savemat

    def export(name: str) -> bytes:
        return b"".join((TESTS / "fixtures/exports" / name).read_bytes().splitlines(True)[:60])

    valve = {"observations": "Temp", "actions": "Valve"}
    long = {"long": ["VarName", "VarValue"], "time": "TimeString", "quality": "Validity"}
    yield export("long_tags.csv"), valve | long
    long = {"long": ["entity_id", "state"], "time": "last_changed"}
    yield export("long_by_time.csv"), long | {"observations": "*room", "actions": "*valve"}
    (folder / "valve.csv").write_bytes(export("file_per_tag/valve.csv"))
    tags = {"file_per_tag": True, "observations": "case", "actions": "valve"}
    yield export("file_per_tag/temp.csv"), tags
    yield export("paired_clocks.csv"), valve | {"time": "Temp time"}
    yield export("clock_goes_back.csv"), valve | {"time": "Time"}
    yield export("quality_column.csv"), valve | {"time": "Time", "quality": "Temp Quality"}
    yield export("on_change.csv"), {"time": "Timestamp", "observations": "Ca*", "actions": "Tc"}
    yield export("yyyymmddhhmmss.csv"), {"time": "Time", "observations": "T*", "actions": "Power"}
    points = {"time": ["<>Date", "Time"], "observations": "*1", "actions": "*2"}
    yield export("report_footer.csv"), points
    numbers = {"observations": ["1", "column_3 * 2"], "actions": "2"}
    yield export("no_header.csv"), numbers
    yield export("no_header.csv").replace(b",", b"  "), numbers
    labview = b"LabVIEW Measurement\t\nSamples\t2\t2\nX_Value\tTemp\tValve\tComment\n"
    yield labview + b"\t1,5\t2,5\n" * 4, valve
    savemat(
        file := io.BytesIO(), {"Temp": [1.5, 2.5, 3.5], "Valve": [4.5, 5.5, 6.5], "s": {"a": "b"}}
    )
    yield file.getvalue(), valve


def mutated(content: bytes, rng: random.Random) -> bytes:
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        at, length = rng.randrange(len(data) + 1), rng.choice([0, 1, 1, 2, 5, 40])
        other = rng.randrange(len(data) + 1)
        data[at : at + length] = rng.choice(
            [
                b"",
                rng.choice(BYTES),
                rng.choice(BYTES) * rng.choice([2, 300]),
                rng.randbytes(1),
                data[other : other + 60],
            ]
        )
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.05 else data)


def mutated_member(content: bytes, rng: random.Random) -> bytes:
    """A zip file with one member changed, since its checksums would catch any other change."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        chosen = rng.choice([n for n in old.namelist() if "sheet" in n or n.endswith(".npy")])
        for name in old.namelist():
            new.writestr(name, mutated(old.read(name), rng) if name == chosen else old.read(name))
    return result.getvalue()


def work(first: int, seconds: float, folder: Path) -> None:
    from sheets import DIALECTS, ENCODED, OPTIONS

    from offbeat import InputError, load_dataset
    from offbeat.cli.main import main as command

    logging.disable()
    warnings.simplefilter("error")
    corpus = [(content, OPTIONS) for content in ENCODED.values()]
    corpus += [(DIALECTS["xlsx with a cover"](folder / "seed").read_bytes(), OPTIONS)] * 4
    corpus += 3 * [*exports(folder)]
    lists = b'obs,action,next_obs,done\n"[1, 2]",1,"[3, 4]",0\n"[3, 4]",0,"[5, 6]",1\n'
    records = b'{"obs": {"a": [1, 2], "b": "x"}, "action": [1], "reward": 1, "episode": 1}\n' * 3
    corpus += [(lists, {}), (records, {})] * 6
    load_dataset(DIALECTS["clean"](folder / "seed"), **OPTIONS).save(
        folder / "seed.npz", overwrite=True
    )
    corpus += [((folder / "seed.npz").read_bytes(), {})] * 3
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))

    deadline, seed, outcomes = time.monotonic() + seconds, first, Counter()
    while time.monotonic() < deadline:
        (folder / "current").write_text(str(seed))
        rng = random.Random(seed)
        content, named = rng.choice(corpus)
        choices = CHOICES if named is OPTIONS else TIMED if named.keys() & TIMES else {}
        options = named | {k: rng.choice(v) for k, v in choices.items()}
        source = [folder / "case", *[folder / "valve.csv"] * ("file_per_tag" in options)]
        if named is OPTIONS and rng.random() < 0.25:
            formula = " ".join(rng.choices(WORDS, k=rng.randint(1, 7)))
            options[rng.choice(["reward", "observations"])] = formula
        else:
            content = (mutated_member if content.startswith(b"PK") else mutated)(content, rng)
        (folder / "case").write_bytes(content)
        faulthandler.dump_traceback_later(SECONDS_A_CASE, exit=True, file=sys.__stderr__)
        try:
            if rng.random() < 0.2:  # without roles, so that the columns are surveyed
                sys.stdout = sys.stderr = io.StringIO()
                outcomes[
                    "loaded" if command(["inspect", *map(str, source)]) == 0 else "refused"
                ] += 1
            else:
                load_dataset(source, **options)
                outcomes["loaded"] += 1
        except BaseException as error:
            # The net for damaged files must not hide a fault of the parsers' own.
            cause = error.__cause__
            hidden = isinstance(cause, KeyError | ValueError) and not content.startswith(b"PK")
            clear = isinstance(error, InputError) and not hidden and "\n" not in str(error)
            outcomes["refused" if clear else "failed"] += 1
            if not clear:
                (folder / f"failed-{seed}").write_bytes(content)
                lines = traceback.format_exception(cause if hidden else error)[-3:]
                print(f"seed {seed}, {options}:\n", *lines, file=sys.__stdout__)
        sys.stdout, sys.stderr, seed = sys.__stdout__, sys.__stderr__, seed + 1
    faulthandler.cancel_dump_traceback_later()
    print(dict(outcomes))
    sys.exit(bool(outcomes["failed"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.seed, options.seconds, options.worker)
    # In a process of its own, so that a crash or a hang can still be reported.
    folder = Path(tempfile.mkdtemp(prefix="offbeat-fuzz-"))
    command = sys.executable, __file__, *sys.argv[1:], "--worker", str(folder)
    status = subprocess.run(command, env=os.environ | {"POLARS_MAX_THREADS": "2"}).returncode
    if status:
        sys.exit(f"Failed; the last seed was {(folder / 'current').read_text()}. See {folder}.")


if __name__ == "__main__":
    main()
