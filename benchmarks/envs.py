"""The environments that only benchmarks use."""

import os
import time
from pathlib import Path

import gymnasium as gym

from benchmarks.exact import orchard


class TrappedOrchard(orchard.Orchard):
    """Hangs when it is reset in the process whose id the file `trap` holds."""

    def __init__(self, trap):
        super().__init__()
        self.trap = Path(trap)

    def reset(self, **arguments):
        if self.trap.exists() and self.trap.read_text() == str(os.getpid()):
            time.sleep(3600)
        return super().reset(**arguments)


gym.register("TrappedOrchard-v0", TrappedOrchard, max_episode_steps=100)
