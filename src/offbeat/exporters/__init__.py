"""A policy at work outside Python: as ONNX, or applied to a table."""
