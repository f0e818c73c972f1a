"""Continuous actions: TD3 (Fujimoto et al. 2018), with psi for its q."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sfdist import losses
from sfdist.agent.features.phi import is_reward_free
from sfdist.agent.model import Model
from sfdist.config.schema import Config, NonNegative, Probability
from sfdist.data.batch import Batch
from sfdist.data.transitions import EnvSpec
from sfdist.learning.method import Loss, Run, Step
from sfdist.methods.usfa import Usfa
from sfdist.nets.actor_critic import TWINS

_ACTOR_RATE_SHARE = 0.5  # of the critics' learning rate
_ACTOR_DELAY = 100  # updates before the first, while the critics' slopes mean nothing
_WITHOUT_REWARDS = {"learner.value_loss_weight": 20.0}  # on a data set
_FOR_RANDOM = {"features.dim": 50}  # with more, a goal is too sharp to be found


class ActorCritic(Usfa):
    """The default method for continuous actions. The next action is the actor's."""

    @dataclass(frozen=True)
    class Settings(Usfa.Settings):
        weight_decay: NonNegative = 0.01
        pessimism: Probability = 0.25  # from the twins' mean at 0 to the lower one at 1

    may_be_captured = True

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        rate, start = _ACTOR_RATE_SHARE * self.learning_rate, self.schedule.warmup_updates
        # The actor climbs one twin at a time, in turn, which costs half as much as their mean.
        turns = [partial(self.actor_loss, twin=twin) for twin in range(TWINS)]
        self.steps.append(
            Step("actor", turns, [self.model.actor], rate, every=2, start=start + _ACTOR_DELAY)
        )

    @classmethod
    def defaults(cls, config: Config, env: EnvSpec) -> dict[str, Any]:
        found = super().defaults(config, env)
        if config.data.path and is_reward_free(config.features):
            found |= _WITHOUT_REWARDS | (_FOR_RANDOM if config.features.kind == "random" else {})
        return found

    def prepare(self, batch: Batch) -> Batch:
        self.model.psi.can_end.logical_or_(batch.terminated.any())
        return super().prepare(batch)

    def targets(self, batch: Batch) -> Batch:
        if not self.model.psi.learns_encoder:
            batch = batch.adding(state=self.model.psi.state(batch))
        return super().targets(batch)

    def next_psi(self, batch: Batch, next_action: Tensor) -> tuple[Tensor, Tensor]:
        """TD3's noise on the next action is left out: psi would count a cost that no one pays."""
        state = self.target.next_state(batch)

        def following(action: Tensor) -> Tensor:
            twins = self.model.psi.bounded(self.target.of_twins(state, batch.z, action))
            return losses.pessimistic(twins, batch.extra["w"], self.settings.pessimism)

        best = following(self.model.act(state, batch.z))
        return best, following(next_action) if self.window > 1 else best

    def psi_loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum of the twins' losses. The metrics are their means."""
        loss, metrics = super().psi_loss(batch)
        return TWINS * loss, metrics

    def predicted(self, batch: Batch) -> Tensor:
        """Both twins' psi, as [twins, rows, d]. Its gradient is weighted, and its value is not."""
        psi = self.model.psi.of_twins(self._state(batch), batch.z, batch.action)
        fixed = psi.detach()
        weight = self._row_weights(fixed.mean(0), batch, power=2)
        return fixed.addcmul(psi - fixed, weight[:, None])

    def actor_loss(self, batch: Batch, twin: int) -> Loss:
        """Climbs w . psi(s, pi(s, z), z), in units that make every task count alike."""
        critics, w = self.model.psi, batch.extra["w"]
        with torch.no_grad():
            state = self._state(batch)
        raw = self.model.actor(state, batch.z)
        action = self.model.support.confine(state, raw.tanh())
        (psi,) = critics.of_twins(state, batch.z, action, slice(twin, twin + 1))
        value = (psi * w).sum(1) / (w * critics.scale).norm(dim=1).clamp(min=1e-30)
        weight = self._row_weights(psi.detach(), batch, power=1)
        return losses.saturation_loss(raw) - (weight * value).mean()

    def _state(self, batch: Batch) -> Tensor:
        return batch.extra["state"] if "state" in batch.extra else self.model.psi.state(batch)

    def _row_weights(self, psi: Tensor, batch: Batch, power: float) -> Tensor:
        """They follow from the prediction and not the target, so they bias nothing."""
        size = (psi / self.model.psi.scale).abs().mean(1) + 1e-6
        return losses.row_weights(size, batch.pooled(size), power)
