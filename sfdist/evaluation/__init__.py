"""Which episodes test an agent, and the figures made from them."""
