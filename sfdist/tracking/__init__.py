"""Where a run's figures go: the console, JSON lines and W&B."""
