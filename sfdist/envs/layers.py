"""A Gymnasium environment as the wrappers that it is made of."""

from typing import Any

import gymnasium as gym

NEUTRAL_WRAPPERS = (
    *(gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker),
    gym.wrappers.RecordEpisodeStatistics,
)


def layers(env: gym.Env[Any, Any]) -> list[Any]:
    """Its wrappers from the outermost in, and then the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def time_limits(env: gym.Env[Any, Any]) -> list[int]:
    limits = (each for each in layers(env) if isinstance(each, gym.wrappers.TimeLimit))
    return [limit._max_episode_steps for limit in limits]
