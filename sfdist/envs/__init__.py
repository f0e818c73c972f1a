"""Gymnasium environments as sfdist sees them. Importing this registers the built-in ones."""

import gymnasium as gym

for name, entry_point, time_limit in (
    ("ControlSuite", "control_suite:ControlSuite", 1000),
    ("FourRoomsGrid", "grid:FourRoomsGrid", 60),
    ("LinearQuadratic", "linear_quadratic:LinearQuadratic", 50),
    ("Scavenger", "scavenger:Scavenger", 50),
):
    gym.register(
        f"sfdist/{name}-v0",
        f"sfdist.envs.{entry_point}",
        max_episode_steps=time_limit,
        disable_env_checker=True,  # it objects to vector rewards
    )
