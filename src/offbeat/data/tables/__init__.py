"""Tables as people have them, from their cells to a log of steps."""
