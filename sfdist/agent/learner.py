"""Trains psi, and phi if it is learned, from replayed rows. Needs torch and numpy alone."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from sfdist.agent.batch import Batch
from sfdist.agent.features.learned import LearnedPhi
from sfdist.agent.features.learner import FeatureLearner
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.networks import on_device
from sfdist.agent.psi_learner import PsiLearner
from sfdist.agent.schedule import Schedule
from sfdist.agent.tasks import around, relabel, unit
from sfdist.agent.traces import trace_starts
from sfdist.base.errors import SfdistError
from sfdist.base.seeding import draw_seed, global_state, set_global_state, stream
from sfdist.base.state import State
from sfdist.config.schema import Config
from sfdist.data.transitions import Transitions, Weights

_ROWS_PER_NEAR_GOAL = 4
_GOAL_POOL, _OFFERED_SHARE = 256, 1 / 8


class Learner:
    def __init__(
        self, config: Config, spec: ModelSpec, schedule: Schedule, device: str, source: Weights
    ) -> None:
        self._config, self._trace_steps = config.learner, config.trace_steps
        self._method = spec.method
        self._schedule = schedule
        self._device = torch.device(device)
        self._rng = stream(config.seed, "learner")
        self.model = Model(spec, draw_seed(self._rng))
        self.model.start_from(source)
        self.model.to(self._device)
        self._tasks = self.model.task_sampler(config.tasks)
        self._features = None
        if isinstance(self.model.features, LearnedPhi):
            self._features = FeatureLearner(self.model.features, config, schedule)
        self._psi = PsiLearner(self.model.psi, config, schedule)
        self.model.train()
        self.updates = 0

    def train(self, rows: Transitions) -> dict[str, float]:
        """One update for each `batch_size` rows. Returns the mean of their metrics."""
        block, size = Batch.of(rows, self._device), self._config.batch_size
        updates = math.ceil(len(rows) / size)
        with _without_denormals():
            phi, metrics = block.cumulants, dict[str, float]()
            if self._features:
                phi, metrics = self._features.train(rows, block, self.updates)
            skipped = min(max(self._schedule.warmup_updates - self.updates, 0), updates)
            self.updates += skipped
            if skipped == updates:
                return metrics
            trace = on_device(trace_starts(rows, self._trace_steps), self._device)
            z, i = self._policy_indices(rows, block, phi)[trace], slice(skipped * size, None)
            results = self._psi.train(block[i], phi[i], z[i], trace[i], self.updates)
        self.updates += len(results)
        self._require_finite(results)
        vector_loss, value_loss, value = results.mean(0).tolist()
        return metrics | {
            "learner/vector_loss": vector_loss,
            "learner/value_loss": value_loss,
            "learner/mean_value": value,
            "learner/learning_rate": self._psi.rate.at(self.updates),
        }

    def state_dict(self) -> State:
        """All but the model's weights, which are saved as the agent."""
        return self._psi.state_dict() | {
            "updates": self.updates,
            "features": self._features.state_dict() if self._features else None,
            "rng": self._rng.bit_generator.state,
            "global_rngs": global_state(),
        }

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        self._psi.load_state_dict(state, self.updates)
        if self._features:
            self._features.load_state_dict(state["features"], self.updates)
        self._rng.bit_generator.state = state["rng"]
        set_global_state(state["global_rngs"])

    @torch.no_grad()
    def _policy_indices(self, rows: Transitions, block: Batch, phi: Tensor) -> Tensor:
        """A fresh z for each row. Without tasks, a goal stands in for the one that was played."""
        features, spread = self.model.features, self._config.z_spread
        if self._method.is_printed:
            return on_device(around(rows.task, spread, self._rng), self._device)
        if self._method.is_per_task:
            z = unit(self._tasks.sample(self._rng, len(rows)))
        elif isinstance(features, LearnedPhi) and not features.has_tasks:
            goals = self._goals(features, block, phi).cpu().numpy()
            z = relabel(goals, self._tasks, spread / math.sqrt(features.dim), self._rng)
        else:
            z = relabel(rows.task, self._tasks, spread, self._rng)
        return features.directions(on_device(z, self._device))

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

    def _require_finite(self, results: Tensor) -> None:
        failed = (~results.isfinite().all(1)).nonzero()
        if len(failed):
            update = self.updates - len(results) + int(failed[0]) + 1
            raise SfdistError(
                f"the learner's psi loss became NaN or infinite at update {update}. The rewards "
                "and observations were finite, so look at learner.learning_rate "
                f"({self._config.learning_rate}), at rewards beyond 1e15 and at network.encoder"
            )


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """Adam's moments for unused weights decay into denormals, on which a CPU crawls."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
