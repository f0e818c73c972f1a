"""Trains phi by its kind's own loss, beside the run's method. No gradient of psi's comes here."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from sfdist.agent.features.base import FeatureBatch, GoalBatch, RewardBatch
from sfdist.agent.model import Model, evaluating
from sfdist.base.errors import SfdistError, user_code_failed
from sfdist.data.batch import Batch
from sfdist.learning.method import Companion, Loss, Run, Step
from sfdist.learning.tasks import unit_rows

_WEIGHT_DECAY = 0.05
_SLOWED_EVERY = 4  # of psi's updates
_EARLY_SHARE = 0.25  # of the run, in which a phi with rewards is updated as often as psi
_REFIT_SPEED = 3  # what still learns under a frozen phi is linear, and bears a higher rate
_MOMENT_MEMORY, _MOMENT_SHARE = 30_000, 0.2  # rows, or while phi moves this share of them
_SETTLING_SHARE = 0.1  # of the updates before the freeze, in which only the whitening changes
_LONGEST_GOAL_HORIZON = 100


class FeatureLearning(Companion):
    """phi learns in the step `features`. Once it is frozen, this MDP's parts are refitted."""

    is_slowed: Tensor  # saved, as a longer run does not return to the early pace

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.register_buffer("is_slowed", torch.tensor(False))
        phi, rate = self.model.features, self.features_rate
        adam = partial(Step, weight_decay=_WEIGHT_DECAY, optimiser="adam")
        self.steps = [
            adam("features", self.loss, self._learning(), rate, start=0, stop=self._freeze())
        ]
        named = phi.kind.named_parameters()
        if refitted := [w for name, w in named if name in phi.kind.refitted] + self._refitted():
            start, rate = self.schedule.freeze_updates, _REFIT_SPEED * rate
            self.steps.append(adam("refit", self.frozen_loss, refitted, rate, start=start))

    def before_block(self, updates: range) -> None:
        self.is_slowed |= updates.start >= self._early_updates()
        self.steps[0].every = _SLOWED_EVERY if self.is_slowed else 1

    def loss(self, batch: Batch) -> Loss:
        try:
            loss = self.model.features.kind.loss(self.rows(batch))
        except SfdistError:
            raise
        except Exception as error:
            name = self.model.features.name
            raise user_code_failed(f"The loss of features.kind={name}", error) from None
        return loss.sum(), {"features/loss": loss.sum()}

    def frozen_loss(self, batch: Batch) -> Loss:
        with evaluating(self.model.features):
            return self.loss(batch)

    def rows(self, batch: Batch) -> FeatureBatch:
        """All that a kind may learn from."""
        step = batch.obs, batch.action, batch.next_obs, batch.terminated
        return FeatureBatch(*step) if batch.later_obs is None else GoalBatch(*step, batch.later_obs)

    def _learning(self) -> list[nn.Module | nn.Parameter]:
        return [self.model.features.kind]

    def _refitted(self) -> list[nn.Parameter]:
        return []

    def _freeze(self) -> int:
        return self.schedule.freeze_updates

    def _early_updates(self) -> float:
        return self.schedule.warmup_updates


class RewardFree(FeatureLearning):
    """phi is whitened by its running second moment."""

    compares_rows = True
    rows_seen: Tensor
    _is_still = _freezes = False  # in this block, and at its end

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.register_buffer("rows_seen", torch.zeros((), dtype=torch.int64))
        if self.model.features.kind.needs_goals:
            self.goal_horizon = goal_horizon(self.config.gamma)

    def before_block(self, updates: range) -> None:
        super().before_block(updates)
        if updates.start < self.schedule.freeze_updates:
            self.model.features.whiten()
        if self._settles and self._freeze() in updates:  # the moment trails a phi that was moving
            self.rows_seen.zero_()
        self._is_still = self._settles and self._freeze() < updates.stop
        self._freezes = self._settles and self.schedule.freeze_updates - 1 in updates

    def prepare(self, batch: Batch) -> Batch:
        """These losses need independent rows, which those of a window are not."""
        if batch.window == 1:
            return batch
        return batch.shuffled(torch.rand_like(batch.weight).argsort())

    def after_block(self, batch: Batch) -> dict[str, float]:
        phi = self.model.features
        share = 1 if self._is_still else _MOMENT_SHARE
        memory = min(share * int(self.rows_seen.add_(len(batch))), _MOMENT_MEMORY)
        phi.observe(batch.phi, len(batch) / memory)
        if self._freezes:  # in a short run, no earlier block has seen phi stand still
            phi.whiten()
        return {}

    @property
    def _settles(self) -> bool:
        """Whether the whitening is put right before the freeze. psi needs time to follow that."""
        return 2 * self.schedule.freeze_updates <= self.schedule.total_updates

    def _freeze(self) -> int:
        """With nothing to learn, its encoder follows the observations only during the warm-up."""
        freeze = math.ceil((1 - self._settles * _SETTLING_SHARE) * super()._freeze())
        if any(each.requires_grad for each in self.model.features.parameters()):
            return freeze
        return min(self.schedule.warmup_updates, freeze)


