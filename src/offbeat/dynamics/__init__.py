"""The plant model: system identification from logs, and simulation in closed loop."""
