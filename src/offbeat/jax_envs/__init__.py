"""Simulators that are written in JAX, and so can step inside a compiled program."""
