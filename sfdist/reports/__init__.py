"""Plots, tables and the HTML page, from the folders of runs."""
