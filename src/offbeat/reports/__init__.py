"""Self-contained HTML pages about runs and datasets."""
