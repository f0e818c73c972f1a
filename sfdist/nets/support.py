"""The actions that a data set supports, beyond which psi would only be guessing.

As in discrete BCQ (Fujimoto et al. 2019), an action is supported if a model of the data's policy
finds it at least `threshold` times as likely as its likeliest. On broad data that is every action.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist.data.actions import Actions, BoxActions, FactoredActions
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations
from sfdist.nets.actor_critic import Perceptron
from sfdist.nets.psi import ScaledPsi

_LEAST_STD = 0.01


class Support(nn.Module):
    """Every action, for an agent that can try them. A state is psi's encoded observation."""

    def mask(self, psi: ScaledPsi, obs: Observations, legal: Tensor | None) -> Tensor | None:
        """Narrows discrete actions [batch, choices] to what is supported."""
        return legal

    def narrow(self, state: Tensor, legal: Tensor | None) -> Tensor | None:
        """As `mask`, for what is already encoded."""
        return legal

    def confine(self, state: Tensor, action: Tensor) -> Tensor:
        """Stretches continuous actions from [-1, 1] to what is supported."""
        return action

    def allows(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.ones(len(action), dtype=torch.bool)


class LearnedSupport(Support, ABC):
    @abstractmethod
    def loss(self, state: Tensor, batch: Batch) -> Tensor:
        """The mean negative log-likelihood of the data's actions."""


class DiscreteSupport(LearnedSupport):
    """A factored action's dimensions are modelled apart."""

    def __init__(self, actions: Actions, width: int, hidden: list[int], threshold: float) -> None:
        super().__init__()
        self._sizes = actions.sizes if isinstance(actions, FactoredActions) else [actions.size]
        self._threshold, self.logits = threshold, Perceptron(width, hidden, actions.size)

    def mask(self, psi: ScaledPsi, obs: Observations, legal: Tensor | None) -> Tensor:
        return self.narrow(psi.encode(obs), legal)

    def narrow(self, state: Tensor, legal: Tensor | None) -> Tensor:
        """Beside the likeliest of the legal actions, so that one is always left."""
        logits = self.logits(state)
        parts = (logits if legal is None else logits.where(legal, -math.inf)).split(self._sizes, 1)
        below_best = torch.cat([part - part.amax(1, keepdim=True) for part in parts], dim=1)
        return below_best >= math.log(self._threshold)

    def allows(self, state: Tensor, action: Tensor) -> Tensor:
        return self.narrow(state, None).gather(1, action.view(len(action), -1)).all(1)

    def loss(self, state: Tensor, batch: Batch) -> Tensor:
        parts = self.logits(state).split(self._sizes, dim=1)
        logs = torch.cat([part.log_softmax(1) for part in parts], dim=1)
        return -logs.gather(1, batch.action.reshape(len(batch), -1)).mean()


class BoxSupport(LearnedSupport):
    """A Gaussian for each entry, so the supported actions are a box around its mean."""

    def __init__(self, actions: Actions, width: int, hidden: list[int], threshold: float) -> None:
        super().__init__()
        self._reach = math.sqrt(-2 * math.log(threshold))  # in standard deviations
        self.gaussian = Perceptron(width, hidden, 2 * actions.size)

    def confine(self, state: Tensor, action: Tensor) -> Tensor:
        low, high = self._box(state)
        return low + (high - low) * (action + 1) / 2

    def allows(self, state: Tensor, action: Tensor) -> Tensor:
        low, high = self._box(state)
        return ((low <= action) & (action <= high)).all(1)

    def loss(self, state: Tensor, batch: Batch) -> Tensor:
        """Weighted by the std (Seitzer et al. 2022), or it would explain away what is hard."""
        mean, std = self._moments(state)
        surprise = ((batch.action - mean) / std).square() / 2 + std.log()
        return (surprise * (std / batch.pooled(std).mean()).detach()).mean()

    @torch.no_grad()
    def _box(self, state: Tensor) -> tuple[Tensor, Tensor]:
        mean, std = self._moments(state)
        return (mean - self._reach * std).clamp(-1, 1), (mean + self._reach * std).clamp(-1, 1)

    def _moments(self, state: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.gaussian(state).chunk(2, dim=-1)
        return mean, functional.softplus(spread) + _LEAST_STD


def build_support(actions: Actions, width: int, hidden: list[int], threshold: float) -> Support:
    if not threshold:
        return Support()
    kind = BoxSupport if isinstance(actions, BoxActions) else DiscreteSupport
    return kind(actions, width, hidden, threshold)
