"""What both runners share, and the runner for one process."""
