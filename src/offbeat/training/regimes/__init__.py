"""Regimes: the ways to train. Each owns its checks, data, schedule, collecting and policy."""
