"""Cumulants for MiniGrid, as the presets use them."""

from typing import Any

import gymnasium as gym


def key_and_ball(
    obs: Any, action: int, next_obs: Any, reward: float, info: Any, env: gym.Env[Any, Any]
) -> list[bool]:
    """Whether the agent holds a key, and a ball. In Fetch, picking either up ends the episode."""
    held = env.get_wrapper_attr("carrying")
    return [held is not None and held.type == kind for kind in ("key", "ball")]
