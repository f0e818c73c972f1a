"""The features phi that psi accumulates."""

from sfdist.agent.features.base import Features
from sfdist.agent.features.given import GivenFeatures
from sfdist.config.schema import FeaturesConfig
from sfdist.errors import InputError
from sfdist.transitions import EnvSpec


def build_features(spec: EnvSpec, config: FeaturesConfig) -> Features:
    if config.dim not in (None, spec.num_cumulants):
        raise InputError(
            f"features.dim: given features are the environment's {spec.num_cumulants} cumulants, "
            f"so it cannot be {config.dim}"
        )
    return GivenFeatures(spec.num_cumulants)
