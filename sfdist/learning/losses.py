"""The temporal-difference objective of psi, as pure functions of tensors."""

import torch
from torch import Tensor
from torch.nn import functional


def of_action(psi: Tensor, action: Tensor) -> Tensor:
    """psi: [batch, actions, d], action: [batch] -> [batch, d]"""
    return psi.gather(1, action[:, None, None].expand(-1, 1, psi.shape[-1]))[:, 0]


def psi_bounds(phi: Tensor, terminated: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The least and the most that any run of these steps can sum to, and zero between them.

    A run that ends after t steps sums to a blend of its steps' phi / (1 - gamma), with the weight
    1 - gamma^t, and its last step's phi.

    phi: [batch, d], terminated: [batch] -> two of [d]
    """
    sums = phi.where(terminated[:, None] | (phi == 0), phi / (1 - gamma))
    return sums.amin(0).clamp(max=0), sums.amax(0).clamp(min=0)


@torch.no_grad()
def td_target(
    phi: Tensor, discount: Tensor, best: Tensor, taken: Tensor, follows: Tensor, steps: int
) -> Tensor:
    """The off-policy return of Munos et al. (2016), equation 3, over at most `steps` steps.

        G_t = phi_t + discount_t (best_t + c_t (G_t+1 - taken_t))

    `best` is psi(s', a', z) for the greedy a', and `taken` for the next row's action. c is 1 where
    that row `follows`, and else 0. For a true psi the bracket has mean zero, whatever c is.

    phi, best, taken: [batch, d], discount, follows: [batch] -> [batch, d]
    """
    target = one_step = torch.addcmul(phi, discount[:, None], best)
    carried = (discount * follows)[:, None]
    for _ in range(steps - 1):
        target = torch.addcmul(one_step, carried, target.roll(-1, 0) - taken)
    return target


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
