"""From psi to an action. Collectors, RLlib, a loaded agent and the TD target all choose here."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Choice(NamedTuple):
    action: Tensor  # [batch], counted from zero
    candidate: Tensor  # [batch], the index of the z that promises most
    psi: Tensor  # [batch, d], of that action and candidate
    value: Tensor  # [batch], w . psi


class Policy(ABC):
    """One for each kind of action space."""

    @abstractmethod
    def greedy(self, psi: Tensor, w: Tensor) -> Choice:
        """Generalised policy improvement (Barreto et al. 2017): argmax_a max_z w . psi(s, a, z).

        With w as the one candidate, this is the policy that psi(., ., w) describes.

        psi: [batch, candidates, actions, d], w: [batch, d]
        """

    @abstractmethod
    def random_actions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """For exploration."""


class EnumeratedPolicy(Policy):
    """For a Discrete space. Of equal actions it takes the first."""

    def __init__(self, num_actions: int) -> None:
        self._num_actions = num_actions

    def greedy(self, psi: Tensor, w: Tensor) -> Choice:
        action_values, candidates = (psi * w[:, None, None]).sum(-1).max(1)
        value, action = action_values.max(1)
        candidate = candidates.gather(1, action[:, None])[:, 0]
        return Choice(action, candidate, psi[torch.arange(psi.shape[0]), candidate, action], value)

    def random_actions(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(self._num_actions, size=count)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each vector at length one, whatever its scale. Zero stays zero."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    scaled = vectors / np.where(largest > 0, largest, 1)  # so that squares cannot overflow
    return scaled / np.maximum(np.linalg.norm(scaled, axis=-1, keepdims=True), 1)
