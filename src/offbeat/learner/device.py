"""Choosing the device to train on."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax

from offbeat.base.errors import InputError, count

Device = Any  # JAX's class has no public type
_INSTALL = 'Install offbeat\'s cuda extra, or run: pip install "jax[cuda12]"'
# The rest is for the networks, a simulator's replay, and other runs.
_SHARE_FOR_LOGS = 0.5


def choose(wanted: str) -> Device:
    """The device for `--device`."""
    if wanted == "auto":
        return jax.devices()[0]
    try:
        return jax.devices(wanted)[0]
    except RuntimeError:
        mend = _INSTALL if wanted == "gpu" and installed_gpu() else "Give --device auto."
        raise InputError(f"--device {wanted}: JAX finds no {wanted.upper()}. {mend}") from None


def check_precision() -> None:
    """Turning the mode off here would also change the user's own JAX code, such as a simulator."""
    if jax.config.values["jax_enable_x64"]:
        raise InputError(
            "offbeat learns in 32 bits, and JAX's 64-bit mode is on. Unset JAX_ENABLE_X64, or in "
            'Python call jax.config.update("jax_enable_x64", False) first.'
        )


def unused_gpu_warning(wanted: str) -> list[str]:
    if wanted != "auto" or choose(wanted).platform != "cpu" or not (name := installed_gpu()):
        return []
    return [f"This machine has a GPU ({name}), but JAX cannot use it. {_INSTALL}"]


def installed_gpu() -> str | None:
    """The name of an NVIDIA card that this process has not been told to leave alone."""
    told = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    program = shutil.which("nvidia-smi")
    if told or os.environ.get("JAX_PLATFORMS") == "cpu" or not program:
        return None
    with suppress(OSError, subprocess.SubprocessError):
        command = program, "--query-gpu=name", "--format=csv,noheader"
        found = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
        return found.stdout.partition("\n")[0].strip() or None
    return None


def gpu_ids() -> list[str]:
    """The cards that JAX can use, as CUDA_VISIBLE_DEVICES names them."""
    cards = [device for device in jax.devices() if device.platform == "gpu"]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [str(n) for n in range(len(cards))])[: len(cards)]


def cores() -> list[int]:
    """Those that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def describe(device: Device) -> str:
    if device.platform == "cpu":
        return f"the CPU, with {count(int(os.environ.get('PJRT_NPROC', len(cores()))), 'core')}"
    return f"{device.platform.upper()} {device.id}, {device.device_kind}"


def room_for_dataset(device: Device) -> float:
    """In bytes. A CPU has them already, so there it has no limit."""
    limit = device.platform != "cpu" and (device.memory_stats() or {}).get("bytes_limit")
    return _SHARE_FOR_LOGS * limit if limit else float("inf")


@contextmanager
def on_host() -> Iterator[None]:
    """Make new arrays in the computer's own memory, unless JAX has been denied the CPU."""
    try:
        host = jax.devices("cpu")[0]
    except RuntimeError:
        host = None
    with jax.default_device(host):
        yield
