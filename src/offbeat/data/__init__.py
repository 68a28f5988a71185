"""Datasets of episodes in NumPy: loading, checking, summarising and saving them."""
