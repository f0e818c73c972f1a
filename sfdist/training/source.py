"""A run that starts from the features of another."""

from sfdist.agent.model import ModelSpec
from sfdist.agent.saved import Snapshot, read_agent
from sfdist.base.errors import InputError
from sfdist.base.paths import Location
from sfdist.config.changes import changed
from sfdist.config.schema import Config, FeaturesConfig
from sfdist.data.transitions import EnvSpec, Weights

_SHARED = "encoder", "encoder_kwargs", "hidden"  # phi is built from these


def features_of(config: Config) -> FeaturesConfig:
    """As far as their kind goes, those that the run will have."""
    features = config.features
    return (
        features
        if features.is_learned or not features.source
        else _read(features.source)[0].features
    )


def _read(source: Location) -> tuple[ModelSpec, Snapshot]:
    try:
        return read_agent(source.expanduser())
    except InputError as error:
        raise InputError(f"features.source: {error}") from None


def adopt_source(config: Config, env: EnvSpec) -> tuple[Config, EnvSpec, Weights]:
    """The config with the kind, size, arguments and layers of `features.source`.

    Beside it are the environment as that run encodes it, and its weights of phi.
    """
    features, source = config.features, config.features.source
    if source is None:
        return config, env, {}
    spec, snapshot = _read(source)
    if not spec.features.is_learned:
        raise InputError(f"features.source: {source} has given features, so it learned none")
    if difference := env.difference_from(spec.env, rewards_too=False):
        raise InputError(
            f"features.source: {config.env.id} differs from the environment of {source} "
            f"in {difference}"
        )
    if not config.is_given("network.hidden"):
        config = changed(config, {"network.hidden": spec.network.hidden})
    asked = {f"network.{key}": getattr(config.network, key) for key in _SHARED}
    asked |= {"features.kind": features.kind} if features.is_learned else {}
    asked |= {"features.dim": features.dim} if features.dim else {}
    for key, value in asked.items():
        section, name = key.split(".")
        if value != (theirs := getattr(getattr(spec, section), name)):
            raise InputError(f"{key}: must be {theirs}, as in features.source, not {value}")
    adopted = {
        "features.kind": spec.features.kind,
        "features.dim": spec.features.dim,
        "features.kwargs": spec.features.kwargs | features.kwargs,
        "features.source": source.expanduser().resolve(),
    }
    prefix = "features."
    own = {k.removeprefix(prefix): v for k, v in snapshot.weights.items() if k.startswith(prefix)}
    return changed(config, adopted), env.encoded_as(spec.env), own
