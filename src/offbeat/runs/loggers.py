"""Copies of a run's metrics for TensorBoard, Weights & Biases or a function."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from offbeat.base.extras import need
from offbeat.base.files import write_text
from offbeat.base.settings import flag
from offbeat.runs.config import LoggerSettings
from offbeat.runs.folder import EVENTS, WANDB_ID, Run

logger = logging.getLogger(__name__)

MetricsCallback = Callable[[dict[str, Any]], object]


def check_loggers(settings: LoggerSettings) -> list[str]:
    """Refuse those that cannot start. Returns any warning."""
    for name in settings.changed("tensorboard", "wandb"):
        need(name, name, flag(name))
    # No error, since CORL's files and commands have them whether or not they are wanted.
    unused = [] if settings.wandb else settings.changed("group", "name", "project")
    return [f"Ignored without --wandb: {', '.join(unused)}."] if unused else []


@contextmanager
def logging_to(
    settings: LoggerSettings, run: Run, callback: MetricsCallback | None
) -> Iterator[MetricsCallback]:
    """A function that hands a row to each logger. One that fails is dropped, with a warning."""
    writers: dict[str, MetricsCallback] = {"The callback": callback} if callback else {}

    @contextmanager
    def guarded(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            writers.pop(name, None)
            logger.warning(
                f"{name} failed, and the run goes on without it: {type(error).__name__}: {error}"
            )

    def write(row: Mapping[str, Any]) -> None:
        for name, writer in list(writers.items()):
            with guarded(name):
                writer(dict(row))

    with ExitStack() as stack:
        for name, wanted, start in (
            ("TensorBoard", settings.tensorboard, _tensorboard),
            ("Weights & Biases", settings.wandb, _wandb),
        ):
            if wanted:
                with guarded(name):
                    writers[name], close = start(settings, run)
                    # The run's own errors must not pass through the guard, so this is no `with`.
                    stack.push(_closer(guarded(name), close))
        yield write


def _closer(guard: Any, close: Callable[[bool], object]) -> Callable[..., None]:
    def exit(error: type[BaseException] | None, *_: object) -> None:
        with guard:
            close(error is not None)

    return exit


def _tensorboard(_: LoggerSettings, run: Run) -> tuple[MetricsCallback, Callable[[bool], object]]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    # A resumed run starts the file again, since the old one may hold steps that it will repeat.
    folder = run.path / EVENTS
    folder.mkdir(exist_ok=True)
    for old in folder.glob("events.out.tfevents.*.offbeat"):
        old.unlink()
    records = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}.offbeat").open("wb"))
    records.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def write(row: dict[str, Any]) -> None:
        event = Event(wall_time=time.time(), step=row.pop("step"))
        for name, value in row.items():
            event.summary.value.add(tag=name, simple_value=value)
        records.write(event.SerializeToString())
        records.flush()

    for row in run.metrics:
        write(row)
    return write, lambda failed: records.close()


def _wandb(settings: LoggerSettings, run: Run) -> tuple[MetricsCallback, Callable[[bool], object]]:
    import wandb

    # The same id after a resume, so that the curves go on.
    if not (run.path / WANDB_ID).exists():
        write_text(run.path / WANDB_ID, secrets.token_hex(8))
    session = wandb.init(
        project=settings.project or "offbeat",
        group=settings.group,
        name=settings.name or "/".join(run.path.absolute().parts[-2:]),
        config=run.config,
        dir=run.path,
        id=(run.path / WANDB_ID).read_text(encoding="utf-8"),
        resume="allow",
        reinit="create_new",
        settings=wandb.Settings(console="off"),
    )
    return (
        lambda row: session.log(row, step=row.pop("step"), commit=True),
        lambda failed: session.finish(exit_code=int(failed)),
    )
