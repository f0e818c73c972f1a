"""States that an agent remembers, as goals and as the waypoints to them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_OLDEST = 2**14  # rows, among which even a rare state is found; phi and the encoder move on


class Kept(NamedTuple):
    phi: Tensor  # [n, d]
    z: Tensor  # [n, d], the unit w of a reward for being there
    state: Tensor  # [n, width], as psi encodes it
    ends: Tensor  # [n], whether it is terminal


class Landmarks(nn.Module):
    """The latest distinct states, newest first. Its buffers are as in `Kept`, padded with zeros."""

    phi: Tensor
    z: Tensor
    state: Tensor
    ends: Tensor
    age: Tensor  # [n], in rows

    def __init__(self, most: int, dim: int, width: int) -> None:
        super().__init__()
        for name, size in ("phi", dim), ("z", dim), ("state", width):
            self.register_buffer(name, torch.zeros(most, size))
        self.register_buffer("ends", torch.zeros(most, dtype=torch.bool))
        self.register_buffer("age", torch.zeros(most, dtype=torch.long))
        self.count = 0

    @property
    def kept(self) -> Kept:
        count = max(self.count, 1)
        return Kept(self.phi[:count], self.z[:count], self.state[:count], self.ends[:count])

    def remember(self, phi: Tensor, z: Tensor, state: Tensor, ends: Tensor) -> None:
        """Two fixed mixtures of phi tell states apart. A terminal visit is one apart."""
        self.age += len(phi)
        new = phi, z, state, ends, self.age.new_zeros(len(phi))
        rows = [torch.cat(pair) for pair in zip(new, self.buffers(), strict=True)]
        every_phi, _, _, is_end, age = rows
        (live,) = (every_phi.any(1) & (age <= _OLDEST)).nonzero(as_tuple=True)
        mixtures = np.random.default_rng(0).normal(size=(phi.shape[1], 2)) / phi.shape[1] ** 0.5
        rough = (every_phi[live].cpu().numpy() @ mixtures).round(3)
        rough[is_end[live].cpu().numpy()] += 1e6
        firsts = np.sort(np.unique(rough[:, 0] + 1j * rough[:, 1], return_index=True)[1])
        chosen = live[firsts[: len(self.phi)]]
        for buffer, values in zip(self.buffers(), rows, strict=True):
            buffer.zero_()[: len(chosen)] = values[chosen]
        self.count = len(chosen)

    def nearest(self, state: Tensor) -> Tensor:
        """Of those from which an episode goes on. state: [batch, width] -> [batch]"""
        kept = self.kept
        # The squared distance, less the state's own square. In float32 near ones would tie.
        theirs = kept.state.double()
        distance = theirs.square().sum(1) - 2 * state.double() @ theirs.T
        return distance.masked_fill(kept.ends, torch.inf).argmin(1)

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self.count = int(self.phi.any(1).sum())
