"""The loop around the compiled block, and what it needs before it starts."""