class Rewarded(FeatureLearning):
    """phi is fitted to the reward of the task that was played.

    While it can, phi is fitted to a fixed map from task to w, so that w stays right and z keeps its
    meaning. The map learns only when phi has too few features or cannot follow.
    """

    reward_square_sum: Tensor
    rewarded_rows: Tensor
    has_unit: Tensor  # false where psi was trained on phi as the kind gives it
    follows_rewards: Tensor  # whether phi's unit does so now

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.register_buffer("reward_square_sum", torch.zeros((), dtype=torch.float64))
        self.register_buffer("rewarded_rows", torch.zeros((), dtype=torch.int64))
        self.register_buffer("has_unit", torch.tensor(True))
        self.register_buffer("follows_rewards", torch.tensor(True), persistent=False)

    def before_block(self, updates: range) -> None:
        super().before_block(updates)
        is_learning = updates.start < self.schedule.freeze_updates
        may_change = is_learning or self.model.features.is_refitted("unit")
        self.follows_rewards.copy_(self.has_unit & may_change)

    def prepare(self, batch: Batch) -> Batch:
        """Rows drawn by their chances, and weighted so that a random reward's mean stays right."""
        phi, task = self.model.features, unit_rows(batch.task)
        reward = (task * batch.cumulants.double()).sum(1)
        self.reward_square_sum += reward @ reward
        self.rewarded_rows += (reward != 0).sum()
        typical = (self.reward_square_sum / self.rewarded_rows).sqrt().nan_to_num(nan=1)
        reward = reward / typical
        fitted = (batch.phi / phi.unit * (task @ phi.task_map)).sum(1)
        phi.unit.copy_(typical.where(self.follows_rewards, phi.unit))
        chance = chances(reward, fitted)
        weight = 1 / (chance * len(batch))
        batch = batch.adding(task=task, reward=reward.float(), weight=weight.float())
        drawn = torch.searchsorted(chance.cumsum(0), torch.rand_like(chance))
        return batch.shuffled(drawn.clamp(max=len(batch) - 1))

    def rows(self, batch: Batch) -> FeatureBatch:
        step = batch.obs, batch.action, batch.next_obs, batch.terminated
        w = batch.extra["task"] @ self.model.features.task_map
        return RewardBatch(*step, w, batch.extra["reward"], batch.extra["weight"])

    def after_block(self, batch: Batch) -> dict[str, float]:
        return {"features/rewarded_rows": int(self.rewarded_rows)}

    def _learning(self) -> list[nn.Module | nn.Parameter]:
        phi = self.model.features
        return [phi.kind, phi.task_map] if phi.dim < len(phi.task_map) else [phi.kind]

    def _refitted(self) -> list[nn.Parameter]:
        phi = self.model.features
        return [phi.task_map] if phi.dim < len(phi.task_map) or not phi.kind.refitted else []

    def _early_updates(self) -> float:
        """Until phi shows where the rewards are, collectors find few of them."""
        return max(self.schedule.warmup_updates, _EARLY_SHARE * self.schedule.total_updates)


def goal_horizon(gamma: float) -> float:
    return 1 / max(1 - gamma, 1 / _LONGEST_GOAL_HORIZON)


def chances(reward: Tensor, fitted: Tensor) -> Tensor:
    """A quarter for the rewarded rows, a quarter for the others, and half by each row's error."""
    is_rewarded, error = reward != 0, (reward - fitted).abs() + 1e-12
    balanced = 1 / is_rewarded.sum().where(is_rewarded, (~is_rewarded).sum()).double()
    return (balanced / balanced.sum() + error / error.sum()) / 2
