"""Batch inference: a policy's actions for the rows of a table."""
