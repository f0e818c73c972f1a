"""Where the episodes of a data set end. docs/data.md gives the rules."""
