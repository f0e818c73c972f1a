"""The actions that a data set supports, beyond which psi would only be guessing.

As in discrete BCQ (Fujimoto et al. 2019), an action is supported if a model of the data's policy
finds it at least `threshold` times as likely as its likeliest. So is any action that the data has
tried often, however much likelier another was. On broad data that is every action.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist.data.actions import Actions, BoxActions, FactoredActions
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations
from sfdist.nets.actor_critic import Perceptron
from sfdist.nets.psi import ScaledPsi

_LEAST_STD = 0.01
_JOINED_STDS = 2  # Gaussians that lie no farther apart have no gap between them
_SAME_ACTION = 0.1  # as a std; tries within about this of an action count as tries of it


class SupportRule(NamedTuple):
    threshold: float
    least_chance: float  # with which an action has been tried often
    modes: int  # of continuous actions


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

    def __init__(self, actions: Actions, width: int, hidden: list[int], rule: SupportRule) -> None:
        super().__init__()
        self._sizes = actions.sizes if isinstance(actions, FactoredActions) else [actions.size]
        self._rule, self.logits = rule, Perceptron(width, hidden, actions.size)

    def mask(self, psi: ScaledPsi, obs: Observations, legal: Tensor | None) -> Tensor:
        return self.narrow(psi.encode(obs), legal)

    def narrow(self, state: Tensor, legal: Tensor | None) -> Tensor:
        """Beside the likeliest of the legal actions, so that one is always left."""
        logits = self.logits(state)
        parts = (logits if legal is None else logits.where(legal, -math.inf)).split(self._sizes, 1)
        below_best = torch.cat([part - part.amax(1, keepdim=True) for part in parts], dim=1)
        is_tried = self._log_chances(logits) > math.log(self._rule.least_chance)
        is_tried = is_tried if legal is None else is_tried & legal
        return is_tried | (below_best >= math.log(self._rule.threshold))

    def allows(self, state: Tensor, action: Tensor) -> Tensor:
        return self.narrow(state, None).gather(1, action.view(len(action), -1)).all(1)

    def loss(self, state: Tensor, batch: Batch) -> Tensor:
        logs = self._log_chances(self.logits(state))
        return -logs.gather(1, batch.action.reshape(len(batch), -1)).mean()

    def _log_chances(self, logits: Tensor) -> Tensor:
        return torch.cat([part.log_softmax(1) for part in logits.split(self._sizes, 1)], dim=1)


class BoxSupport(LearnedSupport):
    """A mixture of Gaussians, so the supported actions are a box around each of their means.

    Gaussians that overlap are one mode, whose box is that of their joint mean and spread.
    """

    offsets: Tensor  # of the means, so that they begin apart

    def __init__(self, actions: Actions, width: int, hidden: list[int], rule: SupportRule) -> None:
        super().__init__()
        self._rule, self._reach = rule, math.sqrt(-2 * math.log(rule.threshold))  # in stds
        self._sizes = [rule.modes * actions.size] * 2 + [rule.modes - 1]
        self.gaussian = Perceptron(width, hidden, sum(self._sizes))
        offsets = torch.linspace(-1, 1, rule.modes + 2)[1:-1, None]
        self.register_buffer("offsets", offsets, persistent=False)

    def confine(self, state: Tensor, action: Tensor) -> Tensor:
        """From a gap it moves to the nearest box, and the gradient passes straight through."""
        low, high = self._boxes(state)
        action = low.amin(-2) + (high.amax(-2) - low.amin(-2)) * (action + 1) / 2
        moves = (action[..., None, :].maximum(low).minimum(high) - action[..., None, :]).detach()
        nearest = moves.square().sum(-1, keepdim=True).argmin(-2, keepdim=True)
        return action + moves.gather(-2, nearest.expand_as(moves[..., :1, :]))[..., 0, :]

    def allows(self, state: Tensor, action: Tensor) -> Tensor:
        low, high = self._boxes(state)
        return ((low <= action[:, None]) & (action[:, None] <= high)).all(2).any(1)

    def loss(self, state: Tensor, batch: Batch) -> Tensor:
        """Weighted by the std (Seitzer et al. 2022), or it would explain away what is hard."""
        mean, std, log_share = self._moments(state)
        surprise = ((batch.action[:, None] - mean) / std).square() / 2 + std.log()
        blame = (log_share - surprise.sum(2)).softmax(1).detach()
        typical = batch.pooled((blame[..., None] * std).sum(1)).mean()
        weighted = (surprise * (std / typical).detach()).mean(2)
        return (blame * (weighted - log_share / std.shape[2])).sum(1).mean()

    @torch.no_grad()
    def _boxes(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """As [..., modes, entries]. A mode that is too rare repeats the likeliest's box."""
        mean, std, share = self._modes(*self._moments(state))
        best, likeliest = share.max(-1, keepdim=True)
        tried = share * (_SAME_ACTION / std).clamp(max=1).log().sum(-1).exp()
        is_kept = (share >= self._rule.threshold * best) | (tried > self._rule.least_chance)
        own = torch.arange(self._rule.modes, device=state.device).where(is_kept, likeliest)
        mean, std = (each.gather(-2, own[..., None].expand_as(each)) for each in (mean, std))
        return (mean - self._reach * std).clamp(-1, 1), (mean + self._reach * std).clamp(-1, 1)

    def _modes(self, mean: Tensor, std: Tensor, log_share: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each Gaussian, the mean, the std and the share of the mode that it is a part of."""
        apart = (mean[..., None, :] - mean[..., None, :, :]).abs()
        reach = _JOINED_STDS * (std[..., None, :] + std[..., None, :, :])
        meets = (apart <= reach).all(-1).float()  # [..., modes, modes]
        is_joined = (meets[..., None] * meets[..., None, :, :]).sum(-2) > 0  # through a third
        shares = is_joined * log_share.exp()[..., None, :].clamp(min=1e-30)
        weights = (shares / shares.sum(-1, keepdim=True))[..., None]
        centre = (weights * mean[..., None, :, :]).sum(-2)
        squares = (
            std[..., None, :, :].square() + (mean[..., None, :, :] - centre[..., None, :]).square()
        )
        return centre, (weights * squares).sum(-2).sqrt(), shares.sum(-1)

    def _moments(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Two of [..., modes, entries], and the logs of the modes' shares."""
        mean, spread, logits = self.gaussian(state).split(self._sizes, dim=-1)
        mean, spread = (each.unflatten(-1, (self._rule.modes, -1)) for each in (mean, spread))
        log_share = torch.cat([torch.zeros_like(mean[..., :1, 0]), logits], -1).log_softmax(-1)
        return mean + self.offsets, functional.softplus(spread) + _LEAST_STD, log_share


def build_support(actions: Actions, width: int, hidden: list[int], rule: SupportRule) -> Support:
    if not rule.threshold:
        return Support()
    kind = BoxSupport if isinstance(actions, BoxActions) else DiscreteSupport
    return kind(actions, width, hidden, rule)
