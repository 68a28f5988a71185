"""What an algorithm is, and the one compiled block of updates."""
