"""A Gymnasium environment as the wrappers that it is made of."""

from typing import Any

import gymnasium as gym

from sfdist.envs.autoreset import OneCopy

NEUTRAL_WRAPPERS = (
    *(gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker),
    gym.wrappers.RecordEpisodeStatistics,
)


def layers(env: Any) -> list[Any]:
    """Its wrappers from the outermost in, and then the environment itself."""
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        return [env, *layers(env.env)]
    if isinstance(env, OneCopy):
        return [env, *layers(env.vector_env)]
    return [env, *layers(env.envs[0])] if isinstance(env, gym.vector.SyncVectorEnv) else [env]


def time_limits(env: gym.Env[Any, Any]) -> list[int]:
    return [limit for each in layers(env) if (limit := _time_limit(each))]


def _time_limit(layer: Any) -> int | None:
    if isinstance(layer, gym.wrappers.TimeLimit):
        return layer._max_episode_steps
    if isinstance(layer, gym.vector.AsyncVectorEnv):
        return getattr(layer.get_attr("spec")[0], "max_episode_steps", None)
    if isinstance(layer, gym.vector.VectorEnv):  # EnvPool has its own in a `config`
        return getattr(getattr(layer.spec, "config", layer), "max_episode_steps", None)
    return None
