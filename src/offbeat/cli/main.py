"""The `offbeat` command: finds the subcommand, and turns errors into exit statuses."""

import importlib
import io
import sys
from collections.abc import Sequence

from offbeat.base.errors import DivergedError, InputError, RunsFailedError, naming_flags, suggest
from offbeat.base.process import own_process
from offbeat.base.version import __version__
from offbeat.cli.output import say, showing_warnings

# Each is a module here with `run(arguments)`, imported only when it is used.
COMMANDS = {
    "demo": "learn a controller from built-in logs, in under a minute",
    "inspect": "show what a dataset holds, what was assumed, and what looks wrong",
    "convert": "write logs as a Minari dataset, a D4RL file or a Parquet table",
    "model": "fit a model of the plant to its logs, and say how well it predicts",
    "train": "learn a policy from logs, in a simulator, or both",
    "resume": "finish an interrupted run",
    "evaluate": "run a policy in a simulator, or judge it against the present controller",
    "tune": "try algorithms and settings on logs alone, and recommend a policy",
    "sweep": "make many runs, on this machine or a Ray cluster",
    "report": "write a page about a run, or to compare several",
    "export": "write a policy as ONNX, C or an FMU",
    "act": "add a policy's actions to a table",
    "collect": "record a policy's episodes in a simulator as a dataset",
}

FAILED, BAD_INPUT, DIVERGED, INTERRUPTED = 1, 2, 3, 130


@naming_flags()
def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        own_process()
    # A column's name may have letters that the terminal lacks.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with showing_warnings():
            _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except InputError as error:
        say("error", error)
        return BAD_INPUT
    except DivergedError as error:
        say("error", error)
        return DIVERGED
    except RunsFailedError as error:
        say("error", error)
        return FAILED
    except KeyboardInterrupt as error:
        say("interrupted", str(error) or "stopped before the next checkpoint.")
        return INTERRUPTED
    except BrokenPipeError:  # piped into `head`
        return FAILED
    except OSError as error:
        say("error", f"{error}. Check the disk's space and permissions; a run can then be resumed.")
        return FAILED
    return 0


def _dispatch(arguments: list[str]) -> None:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help"):
        print("usage: offbeat COMMAND ...\n\nTurn experience into a controller.\n\ncommands:")
        print("\n".join(f"  {name:<10}{line}" for name, line in COMMANDS.items()))
        print("\n`offbeat COMMAND --help` lists a command's flags. --version prints the version.")
    elif command == "--version":
        print(f"offbeat {__version__}")
    elif command in COMMANDS:
        importlib.import_module(f"offbeat.cli.{command}").run(arguments[1:])
    else:
        known = [*COMMANDS, "--help", "--version"]
        raise InputError(f"unknown command {command}.{suggest(command, known)} See: offbeat --help")
