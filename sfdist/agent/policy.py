"""From psi to an action. Collectors, RLlib, a loaded agent and the TD target all choose here."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.data.actions import Actions, FactoredActions
from sfdist.nets.psi import of_action

_MOST_OF_RANGE = 0.15  # a temperature's limit, as a share of the range of the actions' values


class Choice(NamedTuple):
    action: Tensor  # [batch] or [batch, entries], as `Actions` holds them
    candidate: Tensor  # [batch], the index of the z that promises most
    psi: Tensor  # [batch, d], of that action and candidate
    value: Tensor  # [batch], w . psi

    def where(self, rows: Tensor, otherwise: "Choice") -> "Choice":
        pairs = zip(self, otherwise, strict=True)
        return Choice(*(a.where(rows.view(-1, *[1] * (a.ndim - 1)), b) for a, b in pairs))


class Policy(nn.Module, ABC):
    """Chooses among listed actions: all of a discrete space, or those that an actor proposes.

    A mask is [batch, actions], and true where an action is legal.
    """

    @abstractmethod
    def greedy(self, psi: Tensor, w: Tensor, mask: Tensor | None = None) -> Choice:
        """Generalised policy improvement (Barreto et al. 2017): argmax_a max_z w . psi(s, a, z).

        With w as the one candidate, this is the policy that psi(., ., w) describes.

        psi: [batch, candidates, actions, d], w: [batch, d]
        """

    @abstractmethod
    def softened(
        self, psi: Tensor, w: Tensor, softness: float, mask: Tensor | None = None
    ) -> Tensor:
        """The mean psi [batch, d] of the actions within about this share of the best value.

        psi: [batch, actions, d], w: [batch, d]
        """

    @abstractmethod
    def bounded(self, psi: Tensor, bounds: Tensor) -> Tensor:
        """Within [2, d]. A maximum seeks out errors, such as more treasure than there is."""


class EnumeratedPolicy(Policy):
    """Each row of psi is a whole action's. Of equal actions it takes the first."""

    def __init__(self, num_actions: int) -> None:
        super().__init__()
        self._num_actions = num_actions

    def greedy(self, psi: Tensor, w: Tensor, mask: Tensor | None = None) -> Choice:
        action_values, candidates = (psi * w[:, None, None]).sum(-1).max(1)
        value, action = _legal(action_values, mask).max(1)
        candidate = candidates.gather(1, action[:, None])[:, 0]
        rows = torch.arange(psi.shape[0], device=psi.device)
        return Choice(action, candidate, psi[rows, candidate, action], value)

    def softened(
        self, psi: Tensor, w: Tensor, softness: float, mask: Tensor | None = None
    ) -> Tensor:
        values = (psi * w[:, None]).sum(-1)
        worst = _legal(values, mask, math.inf).amin(1, keepdim=True)
        best = (values := _legal(values, mask)).amax(1, keepdim=True)
        # Neither a constant in every reward nor a crowd of poor actions may blur the choice.
        temperature = (softness * best.abs()).minimum(_MOST_OF_RANGE * (best - worst))
        temperature /= max(math.log(self._num_actions, 4), 1)
        chances = ((values - best) / temperature.clamp(min=1e-30)).softmax(1)
        return (chances[..., None] * psi).sum(1)

    def bounded(self, psi: Tensor, bounds: Tensor) -> Tensor:
        return psi.clamp(bounds[0], bounds[1])


class FactoredPolicy(Policy):
    """An action's psi is the mean of a row for each dimension, as in Sunehag et al. (2018).

    Each dimension can then be maximised apart.
    """

    _choices: Tensor
    _is_value: Tensor

    def __init__(self, actions: FactoredActions) -> None:
        super().__init__()
        self.register_buffer("_choices", torch.tensor(actions.choices), persistent=False)
        self.register_buffer("_is_value", torch.tensor(actions.is_value), persistent=False)
        self._one_dimension = EnumeratedPolicy(max(actions.sizes))

    def greedy(self, psi: Tensor, w: Tensor, mask: Tensor | None = None) -> Choice:
        values = _legal((psi * w[:, None, None]).sum(-1), None if mask is None else mask[:, None])
        choices, rows = self._choices, torch.arange(len(w), device=w.device)
        best, picked = values[..., choices].max(-1)  # [batch, candidates, dimensions]
        value, candidate = best.mean(-1).max(1)
        action = picked[rows, candidate] + choices[:, 0]
        return Choice(action, candidate, of_action(psi[rows, candidate], action), value)

    def softened(
        self, psi: Tensor, w: Tensor, softness: float, mask: Tensor | None = None
    ) -> Tensor:
        choices, legal = self._choices, self._is_value
        legal = legal.expand(len(w), -1, -1) if mask is None else legal & mask[:, choices]
        ws = w.repeat_interleave(len(choices), 0)
        each = self._one_dimension.softened(
            psi[:, choices].flatten(0, 1), ws, softness, legal.flatten(0, 1)
        )
        return each.unflatten(0, (len(w), -1)).mean(1)

    def bounded(self, psi: Tensor, bounds: Tensor) -> Tensor:
        """The bounds hold for an action's mean, and not for one dimension's row."""
        return psi


def policy_for(actions: Actions) -> Policy:
    if isinstance(actions, FactoredActions):
        return FactoredPolicy(actions)
    return EnumeratedPolicy(actions.size)


def _legal(values: Tensor, mask: Tensor | None, otherwise: float = -math.inf) -> Tensor:
    return values if mask is None else values.where(mask, otherwise)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each vector at length one, whatever its scale. Zero stays zero."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    scaled = vectors / np.where(largest > 0, largest, 1)  # so that squares cannot overflow
    return scaled / np.maximum(np.linalg.norm(scaled, axis=-1, keepdims=True), 1)
