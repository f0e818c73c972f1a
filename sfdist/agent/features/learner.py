"""Trains phi by its own loss and its own optimiser. No gradient of psi's loss comes here."""

import numpy as np
import torch
from torch import Tensor

from sfdist.agent.batch import Batch
from sfdist.agent.features.base import FeatureBatch, GoalBatch, RewardBatch
from sfdist.agent.features.learned import LearnedPhi
from sfdist.agent.networks import to_tensors
from sfdist.agent.schedule import FallingRate, Schedule
from sfdist.agent.tasks import unit
from sfdist.agent.torch_state import load_optimiser_state, optimiser_state
from sfdist.base.errors import SfdistError, user_code_failed
from sfdist.base.seeding import stream
from sfdist.base.state import State
from sfdist.config.schema import Config
from sfdist.data.transitions import Transitions, TransitionsWithGoals

_PSI_UPDATES_PER_UPDATE = 4
_EARLY_SHARE = 0.25  # of the run, in which a phi with rewards is updated as often as psi
_REFIT_SPEED = 3  # what still learns under a frozen phi is linear, and bears a higher rate
_WEIGHT_DECAY = 0.05
_MOMENT_MEMORY = 30_000  # rows
_RANK_THRESHOLD = 0.01  # of the largest singular value


class FeatureLearner:
    def __init__(self, phi: LearnedPhi, config: Config, schedule: Schedule) -> None:
        self._phi, self._schedule = phi, schedule
        # Until phi shows where the rewards are, collectors find few of them.
        early = _EARLY_SHARE * schedule.total_updates * phi.has_tasks
        self._slowed_from = max(schedule.warmup_updates, early)
        peak = config.features.learning_rate
        self._rate = FallingRate(peak, 0, schedule.freeze_updates)
        self._refit_rate = FallingRate(_REFIT_SPEED * peak, 0, schedule.total_updates)
        self._batch_size = config.learner.batch_size
        self._rng = stream(config.seed, "features")
        self._optimiser = torch.optim.AdamW(phi.parameters(), weight_decay=_WEIGHT_DECAY)
        self._trainable = [item for item in phi.named_parameters() if item[1].requires_grad]
        self._reward_square_sum, self._rewarded_rows, self._rows_seen = 0.0, 0, 0

    def train(self, rows: Transitions, block: Batch, done: int) -> tuple[Tensor, dict[str, float]]:
        """Learn from a block that follows `done` updates. Returns its phi before, and metrics."""
        is_frozen = done >= self._schedule.freeze_updates
        self._phi.eval()
        with torch.no_grad():
            phi = self._phi.raw(block)
            self._require_finite(phi, done)
            if not self._phi.has_tasks:
                phi = self._whitened(phi, is_frozen)
        if not self._choose_parameters(is_frozen):
            return phi, spread(phi)
        self._phi.train(not is_frozen)
        losses = self._learn(rows, block, phi, done, is_frozen)
        self._phi.eval()
        self._require_finite(losses, done)
        return phi, spread(phi) | ({"features/loss": losses.mean().item()} if len(losses) else {})

    def state_dict(self) -> State:
        return {
            "rates": [vars(self._rate), vars(self._refit_rate)],
            "slowed_from": self._slowed_from,
            "optimiser": optimiser_state(self._optimiser),
            "totals": [self._reward_square_sum, self._rewarded_rows, self._rows_seen],
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State, done: int) -> None:
        rate, refit_rate = (FallingRate(**saved) for saved in state["rates"])
        self._rate = self._rate.continuing(rate, done)
        self._refit_rate = self._refit_rate.continuing(refit_rate, done)
        if done >= state["slowed_from"]:  # a longer run does not return to the early pace
            self._slowed_from = state["slowed_from"]
        load_optimiser_state(self._optimiser, state["optimiser"])
        self._reward_square_sum, self._rewarded_rows, self._rows_seen = state["totals"]
        self._rng.bit_generator.state = state["rng"]

    def _learn(
        self, rows: Transitions, block: Batch, phi: Tensor, done: int, is_frozen: bool
    ) -> Tensor:
        losses = []
        if self._phi.has_tasks:
            task, reward = self._labels(rows)
            w = task @ self._phi.task_map.detach().cpu().numpy()
            chance = chances(reward, fitted=(phi.cpu().numpy() * w).sum(1))
        rate = self._refit_rate if is_frozen else self._rate
        for update in range(done, done + len(rows) // self._batch_size):
            if update >= self._slowed_from and not is_frozen and update % _PSI_UPDATES_PER_UPDATE:
                continue
            if self._phi.has_tasks:
                batch: FeatureBatch = self._rewarded(block, task, reward, chance)
            else:
                start = (update - done) * self._batch_size
                batch = self._unrewarded(rows, block, slice(start, start + self._batch_size))
            self._optimiser.param_groups[0]["lr"] = rate.at(update)
            losses.append(self._step(batch))
        return torch.stack(losses) if losses else torch.zeros(0)

    def _require_finite(self, values: Tensor, done: int) -> None:
        if not values.isfinite().all():
            raise SfdistError(
                f"phi or its loss became NaN or infinite after update {done}. The rewards and "
                f"observations were finite, so look at features.kind={self._phi.name} and at "
                f"features.learning_rate ({self._rate.peak})"
            )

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

    def _step(self, batch: FeatureBatch) -> Tensor:
        self._optimiser.zero_grad()
        try:
            loss = self._phi.kind.loss(batch)
            if loss.requires_grad:
                loss.backward()
        except SfdistError:
            raise
        except Exception as error:
            raise user_code_failed(f"The loss of features.kind={self._phi.name}", error) from None
        self._optimiser.step()
        return loss.detach()

    def _labels(self, rows: Transitions) -> tuple[np.ndarray, np.ndarray]:
        """Each row's task at length one, and its reward in units of the rewards so far."""
        task = unit(rows.task)
        reward = (task * rows.cumulants.astype(np.float64)).sum(1)
        self._reward_square_sum += float(reward @ reward)
        self._rewarded_rows += int(np.count_nonzero(reward))
        if self._rewarded_rows:
            reward /= np.sqrt(self._reward_square_sum / self._rewarded_rows)
        return task, reward

    def _rewarded(
        self, block: Batch, task: np.ndarray, reward: np.ndarray, chance: np.ndarray
    ) -> RewardBatch:
        """Rows drawn by these chances, and weighted so that a random reward's mean stays right."""
        drawn = self._rng.choice(len(reward), self._batch_size, p=chance)
        rows, device = block[drawn], block.action.device
        tasks, rewards, weight = (
            torch.tensor(values[drawn], dtype=torch.float32, device=device)
            for values in (task, reward, 1 / (chance * len(chance)))
        )
        w = tasks @ self._phi.task_map
        return RewardBatch(
            rows.obs, rows.action, rows.next_obs, rows.terminated, w, rewards, weight
        )

    def _unrewarded(self, rows: Transitions, block: Batch, chosen: slice) -> FeatureBatch:
        batch = block[chosen]
        step = (batch.obs, batch.action, batch.next_obs, batch.terminated)
        if isinstance(rows, TransitionsWithGoals):
            return GoalBatch(*step, to_tensors(rows.later_obs[chosen], batch.action.device))
        return FeatureBatch(*step)

    def _whitened(self, raw: Tensor, is_frozen: bool) -> Tensor:
        self._rows_seen += len(raw)
        share = min(len(raw) / min(self._rows_seen, _MOMENT_MEMORY), 1)
        self._phi.moment.lerp_(raw.double().T @ raw.double() / len(raw), share)
        if not is_frozen:
            self._phi.whiten()
        return raw @ self._phi.whitening


def chances(reward: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """A quarter for the rewarded rows, a quarter for the others, and half by each row's error."""
    is_rewarded, error = reward != 0, np.abs(reward - fitted) + 1e-12
    balanced = 1 / np.where(is_rewarded, is_rewarded.sum(), (~is_rewarded).sum())
    return (balanced / balanced.sum() + error / error.sum()) / 2


def spread(phi: Tensor) -> dict[str, float]:
    """Figures in which a collapse shows. phi: [rows, d]"""
    squares = torch.linalg.eigvalsh((phi.T @ phi).double())
    return {
        "features/rank": float((squares > _RANK_THRESHOLD**2 * squares.max()).sum()),
        "features/scale": float(phi.square().mean().sqrt()),
    }
