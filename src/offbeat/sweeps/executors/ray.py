"""Runs as Ray tasks. Ray schedules them and starts them again; the driver alone writes the disk."""

import logging
import os
import secrets
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from offbeat.base.errors import InputError, count
from offbeat.base.extras import need
from offbeat.base.signals import own_handlers_kept
from offbeat.base.version import __version__
from offbeat.learner.device import cores
from offbeat.runs import folder
from offbeat.sweeps.checking import Checker, logs_key
from offbeat.sweeps.executors import file_sync
from offbeat.sweeps.executors.base import TICK, Crew, CrewSettings, limits
from offbeat.sweeps.trials import PATIENCE, Event, Order, Outcome

logger = logging.getLogger(__name__)

_RETRIES, _SECONDS_TO_ANSWER = 5, 3
# What an HTTP/2 client says first. Ray's servers answer it with a frame of type 4.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
# For a cluster of our own: only on loopback, and with runs as urgent as any other process.
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
_HOME = "USERPROFILE" if os.name == "nt" else "HOME"


class RayCrew(Crew):
    def __init__(self, settings: CrewSettings) -> None:
        self._settings, self._address, self._started = settings, str(settings.ray), ExitStack()
        self.place = f"on Ray ({self._address}), each on {count(settings.cpus_per_run, 'core')}"
        self.place += (
            f" and {settings.gpus_per_run:g} GPU" if settings.gpus_per_run else " and no GPU"
        )
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if self._address == "local":
            for name, value in _PRIVATE.items():
                os.environ.setdefault(name, value)
        self._ray = need("ray", "ray", "--ray")
        if self._address not in ("local", "auto"):
            _knock(self._address)

    def run(
        self, orders: Sequence[Order], out: Path, checker: Checker, stop: threading.Event
    ) -> Iterator[Event | None]:
        from offbeat.sweeps.executors.ray_task import Mailbox

        ray = self._ray
        self._connect()
        # The cluster does not outlive its head node, so no other place is safer.
        head = {"node:__internal_head__": 0.001}
        mailbox = ray.remote(num_cpus=0, resources=head)(Mailbox).remote()
        running, cancelled = self._submit(orders, out, checker, mailbox), False
        while running:
            if stop.is_set() and not cancelled:
                for reference in reversed(running):  # one that has begun saves first, as on Ctrl-C
                    ray.cancel(reference)
                cancelled = True
            ready = ray.wait([*running], timeout=TICK)[0]
            ready = ready and ray.wait([*running], num_returns=len(running), timeout=0)[0]
            ended = {running.pop(reference): self._outcome(reference) for reference in ready}
            try:
                news = ray.get(mailbox.collect.remote([*ended]))
            except (ray.exceptions.RayError, ConnectionError) as error:
                raise InputError(
                    f"the cluster was lost ({type(error).__name__}). The checkpoints so far are "
                    "saved: run the same again once it is back."
                ) from None
            for name, parcel in news.items():
                with folder.locked(out / name, PATIENCE):
                    file_sync.deliver(parcel, out / name)
                yield from (
                    Event(name, row["step"]) for row in folder.read_metrics(out / name)[-1:]
                )
            yield from (Event(name, outcome=outcome) for name, outcome in ended.items())
            yield None

    def close(self) -> None:
        self._started.close()

    def _connect(self) -> None:
        ray, address, settings = self._ray, self._address, self._settings
        if not ray.is_initialized():  # a program that has connected already keeps its cluster
            try:
                with own_handlers_kept():
                    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
                    if address == "local":
                        with _moved_home(
                            self._started.enter_context(tempfile.TemporaryDirectory())
                        ):
                            ray.init(
                                address, num_cpus=len(cores()), include_dashboard=False, **quiet
                            )
                    else:
                        ray.init(address, **quiet)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                reason = str(error).strip().partition("\n")[0].rstrip(".")
                raise InputError(f"--ray {address}: {reason}. Check it with: ray status") from None
            finally:
                self._started.callback(ray.shutdown)
        wanted = {"CPU": settings.cpus_per_run, "GPU": settings.gpus_per_run or 0}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(all(node.get(k, 0) >= amount for k, amount in wanted.items()) for node in nodes):
            lack = f"No node has the {wanted['CPU']} CPU and {wanted['GPU']:g} GPU that a run needs"
            if address == "local":
                raise InputError(f"{lack}. Lower --cpus-per-run or --gpus-per-run.")
            logger.warning(f"{lack}, so the runs wait until one joins.")
        elif settings.gpus_per_run is None and any(node.get("GPU") for node in nodes):
            logger.warning("The cluster's GPUs are left unused. To use them, give --gpus-per-run.")

    def _submit(
        self, orders: Sequence[Order], out: Path, checker: Checker, mailbox: Any
    ) -> dict[Any, str]:
        """Each dataset and each saved run goes into the object store once."""
        from offbeat.sweeps.executors.ray_task import inputs_of, task

        ray, cpus, gpus = self._ray, self._settings.cpus_per_run, self._settings.gpus_per_run or 0
        # A worker keeps its compiled programs from run to run, unless it holds a GPU's memory.
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(task)
        environment = limits(cpus, gpus) | ({} if gpus else {"CUDA_VISIBLE_DEVICES": ""})
        environment |= {_HOME: str(Path.home())} if self._address == "local" else {}
        logs: dict[str, Any] = {}
        for order in sorted(orders, key=logs_key):
            if logs_key(order) not in logs:
                logs[logs_key(order)] = ray.put(checker.logs(order))
        running, shipped = {}, {}
        for order in orders:
            sent = checker.resolved(order)
            for path in inputs_of(sent):
                if path not in shipped:
                    shipped[path] = ray.put(file_sync.pack(Path(path)))
            inputs = {path: shipped[path] for path in inputs_of(sent)}
            parts = logs[logs_key(order)], file_sync.pack(out / order.name), inputs, mailbox
            submit = remote.options(name=order.name).remote
            running[submit(sent, *parts, environment, __version__)] = order.name
        return running

    def _outcome(self, reference: Any) -> Outcome:
        errors = self._ray.exceptions
        try:
            return self._ray.get(reference)
        except errors.TaskCancelledError:
            return Outcome("unfinished", "It was stopped.")
        except errors.RayError as error:
            last = str(error).strip().rpartition("\n")[2]
            return Outcome("failed", f"Ray could not run it: {type(error).__name__}: {last}")


@contextmanager
def _moved_home(folder: str) -> Iterator[None]:
    """Ray's processes, started inside this, take `folder` for the user's home.

    Even with its statistics off, a head node asks the clouds' metadata servers where it is, unless
    that folder describes the cluster. Its token then stays out of the user's home too.
    """
    Path(folder, "ray_bootstrap_config.yaml").write_bytes(b"provider: {type: local}\n")
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    home, os.environ[_HOME] = str(Path.home()), folder
    try:
        yield
    finally:
        os.environ[_HOME] = home


def _knock(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port or parts.scheme not in ("", "ray"):
            raise ValueError
        parts.hostname.encode("idna")
    except ValueError:
        raise InputError(
            f"--ray {address!r} is no address. Give HOST:PORT, ray://HOST:PORT, auto or local."
        ) from None
    try:
        with socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_ANSWER) as server:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            server.sendall(_GREETING)
            if server.makefile("rb").read(9)[3:4] == b"\4":
                return
        cause = "something else listens there"
    except OSError as error:
        cause = error.strerror or "it timed out"
    raise InputError(
        f"--ray {address}: no Ray cluster answers ({cause}). Check the address, start one with "
        "`ray start --head`, or give --ray local."
    )
