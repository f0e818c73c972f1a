"""Reward regression (Barreto et al. 2018): phi is whatever makes w . phi the reward."""

from torch import Tensor, nn

from sfdist.agent.features.base import Features, FeatureSpec, RewardBatch
from sfdist.data.tensors import Observations


class RewardFeatures(Features):
    needs_rewards = True
    default_dim = None

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__(spec)
        self.before, self.after = spec.encoder(), spec.encoder()
        self.action = nn.Embedding(spec.num_actions, spec.width)
        self.head = spec.head(spec.dim)
        # A feature that no task weighs then stays exactly zero.
        for parameter in self.head[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return self.head(self.before(obs) + self.action(action) + self.after(next_obs))

    def loss(self, batch: RewardBatch) -> Tensor:
        phi = self(batch.obs, batch.action, batch.next_obs)
        return reward_loss(phi, batch.w, batch.reward, batch.weight)


def reward_loss(phi: Tensor, w: Tensor, reward: Tensor, weight: Tensor) -> Tensor:
    """mean weight (w . phi - reward)^2

    phi, w: [batch, d], reward, weight: [batch]
    """
    return (weight * ((phi * w).sum(-1) - reward).square()).mean()
