"""From the keys that were given to all that a run uses.

A key's value comes from the last of these that has one: the schema, the kind of environment, the
method, a preset or file, and the command line. A run that goes on keeps its own for any key that is
not given, which `inputs.match_earlier_run` has seen to. The result is frozen.
"""

from dataclasses import dataclass
from typing import Any, Self

from sfdist.agent.features.phi import is_reward_free, learned_kind
from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError
from sfdist.base.watchdog import watchdog
from sfdist.config.changes import changed, given_keys, kept_values
from sfdist.config.schema import Config, RunConfig
from sfdist.data.transitions import EnvSpec, Weights
from sfdist.learning.settings import all_settings
from sfdist.methods.choice import method_class, method_name, users_method
from sfdist.storage import checkpoint
from sfdist.training.origin import Origin
from sfdist.training.probe import Probe
from sfdist.training.saved_run import SavedRun
from sfdist.training.source import adopt_source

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
_FOR_CONTINUOUS_DATA = {"data.support": 0.18}  # any higher would cut the ends off uniform actions
# The sphere is then 1 and -1, so half of the run would seek the worst return.
_FOR_A_SCALAR_REWARD = {"tasks.kind": "simplex"}
_STACKED, _UNROLLED = 4, 32  # steps of memory
_SETTING = "method.kwargs."


@dataclass(frozen=True)
class Resolved:
    config: Config
    env: EnvSpec  # as the agent encodes it
    method: str
    settings: dict[str, Any]  # all of that method's
    source: Weights  # the features of `features.source`

    @classmethod
    def of(
        cls, config: Config, probe: Probe, saved: SavedRun | None, origin: Origin | None
    ) -> Self:
        source: Weights = {}
        if saved:
            if difference := probe.env.difference_from(saved.spec.env, rewards_too=True):
                raise InputError(
                    f"env.id: {config.env.id} has changed since the run, in {difference}"
                )
            env, method = probe.env.encoded_as(saved.spec.env), saved.spec.method
        elif origin:
            has_tasks = not is_reward_free(origin.spec.features)
            if difference := probe.env.difference_from(origin.spec.env, rewards_too=has_tasks):
                raise InputError(
                    f"start_from: the spaces must be those of {origin.folder}, but differ in "
                    f"{difference}"
                )
            env, method = probe.env.encoded_as(origin.spec.env), origin.spec.method
        else:
            config, env, source = adopt_source(config, probe.env)
            method = method_name(config, env)
        config, settings = _with_defaults(config, env, method)
        settings |= origin.spec.settings if origin else {}
        settings |= saved.spec.settings if saved else config.method.kwargs
        config = changed(config, probe.found)
        config.freeze()
        return cls(
            config, env, method, all_settings(method_class(method).Settings, settings), source
        )


def kept_settings(config: RunConfig, resumed: RunConfig) -> list[str]:
    """As `key=value`, what a resumed run keeps that a new run of this config would not have."""
    if isinstance(config, Config) and isinstance(resumed, Config) and kept_values(config, resumed):
        env = _env_of(resumed)
        config = _with_defaults(config, env, method_name(resumed, env))[0]
    return kept_values(config, resumed)


def _env_of(run: Config) -> EnvSpec:
    if run.run_dir and checkpoint.newest_folder(run.run_dir):
        return read_agent(run.run_dir)[0].env
    with watchdog(run.timeout_s):
        return Probe.of(run).env


def _with_defaults(config: Config, env: EnvSpec, method: str) -> tuple[Config, dict[str, Any]]:
    """Also gives the method's defaults for its own settings."""
    features, found = config.features, dict[str, Any]()
    if env.is_continuous:
        found |= _FOR_CONTINUOUS_ACTIONS | (_FOR_CONTINUOUS_DATA if config.data.path else {})
    if env.num_cumulants == 1 and features.is_learned and learned_kind(features).needs_rewards:
        found |= _FOR_A_SCALAR_REWARD
    if env.is_continuous and is_reward_free(features):  # `trusted` would be the same
        found["gpi.candidates"] = "task"
    with users_method(method) as kind:
        found |= kind.defaults(config, env)
    settings = {k.removeprefix(_SETTING): found.pop(k) for k in [*found] if k.startswith(_SETTING)}
    given = given_keys(config)
    config = changed(config, {key: value for key, value in found.items() if key not in given})
    if config.network.memory != "none" and config.network.memory_steps is None:
        unrolled = max(min(_UNROLLED, config.learner.batch_size // 2), 2)
        steps = _STACKED if config.network.memory == "stack" else unrolled
        config = changed(config, {"network.memory_steps": steps})
    return config, settings
