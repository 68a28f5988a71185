"""Gymnasium environments: making them, and what they say about a task."""
