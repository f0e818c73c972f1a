"""One file for each way to train an agent, all written against `sfdist.Method`."""
