"""Losses and targets, as pure functions of tensors."""

import torch
from torch import Tensor
from torch.nn import functional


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


def value_direction(z: Tensor, scale: Tensor) -> Tensor:
    """The unit vector along which an error in units of `scale` changes z . psi. z: [batch, d]"""
    return functional.normalize(z * scale, dim=-1, eps=1e-30)


def td_losses(error: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
    """The vector loss mean_k e_k^2 and the value loss (direction . e)^2, as means over the rows.

    The first keeps every component right, which GPI needs as it reads psi along w. The second
    favours the direction that picks the policy's own actions.

    error: [..., batch, d], psi less its target in units of each feature's scale
    direction: [batch, d], from `value_direction`
    """
    return _mean_square(error), _mean_square((error * direction).sum(-1))


def _mean_square(values: Tensor) -> Tensor:
    """Its gradient is then one call, and not five."""
    return functional.mse_loss(values, torch.zeros_like(values))


def psi_bounds(phi: Tensor, terminated: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The least and the most that any run of these steps can sum to, and zero between them.

    A run that ends after t steps sums to a blend of its steps' phi / (1 - gamma), with the weight
    1 - gamma^t, and its last step's phi.

    phi: [batch, d], terminated: [batch] -> two of [d]
    """
    sums = phi.where(terminated[:, None] | (phi == 0), phi / (1 - gamma))
    return sums.amin(0).clamp(max=0), sums.amax(0).clamp(min=0)


def pessimistic(twins: Tensor, w: Tensor, share: float) -> Tensor:
    """From the twins' mean towards the whole vector of the one that is worth less for w.

    A minimum taken for each component would be optimistic under a negative weight.

    twins: [2, batch, d], w: [batch, d] -> [batch, d]
    """
    is_first_lower = ((twins[0] - twins[1]) * w).sum(1, keepdim=True) < 0
    return twins.mean(0).lerp(twins[0].where(is_first_lower, twins[1]), share)


def row_weights(size: Tensor, all_sizes: Tensor, power: float) -> Tensor:
    """Less for rows whose size is far above the median, as far states' are under a quadratic cost.

    size: [some rows], all_sizes: [batch] -> [some rows], with a mean of one over the batch
    """
    median = all_sizes.median()
    return (1 + size / median).pow(-power) / (1 + all_sizes / median).pow(-power).mean()


def saturation_loss(raw: Tensor) -> Tensor:
    """0.01 mean (|raw| - 2)^2 over the part beyond 2, where an actor's tanh has no slope left."""
    return 0.01 * (raw.abs() - 2).relu().square().mean()


def reward_loss(phi: Tensor, w: Tensor, reward: Tensor, weight: Tensor) -> Tensor:
    """mean weight (w . phi - reward)^2, as in Barreto et al. (2018).

    phi, w: [batch, d], reward, weight: [batch]
    """
    return (weight * ((phi * w).sum(-1) - reward).square()).mean()


def laplacian_loss(f: Tensor, next_f: Tensor, pairs: Tensor | None = None) -> Tensor:
    """mean |f(s) - f(s')|^2 (Wu et al. 2019), with the orthonormality at s', as no s is terminal.

    f, next_f: [batch, d], pairs: as for `orthonormality_loss`
    """
    return (f - next_f).square().sum(-1).mean() + orthonormality_loss(next_f, pairs)


def orthonormality_loss(f: Tensor, pairs: Tensor | None = None) -> Tensor:
    """mean_{i != j} (f_i . f_j)^2 - 2 mean_i |f_i|^2, which is |E f f^T - I|^2 less a constant.

    f: [batch, d], pairs: [batch, batch], as `independent_pairs` gives them
    """
    pairs = independent_pairs(torch.ones_like(f[:, 0])) if pairs is None else pairs
    return ((f @ f.T).square() * pairs).sum() - 2 * f.square().sum(1).mean()


def independent_pairs(weight: Tensor, window: int = 1) -> Tensor:
    """Weights for a mean over the pairs of rows that are of different windows.

    weight: [batch], of each first row -> [batch, batch], which sums to one if there is any pair
    """
    group = torch.arange(len(weight), device=weight.device) // window
    pairs = (group[:, None] != group) * weight[:, None]
    return pairs / pairs.sum().clamp(min=1e-30)


def measure_loss(measure: Tensor, target: Tensor, pairs: Tensor, weight: Tensor) -> Tensor:
    """mean_{i != j} (M_ij - target_ij)^2 / 2 - mean_i M_ii, as in Touati et al. (2023).

    This is the Bellman error of the successor measure M_ij = F(s_i, a_i, z_i) . B(s'_j), which is a
    density over the data's next states. Other rows stand in for independent states. The target is
    the discount times M at (s'_i, pi(s'_i, z_i)).

    measure: [twins, batch, batch], target, pairs: [batch, batch], weight: [batch]
    -> the sum over the twins
    """
    own = (measure.diagonal(dim1=1, dim2=2) * weight).sum() / weight.sum().clamp(min=1e-30)
    return ((measure - target).square() * pairs).sum() / 2 - own


def hilp_loss(
    distance: Tensor, next_distance: Tensor, arrived: Tensor, gamma: float, expectile: float
) -> Tensor:
    """mean |expectile - [e < 0]| e^2, with e = [s != g] (-1 + gamma V(s', g)) - V(s, g).

    Here V(s, g) = -|f(s) - f(g)|, and V(s', g) is held fixed (Park et al. 2024). A high expectile
    makes V the value of the best moves in the data, not of the average one.

    distance, next_distance, arrived: [batch]
    """
    target = ~arrived * (-1 - gamma * next_distance.detach())
    error = target + distance
    return (torch.where(error < 0, 1 - expectile, expectile) * error.square()).mean()
