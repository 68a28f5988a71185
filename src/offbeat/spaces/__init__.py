"""What observations and actions are, and the transforms between raw and network units."""
