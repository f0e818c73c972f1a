"""Stored episodes: a reader for each format, and the data set that a run learns from."""
