"""Fits the model of a data set's own policy, by maximum likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from sfdist.agent.psi import ScaledPsi
from sfdist.agent.support import LearnedSupport
from sfdist.base.state import State
from sfdist.learning.objective import Block, FallingRate, Objective, Schedule
from sfdist.learning.optimisers import build_optimiser


@dataclass(frozen=True)
class SupportHyperparameters:
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    every: int = 2  # of psi's updates


class SupportObjective(Objective):
    """It reads psi's encoder, but sends no gradient there."""

    def __init__(
        self,
        support: LearnedSupport,
        psi: ScaledPsi,
        hyper: SupportHyperparameters,
        schedule: Schedule,
    ) -> None:
        self._support, self._psi, self._every = support, psi, hyper.every
        self.optimiser = build_optimiser("soap", support.named_parameters(), hyper.weight_decay)
        self._rate = FallingRate(hyper.learning_rate, 0, schedule.total_updates)

    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        with torch.no_grad():
            seen = self._psi.memory.before(block.batch)
        for update in (update for update in block.updates if update % self._every == 0):
            place, replicas = update - block.updates.start, block.replicas
            i = replicas.share_of_batch(len(block.rows), place, len(block.updates))
            with torch.no_grad():
                state = self._psi.encode([leaf[i] for leaf in seen])
            with replicas.on_a_share():
                (loss := self._support.loss(state, block.batch.action[i])).backward()
            yield self._rate.at(update), loss.detach()

    def metrics(self, block: Block, losses: list[Tensor]) -> dict[str, float]:
        """A NaN here reaches psi's next targets, which raise."""
        return {"learner/support_loss": torch.stack(losses).mean().item()} if losses else {}

    def state_dict(self) -> State:
        return {"rate": vars(self._rate)}

    def load_state_dict(self, state: State, updates: int) -> None:
        self._rate = self._rate.continuing(FallingRate(**state["rate"]), updates)
