"""The GPI policy as an RLlib module, and its evaluation by an EnvRunner."""

import warnings

# RLlib imports dm_control wherever it is installed, and that looks for a screen.
warnings.filterwarnings("ignore", ".*X11: The DISPLAY", module="glfw")
