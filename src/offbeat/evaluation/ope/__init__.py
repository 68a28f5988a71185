"""Judging a policy from logs alone."""
