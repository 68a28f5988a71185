"""Other libraries' configs and checkpoints."""
