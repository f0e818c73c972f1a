"""Which episodes test an agent, and the scores made from them."""
