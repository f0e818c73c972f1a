"""Temporal-difference learning of psi (Borsa et al. 2019), with a fresh z for each trace."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sfdist.agent.features.phi import LearnedPhi
from sfdist.agent.model import Model
from sfdist.agent.policy import of_action
from sfdist.agent.psi import ScaledPsi
from sfdist.base.errors import NotFinite
from sfdist.base.state import State
from sfdist.data.sampling import trace_starts
from sfdist.data.tensors import Batch, Observations, as_arrays, as_tensors, on_device
from sfdist.learning.fast_path import Passes
from sfdist.learning.objective import Block, FallingRate, Objective, Schedule, cause_of_nan
from sfdist.learning.optimisers import build_optimiser
from sfdist.learning.replicas import Replicas
from sfdist.learning.tasks import TaskSampler, relabel

_SMALLEST_SCALE = 1e-12
_LEAST_LOSS_A_STEP = 1e-4  # while the horizon grows, since it cannot grow evenly to infinity


@dataclass(frozen=True)
class UsfaHyperparameters:
    """Those with no default come from the keys of the same names."""

    gamma: float
    batch_size: int
    optimiser: str
    learning_rate: float
    target_rate: float
    value_loss_weight: float
    z_spread: float
    trace_steps: int
    weight_decay: float = 0.05
    updates_per_target_pass: int = 4
    nearly_greedy: float = 0.03  # of a typical value; a trace goes on past an action this close
    softness: float = 0.2  # of what a step's delay costs; a target blends actions this close
    scale_memory: int = 1000  # updates
    shares_scale: bool = False  # between the features, as suits those whose axes mean nothing
    bounds_margin: float = 0.0  # by which psi may pass what phi could sum to
    reflects_z: bool = True  # into the non-negative weights, if no task has a negative one
    first_gamma: float = 1.0  # if lower than gamma, the horizon grows from this discount's
    growing_share: float = 0.6  # of the updates, by when it has grown
    near_share: float = 0.5  # of the z; the others come from the distribution of tasks
    rows_per_near_goal: int = 4
    goal_pool: int = 256
    offered_goal_share: float = 1 / 8
    pessimism: float = 0.25  # of twin critics: from their mean at 0 to the lower one at 1
    zeroed_weights: tuple[str, ...] = ()  # of psi, for ablations


class Usfa(Objective):
    def __init__(
        self,
        model: Model,
        hyper: UsfaHyperparameters,
        schedule: Schedule,
        tasks: TaskSampler,
        rng: np.random.Generator,
        passes_for: Callable[[ScaledPsi, int], Passes],
    ) -> None:
        self._model, self._hyper, self._tasks, self._rng = model, hyper, tasks, rng
        psi, self._gamma = model.psi, hyper.gamma
        for name in hyper.zeroed_weights:
            psi.get_parameter(name).requires_grad_(False).zero_()
        self._online, self._target = psi, copy.deepcopy(psi).requires_grad_(False).eval()
        self._weights = [list[Tensor](each.parameters()) for each in (self._target, psi)]
        self._buffers = list(zip(self._target.buffers(), psi.buffers(), strict=True))
        trained = [each for each in psi.named_parameters() if each[0] not in hyper.zeroed_weights]
        self.optimiser = build_optimiser(hyper.optimiser, trained, hyper.weight_decay)
        self._first_update = schedule.warmup_updates
        self._rate = FallingRate(hyper.learning_rate, self._first_update, schedule.total_updates)
        span = schedule.total_updates - self._first_update
        self._grown_at = self._first_update + hyper.growing_share * span
        self._target_square = torch.zeros_like(psi.scale)
        self._bounds = psi.scale.new_zeros(2, len(psi.scale))
        self._group_rows = hyper.updates_per_target_pass * hyper.batch_size
        self._online_passes = passes_for(self._online, hyper.batch_size)
        self._target_passes = passes_for(self._target, self._group_rows)

    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        hyper, update = self._hyper, max(block.updates.start, self._first_update)
        if update >= block.updates.stop:
            return
        self._gamma = self.gamma_at(update)
        trace = on_device(trace_starts(block.rows, hyper.trace_steps), block.phi.device)
        z = self._draw_z(block)[trace]
        phi, w = self._features_and_weights(block.phi, z)
        first = (update - block.updates.start) * hyper.batch_size
        self._adapt_scale(phi[first:], block.batch.terminated[first:])
        scale, (lowest, highest) = self._online.scale, self._bounds
        self._online.bounds[0] = lowest - hyper.bounds_margin
        self._online.bounds[1] = highest + hyper.bounds_margin

        for start in range(first, len(z), self._group_rows):
            group = slice(start, start + self._group_rows)
            rows, zs, ws = block.batch[group], z[group], w[group]
            target = self._targets(rows, zs, ws, phi[group], trace[group], block.replicas)
            predict = self._online_passes.taken(self._online.memory.before(rows), zs, rows.action)
            direction, count = value_direction(ws, scale), math.ceil(len(zs) / hyper.batch_size)
            for offset in range(count):
                i = block.replicas.share_of_batch(len(zs), offset, count)  # this spreads each trace
                with block.replicas.on_a_share():
                    psi, backward = predict(i)
                wanted = target[i]
                if rows.is_burn_in is not None:
                    wanted = psi.where(rows.is_burn_in[i, None], wanted)
                *losses, grad = td_losses(psi, wanted, direction[i], scale, hyper.value_loss_weight)
                backward(grad)
                value = (psi * ws[i]).sum(-1).mean()
                yield self._rate.at(update + offset), torch.stack([*losses, value])
            update += count
            self._update_target(polyak_rate=1 - (1 - hyper.target_rate) ** count)
            share = count / min(update - self._first_update, hyper.scale_memory)
            self._target_square.lerp_(target.square().mean(0), share)

    def gamma_at(self, update: int) -> float:
        """Under a short horizon the gaps between actions are large, so policies are found early.

        They then mostly stay right as it grows (Francois-Lavet et al. 2015).
        """
        first, last = self._hyper.first_gamma, self._hyper.gamma
        if first >= last or update >= self._grown_at:
            return last
        grown = max(update - self._first_update, 0) / (self._grown_at - self._first_update)
        return 1 - (1 - first) ** (1 - grown) * max(1 - last, _LEAST_LOSS_A_STEP) ** grown

    def draw_z_and_w(self, block: Block) -> tuple[Tensor, Tensor]:
        """Fresh ones, drawn as psi's own are."""
        z = self._draw_z(block)
        return z, self._features_and_weights(block.phi, z)[1]

    @torch.no_grad()
    def _targets(
        self, rows: Batch, z: Tensor, w: Tensor, phi: Tensor, trace: Tensor, replicas: Replicas
    ) -> Tensor:
        seen, next_action = self._target.memory.after(rows), rows.action.roll(-1, 0)

        def next_psi(i: slice) -> Tensor:
            obs, legal = [leaf[i] for leaf in seen], rows[i].next_mask
            return torch.stack(self._next_psi(obs, z[i], w[i], next_action[i], legal), dim=1)

        best, taken = replicas.divided(next_psi, len(z)).unbind(1)
        hyper, typical_value = self._hyper, (w * self._online.scale).norm(dim=1)
        is_greedy = ((best - taken) * w).sum(1) <= hyper.nearly_greedy * typical_value
        goes_on = torch.cat([trace[1:] == trace[:-1], is_greedy.new_zeros(1)])
        discount = self._gamma * ~rows.terminated  # after a time-out the future keeps its value
        return td_target(phi, discount, best, taken, goes_on & is_greedy, hyper.trace_steps)

    def _next_psi(
        self, seen: Observations, z: Tensor, w: Tensor, action: Tensor, legal: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The target network's psi of the policy's action, and of the one that was taken."""
        parts = []
        for i in self._model.row_chunks(len(z)):
            next_psi = self._target_passes.psi(obs := [leaf[i] for leaf in seen], z[i])
            next_psi = self._model.policy.bounded(next_psi, self._online.bounds)
            mask = self._model.support.mask(self._target, obs, None if legal is None else legal[i])
            best = self._following(next_psi, w[i], mask)
            parts.append((best, of_action(next_psi, action[i])))
        best, taken = (self._online.bounded(torch.cat(each)) for each in zip(*parts, strict=True))
        return best, taken

    def _following(self, next_psi: Tensor, w: Tensor, mask: Tensor | None) -> Tensor:
        """psi of the next action. Among near ties a maximum picks the errors, and they add up."""
        if softness := self._hyper.softness * (1 - self._hyper.gamma):
            return self._model.policy.softened(next_psi, w, softness, mask)
        return self._model.policy.greedy(next_psi[:, None], w, mask).psi

    @torch.no_grad()
    def _update_target(self, polyak_rate: float) -> None:
        """Running statistics are copied: lagging ones would show the target other inputs."""
        torch._foreach_lerp_(self._weights[0], self._weights[1], polyak_rate)
        for target, online in self._buffers:
            target.copy_(online)

    def _features_and_weights(self, phi: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """What psi sums, and the weights for which its policy is greedy."""
        return phi, z

    def _adapt_scale(self, phi: Tensor, terminated: Tensor) -> None:
        """Each feature's unit is the size of its recent targets, and its extremes bound its psi.

        The coming phi is a floor under the unit, so that a first rare reward is no huge error.
        """
        lowest, highest = psi_bounds(phi, terminated, self._hyper.gamma)
        self._bounds[0].clamp_(max=lowest)
        self._bounds[1].clamp_(min=highest)
        square = self._target_square.maximum(phi.square().mean(0))
        if self._hyper.shares_scale:
            square = square.mean().expand_as(square)
        scale = square.sqrt().clamp(min=_SMALLEST_SCALE)
        self._online.rescale(scale)
        self._target.rescale(scale)

    @torch.no_grad()
    def _draw_z(self, block: Block) -> Tensor:
        """One for each row. Without tasks, a goal stands in for the one that was played."""
        features, played, spread = self._model.features, block.rows.task, self._hyper.z_spread
        if isinstance(features, LearnedPhi) and not features.has_tasks:
            played = self._draw_goals(features, block).cpu().numpy()
            spread /= math.sqrt(features.dim)
        reflects = self._hyper.reflects_z and self._tasks.is_never_negative and played.min() >= 0
        z = relabel(played, self._tasks, spread, self._rng, bool(reflects), self._hyper.near_share)
        return features.directions(on_device(z, block.phi.device))

    def _draw_goals(self, features: LearnedPhi, block: Block) -> Tensor:
        """The `w` of another row's state: for some rows, the most alike of a few.

        Every value rests on the last steps to the goal, which chance alone would seldom train. A
        row's own later states would not do, as they would make psi count on luck.
        """
        hyper = self._hyper
        order = on_device(self._rng.permutation(len(block.phi)), block.phi.device)
        goals = features.goal_weights(block.phi)[order]
        rows = block.batch[slice(None, None, hyper.rows_per_near_goal)]
        likeness = features(replace(rows, next_obs=rows.obs)) @ goals[: hyper.goal_pool].T
        offered = self._rng.random(likeness.shape) < hyper.offered_goal_share
        likeness = likeness.masked_fill(~on_device(offered, goals.device), -math.inf)
        goals[:: hyper.rows_per_near_goal] = goals[likeness.argmax(1)]
        return goals

    def metrics(self, block: Block, losses: list[Tensor]) -> dict[str, float]:
        if not losses:
            return {}
        stacked = torch.stack(losses).cpu()
        for failed in (~stacked.isfinite().all(1)).nonzero()[:1]:
            update = block.updates.stop - len(losses) + int(failed) + 1
            cause = cause_of_nan(block.batch) or (
                f"The steps were of ordinary size, so look at learner.learning_rate "
                f"({self._hyper.learning_rate}) and at any network.encoder of your own"
            )
            raise NotFinite(f"psi's loss became NaN or infinite at update {update}. {cause}")
        vector_loss, value_loss, value = stacked.mean(0).tolist()
        return {
            "learner/vector_loss": vector_loss,
            "learner/value_loss": value_loss,
            "learner/mean_value": value,
            "learner/learning_rate": self._rate.at(block.updates.stop),
        }

    def state_dict(self) -> State:
        return {
            "rate": vars(self._rate),
            "grown_at": self._grown_at,
            "target": as_arrays(self._target.state_dict()),
            "rng": self._rng.bit_generator.state,
        } | as_arrays({"target_square": self._target_square, "bounds": self._bounds})

    def load_state_dict(self, state: State, updates: int) -> None:
        self._rate = self._rate.continuing(FallingRate(**state["rate"]), updates)
        self._grown_at = state.get("grown_at", 0)  # a longer run does not shorten its horizon again
        self._target.load_state_dict(as_tensors(state["target"]))
        self._rng.bit_generator.state = state["rng"]
        self._target_square.copy_(torch.tensor(state["target_square"]))
        self._bounds.copy_(torch.tensor(state["bounds"]))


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


def value_direction(z: Tensor, scale: Tensor) -> Tensor:
    """The unit vector along which an error in units of `scale` changes z . psi. z: [batch, d]"""
    return functional.normalize(z * scale, dim=-1, eps=1e-30)


def td_losses(
    psi: Tensor, target: Tensor, direction: Tensor, scale: Tensor, value_weight: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The vector loss mean_k (e_k / scale_k)^2, the value loss (z . e)^2 / |z scale|^2, a gradient.

    Here e = psi - target. The first keeps every component right, which GPI needs as it reads psi
    along w. The second favours the direction that picks the policy's own actions. Neither depends
    on the units of a component. The gradient is in psi, of the first plus `value_weight` times the
    second. It is written out, since autograd would add a sixth to a whole update.

    psi, target, direction: [batch, d], scale: [d] -> two means over the batch, and [batch, d]
    """
    (rows, dim), error = psi.shape[-2:], (psi - target) / scale
    along = (error * direction).sum(-1, keepdim=True)
    pull = torch.addcmul(error, along, direction, value=value_weight * dim)
    return error.square().mean(), along.square().mean(), pull / (scale * (rows * dim / 2))
