"""The public calls that both compute a result and write its page."""
