"""Transitions on the device, and how batches are drawn from them."""
