"""Exported files in ONNX Runtime, as a user would run them."""

import numpy as np
import onnxruntime

import offbeat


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
