"""The settings of a run: their schema, and how files and arguments become them."""
