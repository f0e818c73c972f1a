"""Which method a run uses, and what learns beside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from sfdist.agent.features.reward_free import SphereFeatures
from sfdist.agent.model import Model, ModelSpec, build_model, method_named
from sfdist.base.errors import InputError, SfdistError, user_code_failed
from sfdist.config.schema import Config
from sfdist.data.sampling import Windows
from sfdist.data.transitions import EnvSpec
from sfdist.learning.method import Method, Run
from sfdist.learning.tasks import trained_region, z_tasks
from sfdist.methods.features import Rewarded, RewardFree
from sfdist.methods.refinement import ActorRefinement, Refinement
from sfdist.methods.remembering import Remembering
from sfdist.methods.rnd import rnd_for
from sfdist.methods.support import SupportLearning

_FOR_CONTINUOUS_ACTIONS = {"none": "actor_critic", "uvfa": "uvfa_actor_critic"}


def method_name(config: Config, env: EnvSpec) -> str:
    """As a checkpoint holds it."""
    if config.method.kind != "auto":
        return config.method.kind
    if config.features.has_own_method:
        return config.features.kind
    if not env.is_continuous:
        return "usfa" if config.baseline == "none" else config.baseline
    if config.baseline not in _FOR_CONTINUOUS_ACTIONS:
        raise InputError(
            f"baseline: {config.baseline} maximises over a list of actions, but those of "
            f"{config.env.id} are continuous. Only uvfa applies"
        )
    return _FOR_CONTINUOUS_ACTIONS[config.baseline]


def method_class(name: str) -> type[Method]:
    kind = method_named(name)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"method.kind: {name} must be a subclass of sfdist.Method")
    return kind


def with_region(spec: ModelSpec, config: Config) -> ModelSpec:
    """An older checkpoint lacks it, but it follows from the run's settings."""
    if spec.region:
        return spec
    model = build_model(spec)
    played = method_class(spec.method).played_tasks(config, model)
    drawn, spread = z_tasks(config, model) or played, config.learner.z_spread
    return replace(spec, region=trained_region(played, drawn, spread, spec.features.is_learned))


@contextmanager
def users_method(name: str) -> Iterator[type[Method]]:
    """Its class. What that raises in here is reported as a fault of the user's code."""
    try:
        yield method_class(name)
    except SfdistError:
        raise
    except Exception as error:
        raise user_code_failed(f"method.kind={name}", error) from None


def build_method(model: Model, run: Run) -> Method:
    if model.spec.reward_units:
        return (ActorRefinement if model.spec.env.is_continuous else Refinement)(model, run)
    with users_method(model.spec.method) as kind:
        return kind(model, run)


def build_methods(model: Model, run: Run) -> dict[str, Method]:
    """By their names in a checkpoint, with the run's own last."""
    spec, method, found = model.spec, build_method(model, run), dict[str, Method]()
    if spec.env.is_continuous and not _trains(method, model.actor):
        raise InputError(
            f"method.kind: the actions are continuous, but no step of {spec.method} has "
            "model.actor among its weights"
        )
    if spec.features.is_learned and not method.trains_features:
        if isinstance(model.features.kind, SphereFeatures):
            raise InputError(
                f"features.kind: {spec.features.kind} needs a method that sets "
                "trains_features = True"
            )
        found["features"] = (Rewarded if model.features.has_tasks else RewardFree)(model, run)
    if spec.landmarks:
        found["remembering"] = Remembering(model, run)
    if spec.explore == "rnd":
        found["explorer"] = rnd_for(spec.env)(model, run)
    if spec.support:
        found["support"] = SupportLearning(model, run)
    return found | {"main": method}


def _trains(method: Method, network: Any) -> bool:
    parts = [part for step in method.steps for part in step.weights]
    weights = [w for p in parts for w in (p.parameters() if isinstance(p, nn.Module) else [p])]
    return not set(weights).isdisjoint(network.parameters())


def windows_for(methods: dict[str, Method]) -> Windows:
    """What the methods and the memory need of the replay."""
    main = methods["main"]
    network, rows = main.config.network, main.config.learner.batch_size
    horizons = sorted({each.goal_horizon for each in methods.values() if each.goal_horizon})
    if len(horizons) > 1:
        raise InputError(
            f"method.kind: the method and features.kind share batch.later_obs, but one needs a "
            f"goal_horizon of {horizons[0]} and the other of {horizons[1]}"
        )
    horizon = min(horizons, default=None)
    steps = network.memory_steps or 1
    if network.memory != "gru":
        return Windows(main.window, frames=steps, goal_horizon=horizon)
    count = max(rows // max(2 * steps, main.window), 1)  # so that a batch is whole windows
    return Windows(rows // count, burn_in=steps, goal_horizon=horizon)
