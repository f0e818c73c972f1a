"""Checkpoints, and the folders of runs and sweeps."""
