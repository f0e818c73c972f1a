"""The features phi that psi accumulates."""

from sfdist.agent.features.base import Features, FeatureSpec
from sfdist.agent.features.hilp import HilpFeatures
from sfdist.agent.features.laplacian import LaplacianFeatures
from sfdist.agent.features.model import SampledModelFeatures
from sfdist.agent.features.phi import GivenPhi, LearnedPhi
from sfdist.agent.features.reward import RewardFeatures
from sfdist.base import plugins
from sfdist.base.errors import InputError
from sfdist.config.schema import FeaturesConfig, NetworkConfig
from sfdist.data.transitions import EnvSpec

_BUILT_IN: dict[str, type[Features]] = {
    "reward": RewardFeatures,
    "model": SampledModelFeatures,
    "laplacian": LaplacianFeatures,
    "hilp": HilpFeatures,
}


def learned_kind(config: FeaturesConfig) -> type[Features]:
    kind = _BUILT_IN.get(config.kind) or plugins.resolve(config.kind, "features.kind")
    if not (isinstance(kind, type) and issubclass(kind, Features)):
        raise InputError(f"features.kind: {config.kind} must be a subclass of sfdist.Features")
    if kind.needs_rewards and kind.needs_goals:
        raise InputError(f"features.kind: {config.kind} may need rewards or goals, but not both")
    return kind


def build_features(
    env: EnvSpec, config: FeaturesConfig, network: NetworkConfig, gamma: float
) -> GivenPhi | LearnedPhi:
    if not config.is_learned:
        if config.dim not in (None, env.num_cumulants):
            raise InputError(
                f"features.dim: given features are the environment's {env.num_cumulants} "
                f"cumulants, so it cannot be {config.dim}"
            )
        return GivenPhi(env.num_cumulants)
    kind = learned_kind(config)
    spec = FeatureSpec(env, network, config.dim or kind.default_dim or env.num_cumulants, gamma)
    built = plugins.call(kind, config.kind, "features.kind", spec, config.kwargs)
    return LearnedPhi(built, config.kind, env.num_cumulants)
