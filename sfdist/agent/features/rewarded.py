"""The kinds of features that are learned from scalar rewards."""

import torch
from torch import Tensor, nn

from sfdist.agent.features.base import Features, FeatureSpec, RewardBatch
from sfdist.base.errors import InputError
from sfdist.data.tensors import Observations
from sfdist.losses import reward_loss

_GAMMA = 0.9  # the paper's; every discount above zero makes the same states equivalent


class RewardFeatures(Features):
    """Reward regression (Barreto et al. 2018): phi is whatever makes w . phi the reward."""

    needs_rewards = True
    default_dim = None

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__(spec)
        self.before, self.after = spec.encoder(), spec.encoder()
        self.action = spec.action_encoder()
        self.head = spec.head(spec.dim)
        # A feature that no task weighs then stays exactly zero.
        for parameter in self.head[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return self.head(self.before(obs) + self.action(action) + self.after(next_obs))

    def loss(self, batch: RewardBatch) -> Tensor:
        phi = self(batch.obs, batch.action, batch.next_obs)
        return reward_loss(phi, batch.w, batch.reward, batch.weight)


class SampledModelFeatures(Features):
    """Model Features (Lehnert and Littman 2018) from samples, over many tasks.

    State features f must predict each task's reward, as f(s) R^a task, and their own successor
    features under the uniform policy, as f(s) F^a. What psi sums is phi = f(s) R^a.
    """

    needs_rewards = True
    default_dim = 32
    refitted = ("rewards", "successors")

    def __init__(self, spec: FeatureSpec, successor_weight: float = 0.1) -> None:
        super().__init__(spec)
        self.dim = spec.task_dim
        if spec.is_factored:
            raise InputError(
                "features.kind: model needs a matrix for each action, but there are too many joint "
                "actions to list. Use reward"
            )
        if not (isinstance(successor_weight, int | float) and successor_weight >= 0):
            raise InputError(
                f"features.kwargs: successor_weight must be 0 or more, not {successor_weight}"
            )
        self._successor_weight = successor_weight
        head = spec.head(spec.dim)
        # All states start alike, and part only as far as the loss needs them to.
        nn.init.zeros_(head[-1].get_parameter("weight"))
        nn.init.normal_(head[-1].get_parameter("bias"))
        normalise = nn.RMSNorm(spec.dim, elementwise_affine=False)
        self.states = nn.Sequential(spec.encoder(), head, normalise)
        terms = 1 + 2 * spec.num_actions if spec.is_continuous else spec.num_actions
        self.rewards = nn.Parameter(torch.zeros(terms, spec.dim, spec.task_dim))
        self.successors = nn.Parameter(torch.eye(spec.dim).repeat(terms, 1, 1))
        if spec.is_continuous:
            nn.init.zeros_(self.successors[1:])

    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        return by_action(self.states(obs), self.rewards, action)

    def loss(self, batch: RewardBatch) -> Tensor:
        f = self.states(batch.obs)
        with torch.no_grad():
            next_f = self.states(batch.next_obs) * ~batch.terminated[:, None]
        phi = by_action(f, self.rewards, batch.action)
        rewards = reward_loss(phi, batch.w, batch.reward, batch.weight)
        successors = successor_loss(f, batch.action, next_f, self.successors, batch.weight, _GAMMA)
        return rewards + self._successor_weight * successors


def by_action(f: Tensor, matrices: Tensor, action: Tensor) -> Tensor:
    """f(s) M^a. f: [batch, n], matrices: [terms, n, m] -> [batch, m]

    A discrete action picks its matrix. A continuous one weighs them by 1, its entries and their
    squares less a third, so that the first is the mean under the uniform policy.
    """
    if action.is_floating_point():
        terms = torch.cat([torch.ones_like(action[:, :1]), action, action.square() - 1 / 3], dim=1)
    else:
        terms = action[:, None] == torch.arange(len(matrices), device=action.device)
    return (f @ matrices * terms.T[..., None]).sum(0)


def successor_loss(
    f: Tensor, action: Tensor, next_f: Tensor, successors: Tensor, weight: Tensor, gamma: float
) -> Tensor:
    """mean weight ((1 - gamma) f(s) + gamma f(s') F - f(s) F^a)^2, where F is the mean F^a.

    This is the second term of the paper's loss (13), with F in units of 1 / (1 - gamma). The next
    state's part is held fixed, or random transitions would bias it.

    f, next_f: [batch, n], weight: [batch], successors: [terms, n, n]
    """
    uniform = successors[0] if action.is_floating_point() else successors.mean(0)
    following = (next_f @ uniform).detach()
    error = (1 - gamma) * f + gamma * following - by_action(f, successors, action)
    return (weight * error.square().mean(-1)).mean()
