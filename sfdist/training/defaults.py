"""The defaults that follow from the environment, which a config alone cannot know."""

import math
from collections.abc import Mapping
from typing import Any

from sfdist.agent.features.phi import learned_kind
from sfdist.base.watchdog import watchdog
from sfdist.config.changes import kept_values
from sfdist.config.schema import Config, RunConfig
from sfdist.data.transitions import EnvSpec
from sfdist.training.probe import Probe

_FOR_CONTINUOUS_ACTIONS = {
    "network.hidden": [128, 128],
    "collectors.envs": 16,
    "collectors.epsilon": 0.3,
    "collectors.redraw": 0.0,
    "replay.samples_per_insert": 32.0,
    "learner.optimiser": "soap",
    "learner.batch_size": 256,
    "learner.learning_rate": 3e-3,
    "learner.target_rate": 0.1,
    "learner.value_loss_weight": 1.0,
    "evaluation.goal_tolerance": 0.05,
}
_FOR_CONTINUOUS_DATA = {"data.support": 0.1}  # any higher would cut the ends off uniform actions
_FOR_GOALS = {
    "network.hidden": [128, 128, 128],
    "learner.optimiser": "soap",
    "learner.learning_rate": 3e-3,
    "learner.target_rate": 0.1,
    "learner.z_spread": 0.0,
}
_FOR_CONTINUOUS_GOALS = {"learner.value_loss_weight": 20.0}
_FOR_CONTINUOUS_FB = {"features.dim": 50}  # with more, a goal is too sharp to be found
_FOR_ROUTES = {"learner.psi_gamma": 0.85}  # a step then changes a value by far more than psi errs
_SHARE_BEFORE_FREEZING = 0.2  # psi is only as exact as phi is still
# The sphere is then 1 and -1, so half of the run would seek the worst return.
_FOR_A_SCALAR_REWARD = {"tasks.kind": "simplex"}
_STACKED, _UNROLLED = 4, 32  # steps of memory


def is_reward_free(config: Config) -> bool:
    return config.features.is_learned and not learned_kind(config.features).needs_rewards


def trains_for_goals(config: Config) -> bool:
    return is_reward_free(config) and (bool(config.data.path) or config.learner.psi_gamma < 1)


def fill_in_defaults(config: Config, env: EnvSpec) -> None:
    """Sets them where the user has not."""
    features, defaults = config.features, dict[str, Any]()
    if is_reward_free(config) and not env.is_continuous and config.gpi.candidates == "trusted":
        # Features that are learned from distances make a goal's reward broad, and its gaps small.
        is_routed = config.data.path or learned_kind(features).needs_goals
        _fill_in(config, _FOR_ROUTES if is_routed else {})
    if env.is_continuous:
        defaults |= _FOR_CONTINUOUS_ACTIONS
        defaults |= _FOR_CONTINUOUS_DATA if config.data.path else {}
    if trains_for_goals(config):
        freeze = math.ceil(_SHARE_BEFORE_FREEZING * config.length)
        defaults |= _FOR_GOALS | {"features.freeze_after_steps": freeze}
        if env.is_continuous:
            defaults |= _FOR_CONTINUOUS_GOALS
            defaults |= _FOR_CONTINUOUS_FB if features.kind in ("fb", "random") else {}
    if env.num_cumulants == 1 and features.is_learned and learned_kind(features).needs_rewards:
        defaults |= _FOR_A_SCALAR_REWARD
    if config.network.memory != "none":
        batch_size = config.learner.batch_size
        steps = _STACKED if config.network.memory == "stack" else min(_UNROLLED, batch_size // 2)
        defaults["network.memory_steps"] = max(steps, 2)
    _fill_in(config, defaults)


def _fill_in(config: Config, defaults: Mapping[str, Any]) -> None:
    for key in [key for key in defaults if not config.is_given(key)]:
        section, name = key.split(".")
        setattr(config, section, getattr(config, section).model_copy(update={name: defaults[key]}))


def kept_settings(config: RunConfig, resumed: RunConfig) -> list[str]:
    """As `kept_values`, less those that the environment would fill in again."""
    kept = kept_values(config, resumed)
    keys = (
        *_FOR_CONTINUOUS_ACTIONS,
        *_FOR_CONTINUOUS_FB,
        *_FOR_GOALS,
        *_FOR_A_SCALAR_REWARD,
        *_FOR_CONTINUOUS_DATA,
        *_FOR_ROUTES,
        "network.memory_steps",
    )
    if (
        isinstance(config, Config)
        and isinstance(resumed, Config)
        and any(each.startswith(keys) for each in kept)
    ):
        with watchdog(config.timeout_s):
            env = Probe.of(resumed.model_copy(deep=True)).env
        fill_in_defaults(alone := config.model_copy(), env)
        return kept_values(alone, resumed)
    return kept
