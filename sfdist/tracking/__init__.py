"""Where a run's metrics go: the console, JSON lines and W&B."""
