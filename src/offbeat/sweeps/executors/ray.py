"""Trials as Ray tasks. Ray schedules and retries them, and only the driver writes the disk."""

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
from offbeat.sweeps.executors import file_sync
from offbeat.sweeps.executors.base import POLL_SECONDS, Events, Executor, ExecutorSettings, limits
from offbeat.sweeps.executors.ray_task import SyncActor, inputs_of, ray_task
from offbeat.sweeps.trials import (
    LOCK_TIMEOUT,
    STOPPED,
    Trial,
    TrialChecker,
    TrialEvent,
    TrialResult,
)

logger = logging.getLogger(__name__)

_RETRIES = 5
CONNECT_TIMEOUT = 3  # seconds
# What an HTTP/2 client says first. Ray's servers answer it with a frame of type 4.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
# For a cluster of our own: only on loopback, and with runs as urgent as any other process.
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}
_HOME = "USERPROFILE" if os.name == "nt" else "HOME"


class RayExecutor(Executor):
    def __init__(self, settings: ExecutorSettings, needs_gpu: bool) -> None:
        self._address, self._started = str(settings.ray), ExitStack()
        self._cpus, self._gpus = settings.cpus_per_run, settings.gpus_per_run or int(needs_gpu)
        self._gpus_declined = settings.gpus_per_run == 0
        gpus = f"{self._gpus:g}" if self._gpus else "no"
        resources = f"{count(self._cpus, 'core')} and {gpus} GPU"
        self.description = f"on Ray ({self._address}), each on {resources}"
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if self._address == "local":
            for name, value in _PRIVATE.items():
                os.environ.setdefault(name, value)
        self._ray = need("ray", "ray", "--ray")
        if self._address not in ("local", "auto"):
            _check_address(self._address)

    def run(
        self, trials: Sequence[Trial], out: Path, checker: TrialChecker, stop: threading.Event
    ) -> Events:
        ray = self._ray
        self._connect()
        # The cluster does not outlive its head node, so no other place is safer.
        head = {"node:__internal_head__": 0.001}
        sync_actor = ray.remote(num_cpus=0, resources=head)(SyncActor).remote()
        running, cancelled = self._submit(trials, out, checker, sync_actor), False
        while running:
            if stop.is_set() and not cancelled:
                for reference in reversed(running):  # one that has begun saves first, as on Ctrl-C
                    ray.cancel(reference)
                cancelled = True
            ready = ray.wait([*running], timeout=POLL_SECONDS)[0]
            ready = ready and ray.wait([*running], num_returns=len(running), timeout=0)[0]
            ended = {running.pop(reference): self._result(reference) for reference in ready}
            try:
                updates = ray.get(sync_actor.collect.remote([*ended]))
            except (ray.exceptions.RayError, ConnectionError) as error:
                raise InputError(
                    f"the cluster was lost ({type(error).__name__}). The checkpoints so far are "
                    "saved: run the same again once it is back."
                ) from None
            for name, changes in updates.items():
                with folder.locked(out / name, LOCK_TIMEOUT):
                    file_sync.apply_changes(changes, out / name)
                for row in folder.read_metrics(out / name)[-1:]:
                    yield TrialEvent(name, row["step"])
            yield from (TrialEvent(name, result=result) for name, result in ended.items())
            yield None

    def close(self) -> None:
        self._started.close()

    def _connect(self) -> None:
        ray, address, cpus, gpus = self._ray, self._address, self._cpus, self._gpus
        if not ray.is_initialized():  # a program that has connected already keeps its cluster
            quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
            try:
                if address == "local":
                    home = self._started.enter_context(tempfile.TemporaryDirectory())
                    with own_handlers_kept(), _private_home(home):
                        ray.init(address, num_cpus=len(cores()), include_dashboard=False, **quiet)
                else:
                    with own_handlers_kept():
                        ray.init(address, **quiet)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                reason = str(error).strip().partition("\n")[0].rstrip(".")
                raise InputError(f"--ray {address}: {reason}. Check it with: ray status") from None
            finally:
                self._started.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            lack = f"No node has the {cpus} CPU and {gpus:g} GPU that a run needs"
            if address == "local":
                raise InputError(f"{lack}. Lower --cpus-per-run or --gpus-per-run.")
            logger.warning(f"{lack}, so the runs wait until one joins.")
        elif not (gpus or self._gpus_declined) and any(node.get("GPU") for node in nodes):
            logger.warning("The cluster's GPUs are left unused. To use them, give --gpus-per-run.")

    def _submit(
        self, trials: Sequence[Trial], out: Path, checker: TrialChecker, sync_actor: Any
    ) -> dict[Any, str]:
        """Each dataset and each saved run goes into the object store once."""
        ray, cpus, gpus = self._ray, self._cpus, self._gpus
        # A worker keeps its compiled programs from trial to trial, unless it holds a GPU's memory.
        remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(ray_task)
        environment = limits(cpus, gpus) | ({} if gpus else {"CUDA_VISIBLE_DEVICES": ""})
        environment |= {_HOME: str(Path.home())} if self._address == "local" else {}
        logs: dict[str, Any] = {}
        for trial in sorted(trials, key=lambda trial: trial.logs_key):
            if trial.logs_key not in logs:
                logs[trial.logs_key] = ray.put(checker.logs(trial))
        running, shipped = {}, {}
        for trial in trials:
            sent = checker.resolved(trial)
            for path in inputs_of(sent):
                if path not in shipped:
                    shipped[path] = ray.put(file_sync.pack(Path(path)))
            inputs = {path: shipped[path] for path in inputs_of(sent)}
            parts = logs[trial.logs_key], file_sync.pack(out / trial.name), inputs, sync_actor
            submit = remote.options(name=trial.name).remote
            running[submit(sent, *parts, environment, __version__)] = trial.name
        return running

    def _result(self, reference: Any) -> TrialResult:
        errors = self._ray.exceptions
        try:
            return self._ray.get(reference)
        except errors.TaskCancelledError:
            return STOPPED
        except errors.RayError as error:
            last = str(error).strip().rpartition("\n")[2]
            return TrialResult("failed", f"Ray could not run it: {type(error).__name__}: {last}")


@contextmanager
def _private_home(folder: str) -> Iterator[None]:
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


def _check_address(address: str) -> None:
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
        with socket.create_connection((parts.hostname, parts.port), CONNECT_TIMEOUT) as server:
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
