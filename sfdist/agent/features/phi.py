"""phi as the agent uses it: the cumulants, or any kind of learned features at a steady scale."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist.agent.features.base import Features, FeatureSpec
from sfdist.base import plugins
from sfdist.base.errors import InputError, SfdistError, user_code_failed
from sfdist.config.schema import FeaturesConfig, NetworkConfig
from sfdist.data.batch import Batch
from sfdist.data.transitions import EnvSpec

_FLOOR = 1e-6  # of the mean eigenvalue; weaker directions are not blown up
_BUILT_IN = {
    "reward": "sfdist.agent.features.rewarded:RewardFeatures",
    "model": "sfdist.agent.features.rewarded:SampledModelFeatures",
    "laplacian": "sfdist.agent.features.reward_free:LaplacianFeatures",
    "hilp": "sfdist.agent.features.reward_free:HilpFeatures",
    "random": "sfdist.agent.features.reward_free:RandomFeatures",
    "fb": "sfdist.agent.features.reward_free:SphereFeatures",
    "td_jepa": "sfdist.agent.features.reward_free:SphereFeatures",
}


class GivenPhi(nn.Module):
    """phi is the cumulants, so `w` is the task."""

    has_tasks = True

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, batch: Batch) -> Tensor:
        return batch.cumulants

    def directions(self, tasks: Tensor) -> Tensor:
        return tasks


class LearnedPhi(nn.Module):
    """With rewards, phi is in their units. Without, it is whitened."""

    unit: Tensor  # a typical reward; the kind's own output is about one for it
    whitening: Tensor
    moment: Tensor

    def __init__(self, kind: Features, name: str, task_dim: int) -> None:
        super().__init__()
        self.kind, self.name, self.dim = kind, name, kind.dim
        self.has_tasks = kind.needs_rewards
        if self.has_tasks:
            self.task_map = nn.Parameter(torch.eye(task_dim, self.dim))
            self.register_buffer("unit", torch.ones(()))
        else:
            self.register_buffer("whitening", torch.eye(self.dim))
            # E x x^T before the whitening
            self.register_buffer("moment", torch.eye(self.dim, dtype=torch.float64))

    def forward(self, batch: Batch) -> Tensor:
        raw = self.raw(batch)
        return raw * self.unit if self.has_tasks else raw @ self.whitening

    def raw(self, batch: Batch) -> Tensor:
        try:
            phi = self.kind(batch.obs, batch.action, batch.next_obs)
        except SfdistError:
            raise
        except Exception as error:
            raise user_code_failed(f"features.kind={self.name}", error) from None
        if not isinstance(phi, Tensor) or phi.shape != (len(batch.action), self.dim):
            raise InputError(f"features.kind: {self.name} must return a tensor [batch, {self.dim}]")
        return phi

    def directions(self, tasks: Tensor) -> Tensor:
        """The unit `w` of each task. Without rewards, tasks are drawn in phi's own space."""
        return functional.normalize(tasks @ self.task_map, dim=-1) if self.has_tasks else tasks

    def inverse_moment(self) -> Tensor:
        """Of phi. It takes one step's phi to the least-squares `w` of a reward for that step."""
        whitening = self.whitening.double()
        return inverse_power(whitening @ self.moment @ whitening, 1, floor=1e-3)

    def observe(self, phi: Tensor, share: float) -> None:
        """These rows make up that share of the second moment."""
        whitened, undoing = phi.double(), self.whitening.double().inverse()
        moment = undoing @ (whitened.T @ whitened / len(phi)) @ undoing
        self.moment.lerp_(moment, min(share, 1))

    def whiten(self) -> None:
        """The symmetric root turns the features least, so psi has the least to relearn."""
        self.whitening.copy_(inverse_power(self.moment, 0.5, _FLOOR))

    def is_refitted(self, name: str) -> bool:
        """Whether this entry of the state belongs to one MDP, so is not frozen or transferred."""
        if name == "unit":
            return bool(self.kind.refitted)
        return name == "task_map" or name.removeprefix("kind.") in self.kind.refitted


def inverse_power(moment: Tensor, power: float, floor: float) -> Tensor:
    values, vectors = torch.linalg.eigh(moment.double())
    values = values.clamp(min=0) + floor * values.mean() + 1e-30
    return (vectors * values.pow(-power) @ vectors.T).float()


def learned_kind(config: FeaturesConfig) -> type[Features]:
    kind = plugins.resolve(_BUILT_IN.get(config.kind, config.kind), "features.kind")
    if not (isinstance(kind, type) and issubclass(kind, Features)):
        raise InputError(f"features.kind: {config.kind} must be a subclass of sfdist.Features")
    if kind.needs_rewards and kind.needs_goals:
        raise InputError(f"features.kind: {config.kind} may need rewards or goals, but not both")
    return kind


def is_reward_free(config: FeaturesConfig) -> bool:
    return config.is_learned and not learned_kind(config).needs_rewards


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
