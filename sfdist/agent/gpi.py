"""Generalised policy improvement."""

import torch
from torch import Tensor

from sfdist.config.schema import CandidateChoice


def action_values(psi: Tensor, w: Tensor) -> Tensor:
    """q(s, a) = max_z w . psi(s, a, z), whose argmax is the GPI action.

    psi: [batch, candidates, actions, d], w: [batch, d] -> [batch, actions]
    """
    return (psi * w[:, None, None]).sum(-1).amax(1)


def best_policy(psi: Tensor, w: Tensor, z: Tensor) -> Tensor:
    """argmax_z w . psi(s, pi_z(s), z), where pi_z is greedy for z and not for w.

    psi: [batch, candidates, actions, d], w: [batch, d], z: [batch, candidates, d] -> [batch, d]
    """
    own_action = (psi * z[:, :, None]).sum(-1).argmax(2, keepdim=True)
    worth = (psi * w[:, None, None]).sum(-1).gather(2, own_action)
    return z.take_along_dim(worth.argmax(1, keepdim=True), dim=1)[:, 0]


def candidates_for(choice: CandidateChoice, w: Tensor, training: Tensor) -> Tensor:
    """w: [batch, d], training: [n, d] -> [batch, candidates, d]"""
    task, shared = w[:, None], training.expand(len(w), -1, -1)
    if choice == "both":
        return torch.cat([task, shared], dim=1)
    return task if choice == "task" else shared
