"""Trains psi from replayed rows. Needs torch and numpy alone."""

import contextlib
import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from sfdist.agent import losses
from sfdist.agent.batch import Batch
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.tasks import TaskSampler, relabel
from sfdist.config.schema import Config
from sfdist.errors import SfdistError
from sfdist.seeding import draw_seed, stream
from sfdist.transitions import Transitions

_WARMUP_UPDATES = 100
_FINAL_RATE_SHARE = 0.01
_WEIGHT_DECAY = 0.05
_SCALE_MEMORY = 1000  # updates
_SMALLEST_SCALE = 1e-12


class Learner:
    def __init__(self, config: Config, spec: ModelSpec, total_updates: int, device: str) -> None:
        self._config = config.learner
        self._gamma = config.gamma
        self._total_updates = total_updates
        self._device = torch.device(device)
        self._rng = stream(config.seed, "learner")
        self._tasks = TaskSampler(config.tasks, spec.env.num_cumulants)
        self.model = Model(spec, draw_seed(self._rng)).to(self._device)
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
        block = Batch.of(rows, self._device)
        z = torch.tensor(
            relabel(rows.task, self._tasks, self._config.z_spread, self._rng), device=self._device
        )
        with torch.no_grad():
            phi = self.model.features(block)
        self._rescale(phi)
        size = self._config.batch_size
        batches = (slice(start, start + size) for start in range(0, len(rows), size))
        with _without_denormals():
            results = torch.stack([self._update(block[i], phi[i], z[i]) for i in batches])
        self._require_finite(results)
        vector_loss, value_loss, value = results.mean(0).tolist()
        return {
            "learner/vector_loss": vector_loss,
            "learner/value_loss": value_loss,
            "learner/mean_value": value,
            "learner/learning_rate": self._learning_rate(),
        }

    def _update(self, batch: Batch, phi: Tensor, z: Tensor) -> Tensor:
        psi, one_z = self.model.psi, z[:, None]
        with torch.no_grad():
            next_psi = self._target(batch.next_obs, one_z)[:, 0]
        target = losses.td_target(phi, batch.terminated, z, next_psi, self._gamma)
        predicted = losses.of_action(psi(batch.obs, one_z)[:, 0], batch.action)
        vector_loss, value_loss = losses.td_losses(predicted, target, z, psi.scale)

        self._optimiser.zero_grad()
        (vector_loss + self._config.value_loss_weight * value_loss).backward()
        self._optimiser.param_groups[0]["lr"] = self._learning_rate()
        self._optimiser.step()
        self.updates += 1

        with torch.no_grad():
            torch._foreach_lerp_(self._target_state, self._online_state, self._config.target_rate)
            self._target_square.lerp_(target.square().mean(0), 1 / min(self.updates, _SCALE_MEMORY))
            return torch.stack([vector_loss, value_loss, (predicted * z).sum(-1).mean()])

    def _rescale(self, phi: Tensor) -> None:
        """Each feature's unit is the size of its recent targets.

        The coming phi is a floor under it, so that a first rare reward is no huge error.
        """
        square = self._target_square.maximum(phi.square().mean(0))
        scale = square.sqrt().clamp(min=_SMALLEST_SCALE)
        self.model.psi.rescale(scale)
        self._target.rescale(scale)

    def _learning_rate(self) -> float:
        warmed = min((self.updates + 1) / _WARMUP_UPDATES, 1)
        left = max(1 - self.updates / self._total_updates, _FINAL_RATE_SHARE)
        return self._config.learning_rate * warmed * left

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
