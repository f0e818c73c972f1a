"""Trains psi, and phi if it is learned, from replayed rows. Needs torch and numpy alone."""

import contextlib
import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from sfdist.agent import losses
from sfdist.agent.batch import Batch
from sfdist.agent.features.learned import LearnedPhi
from sfdist.agent.features.learner import FeatureLearner
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.schedule import FallingRate, Schedule
from sfdist.agent.tasks import relabel
from sfdist.agent.torch_state import as_arrays, as_tensors, load_optimiser_state, optimiser_state
from sfdist.config.schema import Config
from sfdist.errors import SfdistError
from sfdist.seeding import draw_seed, global_state, set_global_state, stream
from sfdist.state import State
from sfdist.transitions import Transitions, Weights

_WEIGHT_DECAY = 0.05
_SCALE_MEMORY = 1000  # updates
_SMALLEST_SCALE = 1e-12
_ROWS_PER_NEAR_GOAL = 4
_GOAL_POOL, _OFFERED_SHARE = 256, 1 / 8


class Learner:
    def __init__(
        self, config: Config, spec: ModelSpec, schedule: Schedule, device: str, source: Weights
    ) -> None:
        self._config = config.learner
        self._gamma = config.gamma
        self._schedule = schedule
        self._rate = FallingRate(
            config.learner.learning_rate, schedule.warmup_updates, schedule.total_updates
        )
        self._device = torch.device(device)
        self._rng = stream(config.seed, "learner")
        self.model = Model(spec, draw_seed(self._rng))
        self.model.start_from(source)
        self.model.to(self._device)
        self._tasks = self.model.task_sampler(config.tasks)
        self._features = None
        if isinstance(self.model.features, LearnedPhi):
            self._features = FeatureLearner(self.model.features, config, schedule)
        self._target = copy.deepcopy(self.model.psi).requires_grad_(False)
        self.model.train()
        self._optimiser = torch.optim.AdamW(
            self.model.psi.parameters(), weight_decay=_WEIGHT_DECAY, fused=True
        )
        self._online_state = _float_state(self.model.psi)
        self._target_state = _float_state(self._target)
        self._target_square = torch.zeros(self.model.features.dim, device=self._device)
        self.updates = 0

    def train(self, rows: Transitions) -> dict[str, float]:
        """One update for each `batch_size` rows. Returns the mean of their metrics."""
        block, size = Batch.of(rows, self._device), self._config.batch_size
        batches = [slice(start, start + size) for start in range(0, len(rows), size)]
        with _without_denormals():
            phi, metrics = block.cumulants, dict[str, float]()
            if self._features:
                phi, metrics = self._features.train(rows, block, self.updates)
            skipped = min(max(self._schedule.warmup_updates - self.updates, 0), len(batches))
            self.updates += skipped
            if skipped == len(batches):
                return metrics
            z = self._policy_indices(rows, block, phi)
            self._rescale(phi)
            results = torch.stack([self._update(block[i], phi[i], z[i]) for i in batches[skipped:]])
        self._require_finite(results)
        vector_loss, value_loss, value = results.mean(0).tolist()
        return metrics | {
            "learner/vector_loss": vector_loss,
            "learner/value_loss": value_loss,
            "learner/mean_value": value,
            "learner/learning_rate": self._rate.at(self.updates),
        }

    def state_dict(self) -> State:
        """All but the model's weights, which are saved as the agent."""
        return {
            "updates": self.updates,
            "rate": vars(self._rate),
            "target": as_arrays(self._target.state_dict()),
            "target_square": self._target_square.cpu().numpy().copy(),
            "optimiser": optimiser_state(self._optimiser),
            "features": self._features.state_dict() if self._features else None,
            "rng": self._rng.bit_generator.state,
            "global_rngs": global_state(),
        }

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        self._rate = self._rate.continuing(FallingRate(**state["rate"]), self.updates)
        self._target.load_state_dict(as_tensors(state["target"]))
        self._target_square.copy_(torch.tensor(state["target_square"]))
        load_optimiser_state(self._optimiser, state["optimiser"])
        if self._features:
            self._features.load_state_dict(state["features"], self.updates)
        self._rng.bit_generator.state = state["rng"]
        set_global_state(state["global_rngs"])

    @torch.no_grad()
    def _policy_indices(self, rows: Transitions, block: Batch, phi: Tensor) -> Tensor:
        """A fresh z for each row. Without tasks, a goal stands in for the one that was played."""
        features, spread = self.model.features, self._config.z_spread
        if isinstance(features, LearnedPhi) and not features.has_tasks:
            goals = self._goals(features, block, phi).cpu().numpy()
            z = relabel(goals, self._tasks, spread / math.sqrt(features.dim), self._rng)
        else:
            z = relabel(rows.task, self._tasks, spread, self._rng)
        return features.directions(torch.tensor(z, device=self._device))

    def _goals(self, features: LearnedPhi, block: Batch, phi: Tensor) -> Tensor:
        """The `w` of another row's state: for some rows, the most alike of a few.

        Every value rests on the last steps to the goal, which chance alone would seldom train. A
        row's own later states would not do, as they would make psi count on luck.
        """
        goals = features.goal_weights(phi)[self._rng.permutation(len(phi))]
        rows = block[slice(None, None, _ROWS_PER_NEAR_GOAL)]
        here = features(replace(rows, next_obs=rows.obs))
        likeness = here @ goals[:_GOAL_POOL].T
        offered = torch.tensor(self._rng.random(likeness.shape) < _OFFERED_SHARE, device=phi.device)
        goals[::_ROWS_PER_NEAR_GOAL] = goals[likeness.masked_fill(~offered, -math.inf).argmax(1)]
        return goals

    def _update(self, batch: Batch, phi: Tensor, z: Tensor) -> Tensor:
        psi, one_z = self.model.psi, z[:, None]
        with torch.no_grad():
            next_psi = self._target(batch.next_obs, one_z)[:, 0]
        target = losses.td_target(phi, batch.terminated, z, next_psi, self._gamma)
        predicted = losses.of_action(psi(batch.obs, one_z)[:, 0], batch.action)
        vector_loss, value_loss = losses.td_losses(predicted, target, z, psi.scale)

        self._optimiser.zero_grad()
        (vector_loss + self._config.value_loss_weight * value_loss).backward()
        self._optimiser.param_groups[0]["lr"] = self._rate.at(self.updates)
        self._optimiser.step()
        self.updates += 1

        with torch.no_grad():
            torch._foreach_lerp_(self._target_state, self._online_state, self._config.target_rate)
            share = 1 / min(self.updates - self._schedule.warmup_updates, _SCALE_MEMORY)
            self._target_square.lerp_(target.square().mean(0), share)
            return torch.stack([vector_loss, value_loss, (predicted * z).sum(-1).mean()])

    def _rescale(self, phi: Tensor) -> None:
        """Each feature's unit is the size of its recent targets.

        The coming phi is a floor under it, so that a first rare reward is no huge error.
        """
        square = self._target_square.maximum(phi.square().mean(0))
        scale = square.sqrt().clamp(min=_SMALLEST_SCALE)
        self.model.psi.rescale(scale)
        self._target.rescale(scale)

    def _require_finite(self, results: Tensor) -> None:
        failed = (~results.isfinite().all(1)).nonzero()
        if len(failed):
            update = self.updates - len(results) + int(failed[0]) + 1
            raise SfdistError(
                f"the learner's psi loss became NaN or infinite at update {update}. The rewards "
                "and observations were finite, so look at learner.learning_rate "
                f"({self._config.learning_rate}), at rewards beyond 1e15 and at network.encoder"
            )


def _float_state(network: torch.nn.Module) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """Adam's moments for unused weights decay into denormals, on which a CPU crawls."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
