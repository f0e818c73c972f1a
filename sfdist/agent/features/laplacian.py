"""The smoothest functions of the state (Wu et al. 2019, Touati et al. 2023). Needs no reward."""

from torch import Tensor, nn

from sfdist.agent.features.base import FeatureBatch, Features, FeatureSpec
from sfdist.data.tensors import Observations


class LaplacianFeatures(Features):
    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__(spec)
        self.states = nn.Sequential(spec.encoder(), spec.head(spec.dim))

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return self.states(next_obs)

    def loss(self, batch: FeatureBatch) -> Tensor:
        return laplacian_loss(self.states(batch.obs), self.states(batch.next_obs))


def laplacian_loss(f: Tensor, next_f: Tensor) -> Tensor:
    """mean |f(s) - f(s')|^2 + mean_{i != j} (f_i . f_j)^2 - 2 mean_i |f_i|^2

    The last two terms estimate |E f f^T - I|^2 less a constant. They are taken at s', since a
    terminal state is never an s.

    f, next_f: [batch, d]
    """
    products = next_f @ next_f.T
    lengths, pairs = products.diagonal(), max(len(f) * (len(f) - 1), 1)
    overlap = (products.square().sum() - lengths.square().sum()) / pairs
    return (f - next_f).square().sum(-1).mean() + overlap - 2 * lengths.mean()
