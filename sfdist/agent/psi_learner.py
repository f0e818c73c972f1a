"""Temporal-difference updates of psi, for rows whose phi and z are settled."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

import torch
from torch import Tensor

from sfdist.agent import losses
from sfdist.agent.baselines import METHODS
from sfdist.agent.batch import Batch
from sfdist.agent.fast_path import Compiled, keep_freed_memory, precision_for, suits_kernels
from sfdist.agent.networks import DuelingHead, PsiNetwork
from sfdist.agent.optimisers import build_optimiser
from sfdist.agent.schedule import FallingRate, Schedule
from sfdist.agent.torch_state import as_arrays, as_tensors
from sfdist.base.state import State
from sfdist.config.schema import Config

_UPDATES_PER_TARGET_PASS = 4
_NEARLY_GREEDY = 0.03  # of a typical value
_SCALE_MEMORY = 1000  # updates
_SMALLEST_SCALE = 1e-12


class PsiLearner:
    def __init__(self, psi: DuelingHead, config: Config, schedule: Schedule) -> None:
        device, settings = psi.scale.device, config.learner
        self._config, self._method = config, METHODS[config.baseline]
        self._warmup_updates = schedule.warmup_updates
        self.rate = FallingRate(
            settings.learning_rate, schedule.warmup_updates, schedule.total_updates
        )
        self._online, self._target = psi, copy.deepcopy(psi).requires_grad_(False).eval()
        self._online_state, self._target_state = _float_state(psi), _float_state(self._target)
        self._precision = precision_for(config, device)
        self._optimiser = build_optimiser(config, psi.parameters())
        self._target_square = torch.zeros_like(psi.scale)
        self._bounds = psi.scale.new_zeros(2, len(psi.scale))
        value_weight = 0 if self._method.is_printed else settings.value_loss_weight
        self._loss_weights = torch.tensor([1.0, value_weight, 0], device=device)

        keep_freed_memory()
        self._group_rows = _UPDATES_PER_TARGET_PASS * settings.batch_size
        self._targets: Callable[..., Tensor] = self._td_targets
        self._figures: Callable[..., Tensor] = self._td_figures
        self._next_psi: Callable[..., Tensor] = partial(self._psi, self._target)
        self._each_gradient: Callable[..., Iterator[Tensor]] = self._gradients
        if isinstance(psi, PsiNetwork) and suits_kernels(config, device):
            from sfdist.agent.fused import FusedPsi  # only a learner pays for importing Numba

            self._next_psi = FusedPsi(cast(PsiNetwork, self._target), self._precision).psi
            self._each_gradient = FusedPsi(psi, self._precision).gradients
        if settings.compile:
            self._targets = Compiled(self._td_targets, self._group_rows, device)
            self._figures = Compiled(self._td_figures, settings.batch_size, device)

    def train(self, rows: Batch, phi: Tensor, z: Tensor, trace: Tensor, updates: int) -> Tensor:
        """Gives each update's vector loss, value loss and mean value, as [updates, 3].

        Rows with the same `trace` follow one another. There have been `updates` before these.
        """
        w = z
        if self._method.is_scalar:  # q is psi of the reward itself
            phi, w = (phi * z).sum(1, keepdim=True), torch.ones_like(z[:, :1])
        self._adapt_to(phi, rows.terminated)
        figures: list[Tensor] = []
        for start in range(0, len(z), self._group_rows):
            i = slice(start, start + self._group_rows)
            with torch.no_grad():
                target = self._targets(z[i], w[i], phi[i], trace[i], rows[i])
            figures += self._fit(rows[i], z[i], w[i], target, updates + len(figures))
        return torch.stack(figures)

    def state_dict(self) -> State:
        return {
            "rate": vars(self.rate),
            "target": as_arrays(self._target.state_dict()),
            "optimiser": self._optimiser.state_dict(),
        } | as_arrays({"target_square": self._target_square, "bounds": self._bounds})

    def load_state_dict(self, state: State, updates: int) -> None:
        self.rate = self.rate.continuing(FallingRate(**state["rate"]), updates)
        self._target.load_state_dict(as_tensors(state["target"]))
        self._optimiser.load_state_dict(state["optimiser"])
        self._target_square.copy_(torch.tensor(state["target_square"]))
        self._bounds.copy_(torch.tensor(state["bounds"]))

    def _adapt_to(self, phi: Tensor, terminated: Tensor) -> None:
        """Each feature's unit is the size of its recent targets, and its extremes bound its psi.

        The coming phi is a floor under the unit, so that a first rare reward is no huge error.
        """
        if self._method.is_printed:
            self._bounds[0], self._bounds[1] = -math.inf, math.inf
            return
        lowest, highest = losses.psi_bounds(phi, terminated, self._config.gamma)
        self._bounds[0].clamp_(max=lowest)
        self._bounds[1].clamp_(min=highest)
        square = self._target_square.maximum(phi.square().mean(0))
        scale = square.sqrt().clamp(min=_SMALLEST_SCALE)
        self._online.rescale(scale)
        self._target.rescale(scale)

    def _fit(self, rows: Batch, z: Tensor, w: Tensor, target: Tensor, updates: int) -> list[Tensor]:
        """A few updates on one pass of the target network, which then follows them."""
        count, found = math.ceil(len(z) / self._config.learner.batch_size), list[Tensor]()
        for figures in self._each_gradient(z, w, target, rows, count, self._loss_weights):
            self._optimiser.step(self.rate.at(updates + len(found)))
            found.append(figures)
        with torch.no_grad():
            rate = 1 - (1 - self._config.learner.target_rate) ** count
            torch._foreach_lerp_(self._target_state, self._online_state, rate)
            share = count / min(updates + count - self._warmup_updates, _SCALE_MEMORY)
            self._target_square.lerp_(target.square().mean(0), share)
        return found

    def _td_targets(self, z: Tensor, w: Tensor, phi: Tensor, trace: Tensor, rows: Batch) -> Tensor:
        # The maximum over actions seeks out errors, such as more treasure than there is.
        next_psi = self._next_psi(rows.next_obs, z).clamp(self._bounds[0], self._bounds[1])
        values, next_action = losses.values(next_psi, w), rows.action.roll(-1)
        loss = values.amax(1) - values.gather(1, next_action[:, None])[:, 0]
        is_greedy = loss <= _NEARLY_GREEDY * (w * self._online.scale).norm(dim=1)
        goes_on = torch.cat([trace[1:] == trace[:-1], is_greedy.new_zeros(1)])
        return losses.td_target(
            phi,
            self._config.gamma * ~rows.terminated,  # after a time-out the future keeps its value
            losses.of_action(next_psi, values.argmax(1)),
            losses.of_action(next_psi, next_action),
            goes_on & is_greedy,
            self._config.trace_steps,
        )

    def _gradients(
        self, z: Tensor, w: Tensor, target: Tensor, rows: Batch, count: int, loss_weights: Tensor
    ) -> Iterator[Tensor]:
        """For each of so many batches, sets the gradients and then gives its figures."""
        for update in range(count):
            i = slice(update, None, count)  # so that each trace is spread over the batches
            figures = self._figures(z[i], w[i], target[i], rows[i])
            figures.backward(loss_weights)
            yield figures.detach()

    def _td_figures(self, z: Tensor, w: Tensor, target: Tensor, rows: Batch) -> Tensor:
        predicted = losses.of_action(self._psi(self._online, rows.obs, z), rows.action)
        both = losses.td_losses(predicted, target, w, self._online.scale)
        return torch.stack([*both, (predicted.detach() * w).sum(-1).mean()])

    def _psi(self, network: DuelingHead, obs: list[Tensor], z: Tensor) -> Tensor:
        with torch.autocast(z.device.type, torch.bfloat16, self._precision == torch.bfloat16):
            return network(obs, z[:, None])[:, 0]


def _float_state(network: torch.nn.Module) -> list[Tensor]:
    return [
        value for value in network.state_dict(keep_vars=True).values() if value.is_floating_point()
    ]
