"""Random network distillation (Burda et al. 2019), as URLB (Laskin et al. 2021) explores with it.

A predictor learns to copy a random network on the replay, and its error is the explorer's reward.
"""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sfdist.agent.model import Model
from sfdist.data.batch import Batch
from sfdist.data.transitions import EnvSpec
from sfdist.learning.method import Companion, Loss, Run, Step
from sfdist.learning.schedules import ConstantRate
from sfdist.losses import saturation_loss
from sfdist.nets import of_action
from sfdist.nets.actor_critic import TWINS, Perceptron, state_encoder
from sfdist.nets.explorer import HIDDEN

_GAMMA, _RATE, _TARGET_RATE = 0.98, 1e-3, 0.1
_OUTPUTS = 64
_REWARD_SIZE = 0.1  # so that values are of about size one


class Rnd(Companion):
    """Trains `model.explorer` by Q-learning."""

    steps_per_update: ClassVar[int] = 16  # of the environment, if the run's own updates allow

    target: Any

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.play = replace(self.play, seeker_every=1)  # where it is the only method
        updates_per_step = self.config.replay.samples_per_insert / self.config.learner.batch_size
        self._every = max(round(self.steps_per_update * updates_per_step), 1)
        self._target_rate = self.scaled_target_rate(_TARGET_RATE) / self._every
        self.random, self.predictor = self._network().requires_grad_(False), self._network()
        distilled: list[Any] = [self.predictor, self.random]  # whose encoders both keep moments
        self.steps = [self._step("novelty", self.novelty_loss, distilled), *self._policy_steps()]

    def novelty_loss(self, batch: Batch) -> Loss:
        return self._errors(batch).mean()

    def value_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            values, one = self.target(batch.next_obs), torch.ones_like(batch.weight)[:, None]
            best = self.model.policy.greedy(values[:, None, :, None], one, batch.next_mask).value
        value = of_action(self.model.explorer(batch.obs)[..., None], batch.action)[:, 0]
        return (value - self._return(batch, best)).square().mean()

    def _policy_steps(self) -> list[Step]:
        self.target = self.slow_copy(self.model.explorer, self._target_rate)
        step = self._step("explorer", self.value_loss, [self.model.explorer])
        return [replace(step, optimiser="soap")]  # one action changes a value very little

    def _step(self, name: str, loss: Any, weights: list[Any], every: int = 1) -> Step:
        rate, every = self.scaled_rate(_RATE), every * self._every
        return Step(name, loss, weights, rate, every, 0, optimiser="adam", schedule=ConstantRate)

    @torch.no_grad()
    def _return(self, batch: Batch, next_value: Tensor) -> Tensor:
        """A terminal state is as novel for ever after, or the explorer would shun every end."""
        errors = self._errors(batch)
        reward = (
            _REWARD_SIZE * errors / batch.pooled(errors).square().mean().sqrt().clamp(min=1e-30)
        )
        return (reward / (1 - _GAMMA)).where(batch.terminated, reward + _GAMMA * next_value)

    def _errors(self, batch: Batch) -> Tensor:
        return (self.predictor(batch.next_obs) - self.random(batch.next_obs)).square().mean(1)

    def _network(self) -> nn.Sequential:
        encoder, width = state_encoder(self.model.spec.env, self.model.explorer.config)
        first, second = HIDDEN
        layers = [nn.Linear(width, first), nn.Linear(first, second), nn.Linear(second, _OUTPUTS)]
        for layer in layers:
            nn.init.orthogonal_(layer.weight, 2**0.5)
        return nn.Sequential(encoder, layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


class ContinuousRnd(Rnd):
    """The explorer is an actor, which climbs the lower of two critics."""

    steps_per_update = 25

    def value_loss(self, batch: Batch) -> Loss:
        explorer = self.model.explorer
        with torch.no_grad():
            following = explorer.encoder(batch.next_obs)
            action = explorer.head(following).tanh()
            best = _values(self.target, following, action).amin(0)
        values = _values(self.critics, explorer.encoder(batch.obs), batch.action)
        return (values - self._return(batch, best)).square().mean()

    def actor_loss(self, batch: Batch) -> Loss:
        with torch.no_grad():
            state = self.model.explorer.encoder(batch.obs)
        raw = self.model.explorer.head(state)
        return saturation_loss(raw) - _values(self.critics, state, raw.tanh()).amin(0).mean()

    def _policy_steps(self) -> list[Step]:
        explorer = self.model.explorer
        inputs = explorer.width + self.model.spec.env.actions.size
        self.critics = nn.ModuleList(Perceptron(inputs, HIDDEN, 1) for _ in range(TWINS))
        self.target = self.slow_copy(self.critics, self._target_rate)
        return [
            self._step("explorer_critics", self.value_loss, [self.critics, explorer.encoder]),
            self._step("explorer", self.actor_loss, [explorer.head], every=2),
        ]


def _values(critics: nn.ModuleList, state: Tensor, action: Tensor) -> Tensor:
    return torch.stack([critic(state, action)[:, 0] for critic in critics])


def rnd_for(env: EnvSpec) -> type[Rnd]:
    return ContinuousRnd if env.is_continuous else Rnd
