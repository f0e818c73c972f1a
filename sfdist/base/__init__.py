"""What every other layer may use. Nothing here knows of reinforcement learning."""
