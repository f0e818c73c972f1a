"""One module for each command. Each assembles the parts beneath it."""
