"""The GPI policy as an RLlib module, and its evaluation by an EnvRunner."""
