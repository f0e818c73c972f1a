"""Starting a run from the features of another."""

from sfdist.agent.saved import read_agent
from sfdist.base.errors import InputError
from sfdist.config.schema import Config
from sfdist.data.transitions import EnvSpec, Weights


def adopt_source(config: Config, env: EnvSpec) -> Weights:
    """The weights of `features.source`. Its kind, size and arguments are put into the config."""
    features, source = config.features, config.features.source
    if source is None:
        return {}
    try:
        spec, snapshot = read_agent(source.expanduser())
    except InputError as error:
        raise InputError(f"features.source: {error}") from None
    if not spec.features.is_learned:
        raise InputError(f"features.source: {source} has given features, so it learned none")
    if difference := env.difference_from(spec.env, rewards_too=False):
        raise InputError(
            f"features.source: {config.env.id} differs from the environment of {source} "
            f"in {difference}"
        )
    asked = {f"network.{key}": value for key, value in config.network}
    asked |= {"features.kind": features.kind} if features.is_learned else {}
    asked |= {"features.dim": features.dim} if features.dim else {}
    for key, value in asked.items():
        section, name = key.split(".")
        if value != (theirs := getattr(getattr(spec, section), name)):
            raise InputError(f"{key}: must be {theirs}, as in features.source, not {value}")
    config.features = features.model_copy(
        update={
            "kind": spec.features.kind,
            "dim": spec.features.dim,
            "kwargs": spec.features.kwargs | features.kwargs,
            "source": source.expanduser().resolve(),
        }
    )
    prefix = "features."
    return {k.removeprefix(prefix): v for k, v in snapshot.weights.items() if k.startswith(prefix)}
