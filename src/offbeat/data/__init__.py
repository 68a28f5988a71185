"""Logs as episodes in NumPy: reading, checking and describing them."""
