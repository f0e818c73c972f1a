"""Observations and transitions: their types, where they come from and the replay."""
