"""Exported files in ONNX Runtime and in C, as a user would run them."""

import ctypes
import subprocess

import numpy as np
import onnxruntime

import offbeat

STRICT = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
SANITISERS = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


def session_of(path):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def assert_exports(policy, observations, folder, **given):
    """Within 1e-5 of the action range, for a batch and for one row."""
    offbeat.export(policy, folder / "policy.onnx", double=observations.dtype == np.float64)
    run, wanted = session_of(folder / "policy.onnx"), policy(observations, **given)
    space = policy.action_space
    ranges = (
        [np.ptp(c) for c in space.choices]
        if hasattr(space, "choices")
        else np.subtract(space.high, space.low)
    )
    for rows in slice(None), slice(1):
        inputs = {name: value[rows] for name, value in given.items()}
        found = run(observation=observations[rows], **inputs)["action"]
        assert found.shape == wanted[rows].shape and found.dtype == wanted.dtype
        assert (np.abs(found - wanted[rows]) <= 1e-5 * np.array(ranges)).all()


class Compiled:
    """An exported policy's C, called through its public functions."""

    def __init__(self, policy, folder, *flags, **options):
        offbeat.export(policy, folder / "pilot.c", **options)
        library = folder / f"pilot{len(list(folder.glob('*.so')))}.so"  # each loads only once
        command = "cc", *STRICT, *flags, "-shared", "-fPIC", "pilot.c", "-o", library, "-lm"
        subprocess.run(command, cwd=folder, check=True)
        self.library, self.size = ctypes.CDLL(str(library)), policy.action_space.size
        self.state = ctypes.create_string_buffer(b"\xff" * 100_000)  # not zeros, as on a stack
        self.call("reset")

    def call(self, function, *values):
        arrays = [np.array(value, float) for value in values]
        given = [
            ctypes.c_double(x) if x.ndim == 0 else x.ctypes.data_as(ctypes.c_void_p) for x in arrays
        ]
        return getattr(self.library, f"pilot_{function}")(self.state, *given), arrays

    def step(self, observation):
        status, (_, action) = self.call("step", np.ravel(observation), np.zeros(self.size))
        return action, status


def assert_compiles(policy, observations, folder):
    """Cleanly, and to NumPy's actions. Its test vectors pass under the sanitisers."""
    compiled, ranges = Compiled(policy, folder), np.ptp(policy.action_space.ends, axis=0)
    policy.reset()
    for row in observations[:100]:
        (found, status), (wanted, right_status) = compiled.step(row), policy.step(row)
        assert (
            status == right_status
            and (np.abs(found - policy.action_space.flatten(wanted, "")) <= 1e-5 * ranges).all()
        )
    policy.reset()
    command = "cc", *STRICT, *SANITISERS, "pilot.c", "pilot_test.c", "-o", "check", "-lm"
    subprocess.run(command, cwd=folder, check=True)
    subprocess.run([folder / "check"], check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
