"""Trains phi by its own loss and its own optimiser. No gradient of psi's loss comes here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sfdist.agent.features.base import FeatureBatch, GoalBatch, RewardBatch
from sfdist.agent.features.phi import LearnedPhi
from sfdist.agent.policy import unit
from sfdist.base.errors import NotFinite, SfdistError, user_code_failed
from sfdist.base.state import State
from sfdist.data.tensors import Batch, on_device, to_tensors
from sfdist.data.transitions import Transitions
from sfdist.learning.objective import Block, FallingRate, Objective, Schedule, cause_of_nan
from sfdist.learning.replicas import Replicas

_RANK_THRESHOLD = 0.01  # of the largest singular value


@dataclass(frozen=True)
class FeatureHyperparameters:
    """Those with no default come from the keys of the same names."""

    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    psi_updates_per_update: int = 4
    early_share: float = 0.25  # of the run, in which a phi with rewards is updated as often as psi
    refit_speed: float = (
        3  # what still learns under a frozen phi is linear, and bears a higher rate
    )
    moment_memory: int = 30_000  # rows
    moment_share: float = 1.0  # of the rows so far, if that is a shorter memory
    whitening_span: float = 1.0  # of the updates before the freeze


class FeatureObjective(Objective):
    def __init__(
        self, phi: LearnedPhi, hyper: FeatureHyperparameters, schedule: Schedule, rng: Generator
    ) -> None:
        self._phi, self._hyper, self._schedule, self._rng = phi, hyper, schedule, rng
        peak = hyper.learning_rate
        # Until phi shows where the rewards are, collectors find few of them.
        early = hyper.early_share * schedule.total_updates * phi.has_tasks
        self._slowed_from = max(schedule.warmup_updates, early)
        self._rate = FallingRate(peak, 0, schedule.freeze_updates)
        self._refit_rate = FallingRate(hyper.refit_speed * peak, 0, schedule.total_updates)
        self.optimiser = torch.optim.AdamW(phi.named_parameters(), weight_decay=hyper.weight_decay)
        self._trainable = [item for item in phi.named_parameters() if item[1].requires_grad]
        self._reward_square_sum, self._rewarded_rows, self._rows_seen = 0.0, 0, 0

    @torch.no_grad()
    def observe(self, batch: Batch, updates: int, replicas: Replicas) -> Tensor:
        """The phi of a block that follows so many updates. Its moments go into the whitening."""
        raw = replicas.divided(lambda i: self._phi.eval().raw(batch[i]), len(batch.action))
        self._require_finite(raw, batch, updates)
        if not self._phi.has_tasks:
            self._rows_seen += len(raw)
            memory = min(self._hyper.moment_share * self._rows_seen, self._hyper.moment_memory)
            share = min(len(raw) / memory, 1)
            self._phi.moment.lerp_(raw.double().T @ raw.double() / len(raw), share)
            if updates < self._hyper.whitening_span * self._schedule.freeze_updates:
                self._phi.whiten()
        return self._phi.scaled(raw)

    def gradients(self, block: Block) -> Iterator[tuple[float, Tensor]]:
        is_frozen, size = (
            block.updates.start >= self._schedule.freeze_updates,
            self._hyper.batch_size,
        )
        # Even with nothing to learn, an encoder must follow the observations during the warm-up.
        is_warming_up = block.updates.start < self._schedule.warmup_updates and not is_frozen
        if not (self._choose_parameters(is_frozen) or is_warming_up):
            return
        if self._phi.has_tasks:
            raw = block.phi if self._phi.unit is None else block.phi / self._phi.unit
            task, reward = self._labels(block.rows)
            w = task @ self._phi.task_map.detach().cpu().numpy()
            chance = chances(reward, fitted=(raw.cpu().numpy() * w).sum(1))
            if self._phi.unit is not None and (self._phi.is_refitted("unit") or not is_frozen):
                self._phi.unit.fill_(self._typical_reward)
        self._phi.train(not is_frozen)
        for place, update in enumerate(block.updates[: len(block.rows) // size]):
            is_slowed = update >= self._slowed_from and not is_frozen
            if is_slowed and update % self._hyper.psi_updates_per_update:
                continue
            if self._phi.has_tasks:
                with block.replicas.on_a_share():
                    loss = self._backward(self._rewarded(block, task, reward, chance))
            else:  # these losses compare each row with every other, so no learner has a share
                loss = self._backward(self._unrewarded(block, place))
            yield (self._refit_rate if is_frozen else self._rate).at(update), loss
        self._phi.eval()

    def metrics(self, block: Block, losses: list[Tensor]) -> dict[str, float]:
        found = spread(block.phi)
        if self._phi.has_tasks:
            found["features/rewarded_rows"] = self._rewarded_rows
        if not losses:
            return found
        self._require_finite(loss := torch.stack(losses).mean(), block.batch, block.updates.start)
        return found | {"features/loss": loss.item()}

    def state_dict(self) -> State:
        return {
            "rates": [vars(self._rate), vars(self._refit_rate)],
            "slowed_from": self._slowed_from,
            "totals": [self._reward_square_sum, self._rewarded_rows, self._rows_seen],
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State, updates: int) -> None:
        rate, refit_rate = (FallingRate(**saved) for saved in state["rates"])
        self._rate = self._rate.continuing(rate, updates)
        self._refit_rate = self._refit_rate.continuing(refit_rate, updates)
        if updates >= state["slowed_from"]:  # a longer run does not return to the early pace
            self._slowed_from = state["slowed_from"]
        self._reward_square_sum, self._rewarded_rows, self._rows_seen = state["totals"]
        self._rng.bit_generator.state = state["rng"]

    def _require_finite(self, values: Tensor, batch: Batch, done: int) -> None:
        if not values.isfinite().all():
            cause = cause_of_nan(batch) or (
                f"The steps were of ordinary size, so look at features.kind={self._phi.name} and "
                f"at features.learning_rate ({self._rate.peak})"
            )
            raise NotFinite(f"phi or its loss became NaN or infinite after update {done}. {cause}")

    def _choose_parameters(self, is_frozen: bool) -> bool:
        """Mark those that learn now, and say whether there are any.

        While it can, phi is fitted to a fixed map from task to w, so that w stays right and z keeps
        its meaning. The map learns only when phi has too few features or cannot follow.
        """
        phi = self._phi
        for name, parameter in self._trainable:
            if name == "task_map":
                is_stuck = is_frozen and not phi.kind.refitted
                parameter.requires_grad_(is_stuck or phi.dim < len(parameter))
            else:
                parameter.requires_grad_(not is_frozen or phi.is_refitted(name))
        return any(parameter.requires_grad for parameter in phi.parameters())

    def _backward(self, batch: FeatureBatch) -> Tensor:
        try:
            loss = self._phi.kind.loss(batch)
            if loss.requires_grad:
                loss.backward()
        except SfdistError:
            raise
        except Exception as error:
            raise user_code_failed(f"The loss of features.kind={self._phi.name}", error) from None
        return loss.detach()

    def _labels(self, rows: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """Each row's task at length one, and its reward in units of the rewards so far."""
        task = unit(rows.task)
        reward = (task * rows.cumulants.astype(np.float64)).sum(1)
        self._reward_square_sum += float(reward @ reward)
        self._rewarded_rows += int(np.count_nonzero(reward))
        return task, reward / self._typical_reward

    @property
    def _typical_reward(self) -> float:
        """The root mean square of those that were not zero."""
        rows = self._rewarded_rows
        return math.sqrt(self._reward_square_sum / rows) if rows else 1.0

    def _rewarded(
        self, block: Block, task: np.ndarray, reward: np.ndarray, chance: np.ndarray
    ) -> RewardBatch:
        """Rows drawn by these chances, and weighted so that a random reward's mean stays right."""
        drawn = self._rng.choice(len(reward), self._hyper.batch_size, p=chance)
        drawn = drawn[block.replicas.share(len(drawn))]
        rows = block.batch[drawn]
        tasks, rewards, weight = (
            on_device(values[drawn].astype(np.float32), block.phi.device)
            for values in (task, reward, 1 / (chance * len(chance)))
        )
        w = tasks @ self._phi.task_map
        return RewardBatch(
            rows.obs, rows.action, rows.next_obs, rows.terminated, w, rewards, weight
        )

    def _rows(self, block: Block, place: int) -> slice | np.ndarray:
        """These losses need independent rows, which those of a sequence are not."""
        size = self._hyper.batch_size
        if block.rows.is_burn_in is None:
            return slice(place * size, (place + 1) * size)
        return self._rng.choice(len(block.rows), size, replace=False)

    def _unrewarded(self, block: Block, place: int) -> FeatureBatch:
        rows, batch = block.rows, block.batch[chosen := self._rows(block, place)]
        step = (batch.obs, batch.action, batch.next_obs, batch.terminated)
        if rows.later_obs is not None:
            return GoalBatch(*step, to_tensors(rows.later_obs[chosen], batch.action.device))
        return FeatureBatch(*step)


def chances(reward: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """A quarter for the rewarded rows, a quarter for the others, and half by each row's error."""
    is_rewarded, error = reward != 0, np.abs(reward - fitted) + 1e-12
    balanced = 1 / np.where(is_rewarded, is_rewarded.sum(), (~is_rewarded).sum())
    return (balanced / balanced.sum() + error / error.sum()) / 2


def spread(phi: Tensor) -> dict[str, float]:
    """Metrics in which a collapse shows. phi: [rows, d]"""
    squares = torch.linalg.eigvalsh((phi.T @ phi).double().cpu())
    return {
        "features/rank": float((squares > _RANK_THRESHOLD**2 * squares.max()).sum()),
        "features/scale": float((squares.sum() / phi.numel()).clamp(min=0).sqrt()),
    }
