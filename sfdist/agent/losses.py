"""The temporal-difference objective of psi, as pure functions of tensors."""

import torch
from torch import Tensor
from torch.nn import functional


def of_action(psi: Tensor, action: Tensor) -> Tensor:
    """psi: [batch, actions, d], action: [batch] -> [batch, d]"""
    return psi.gather(1, action[:, None, None].expand(-1, 1, psi.shape[-1]))[:, 0]


@torch.no_grad()
def td_target(phi: Tensor, terminated: Tensor, z: Tensor, next_psi: Tensor, gamma: float) -> Tensor:
    """phi + gamma psi(s', a', z), where a' = argmax_a z . psi(s', a, z).

    Only termination stops the bootstrap: after a time-out the future still has its value.

    phi, z: [batch, d], terminated: [batch], next_psi: [batch, actions, d] -> [batch, d]
    """
    greedy = (next_psi * z[:, None]).sum(-1).argmax(1)
    return phi + gamma * ~terminated[:, None] * of_action(next_psi, greedy)


def td_losses(psi: Tensor, target: Tensor, z: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The vector loss mean_k (e_k / scale_k)^2 and the value loss (z . e)^2 / |z scale|^2.

    Here e = psi - target. The first keeps every component right, which GPI needs as it reads psi
    along w. The second favours the direction that picks the policy's own actions. Neither depends
    on the units of a component.

    psi, target, z: [batch, d], scale: [d] -> two scalars, each a mean over the batch
    """
    error = (psi - target) / scale
    direction = functional.normalize(z * scale, dim=-1, eps=1e-30)
    return error.square().mean(), (error * direction).sum(-1).square().mean()
