"""Executors run trials: in processes, under `vmap`, or on a Ray cluster."""
