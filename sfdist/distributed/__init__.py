"""The run on a Ray cluster: thin actors around the shared parts, and their driver."""
