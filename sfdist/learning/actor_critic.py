"""The two objectives for continuous actions: TD3 (Fujimoto et al. 2018) with psi for its q."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sfdist.agent.actor_critic import TWINS, Critics
from sfdist.agent.continuous import ActorModel
from sfdist.agent.pooling import pooled
from sfdist.base.state import State
from sfdist.data.tensors import Observations
from sfdist.learning.baselines import Uvfa
from sfdist.learning.fast_path import Backward, Passes, Predict
from sfdist.learning.objective import Block, FallingRate, Objective, Schedule
from sfdist.learning.optimisers import build_optimiser
from sfdist.learning.usfa import Usfa


@dataclass(frozen=True)
class ActorHyperparameters:
    """Those with no default come from the keys of the same names."""

    optimiser: str
    learning_rate: float
    rate_share: float = 0.5  # of the critics' learning rate
    every: int = 2  # of the critics' updates
    delay: int = 100  # updates before the first, while the critics' slopes mean nothing
    saturation: float = 2.0  # beyond which an output is penalised, as tanh has no slope left there
    saturation_weight: float = 0.01


class CriticPasses(Passes):
    """Gives both twins' psi, as [twins, rows, d]."""

    _network: Critics

    def taken(self, obs: Observations, z: Tensor, action: Tensor) -> Predict:
        critics = self._network
        with torch.no_grad():
            fixed = None if critics.learns_encoder else critics.encode(obs)

        def predict(i: slice) -> tuple[Tensor, Backward]:
            with self.precision(z):
                state = critics.encode([leaf[i] for leaf in obs]) if fixed is None else fixed[i]
                psi = critics.of_actions(state, z[i], action[i])
            found = psi.detach()
            weight = row_weights(found.mean(0) / critics.scale, power=2)
            return found, lambda grad: psi.backward(grad * weight[:, None])

        return predict


class CriticObjective(Usfa):
    """As for discrete actions, but the next action is the actor's."""

    _model: ActorModel
    _online: Critics
    _target: Critics

    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        if not self._online.learns_encoder:  # its moments cost half an update, so once is enough
            self._online.encode(self._online.memory.before(block.batch[: self._group_rows]))
        self._online.can_end |= block.batch.terminated.any()
        return super().gradients(block)

    def _next_psi(
        self, seen: Observations, z: Tensor, w: Tensor, action: Tensor, legal: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """TD3's noise on that action is left out: psi would count a cost that no one pays."""
        with self._target_passes.precision(z):
            state = self._target.encode(seen)
            best = taken = self._following_psi(state, z, w, self._model.act(state, z))
            if self._hyper.trace_steps > 1:
                taken = self._following_psi(state, z, w, action)
        return best, taken

    def _following_psi(self, state: Tensor, z: Tensor, w: Tensor, action: Tensor) -> Tensor:
        twins = self._online.bounded(self._target.of_actions(state, z, action))
        return pessimistic(twins, w, self._hyper.pessimism)


class UvfaCriticObjective(Uvfa, CriticObjective):
    pass


class ActorObjective(Objective):
    """Climbs w . psi(s, pi(s, z), z), in units that make every task count alike."""

    def __init__(
        self,
        model: ActorModel,
        critic: Usfa,
        hyper: ActorHyperparameters,
        schedule: Schedule,
        passes: Passes,
    ) -> None:
        self._model, self._critic, self._hyper, self._passes = model, critic, hyper, passes
        self._weights = list(model.actor.parameters())
        self.optimiser = build_optimiser(hyper.optimiser, model.actor.named_parameters(), 0.0)
        self._first_update = schedule.warmup_updates + hyper.delay
        peak = hyper.rate_share * hyper.learning_rate
        self._rate = FallingRate(peak, self._first_update, schedule.total_updates)

    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        hyper, critics, count = self._hyper, self._model.psi, len(block.updates)
        due = [u for u in block.updates if u >= self._first_update and u % hyper.every == 0]
        if not due:
            return
        z, w = self._critic.draw_z_and_w(block)
        direction = w / (w * critics.scale).norm(dim=1, keepdim=True).clamp(min=1e-30)
        with torch.no_grad():
            seen = critics.memory.before(block.batch)
        for update in due:
            i = block.replicas.share_of_batch(len(z), update - block.updates.start, count)
            # One twin at a time, in turn, costs half as much as their mean.
            twin = slice(turn := update // hyper.every % TWINS, turn + 1)
            with self._passes.precision(z):
                with torch.no_grad():
                    state = critics.encode([leaf[i] for leaf in seen])
                raw = self._model.actor.unsquashed(state, z[i])
                action = self._model.support.confine(state, raw.tanh())
                (psi,) = critics.of_actions(state, z[i], action, twin)
            excess = (raw.abs() - hyper.saturation).relu().square().mean()
            with block.replicas.on_a_share():
                weight = row_weights(psi.detach() / critics.scale, power=1)
            loss = hyper.saturation_weight * excess - (weight * (psi * direction[i]).sum(1)).mean()
            loss.backward(inputs=self._weights)
            yield self._rate.at(update), loss.detach()

    def metrics(self, block: Block, losses: list[Tensor]) -> dict[str, float]:
        """A NaN here reaches the critics' next targets, which raise."""
        return {"learner/actor_loss": torch.stack(losses).mean().item()} if losses else {}

    def state_dict(self) -> State:
        return {"rate": vars(self._rate)}

    def load_state_dict(self, state: State, updates: int) -> None:
        self._rate = self._rate.continuing(FallingRate(**state["rate"]), updates)


def row_weights(psi: Tensor, power: float) -> Tensor:
    """Less for rows whose psi is far above the median, as far states' are under a quadratic cost.

    They follow from the prediction and not the target, so they bias nothing.

    psi: [batch, d], in units of its scale -> [batch], with a mean of one
    """
    size = psi.abs().mean(1) + 1e-6
    median = (whole := pooled(size)).median()
    return (1 + size / median).pow(-power) / (1 + whole / median).pow(-power).mean()


def pessimistic(twins: Tensor, w: Tensor, share: float) -> Tensor:
    """From the twins' mean towards the whole vector of the one that is worth less for w.

    A minimum taken for each component would be optimistic under a negative weight.

    twins: [2, batch, d], w: [batch, d] -> [batch, d]
    """
    is_first_lower = ((twins[0] - twins[1]) * w).sum(1, keepdim=True) < 0
    return twins.mean(0).lerp(twins[0].where(is_first_lower, twins[1]), share)
