"""Everything that an agent has learned, and the description from which it is rebuilt."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.agent import gpi
from sfdist.agent.baselines import METHODS, Method, PerTaskNetwork, nearest
from sfdist.agent.batch import Batch
from sfdist.agent.features import build_features, learned_kind
from sfdist.agent.features.learned import LearnedPhi
from sfdist.agent.features.model import SampledModelFeatures
from sfdist.agent.networks import AbstractionFirst, DuelingHead, PsiNetwork, to_tensors
from sfdist.agent.tasks import TaskSampler, unit
from sfdist.agent.torch_state import as_arrays, as_tensors
from sfdist.base.errors import InputError
from sfdist.base.seeding import seeded_globals, stream
from sfdist.config.schema import (
    Baseline,
    CandidateChoice,
    Config,
    FeaturesConfig,
    NetworkConfig,
    TasksConfig,
)
from sfdist.data.transitions import EnvSpec, Transitions, Weights

_CHUNK_ROWS = 512
_SAME = 1 - 1e-5  # as a cosine


@dataclass(frozen=True)
class ModelSpec:
    env: EnvSpec
    network: NetworkConfig
    features: FeaturesConfig
    gamma: float
    candidates: CandidateChoice
    training_tasks: list[list[float]]  # unit vectors; without rewards, in phi's own space
    baseline: Baseline = "none"

    @classmethod
    def for_run(cls, config: Config, env: EnvSpec) -> Self:
        features = config.features
        if features.is_learned:
            dim = features.dim or learned_kind(features).default_dim or env.num_cumulants
            features = features.model_copy(update={"dim": dim})
        spec = cls(env, config.network, features, config.gamma, config.gpi.candidates, [])
        sampler = Model(spec).task_sampler(config.tasks)
        tasks = sampler.representatives(stream(config.seed, "candidates"), config.gpi.samples)
        return replace(spec, training_tasks=unit(tasks).tolist(), baseline=config.baseline)

    @property
    def method(self) -> Method:
        return METHODS[self.baseline]

    @property
    def dim(self) -> int:
        """Of phi."""
        return Model(self).features.dim

    def require_head_for(self, tasks: np.ndarray | None) -> None:
        """The nearest head would otherwise pass for one that was trained on the task."""
        if self.method.trains_on_tests and (
            tasks is None or (unit(tasks) @ np.transpose(self.training_tasks)).max(-1).min() < _SAME
        ):
            raise InputError("baseline=test_task plays only the tasks that it was trained on")

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "env": self.env.to_json(),
            "network": self.network.model_dump(mode="json"),
            "features": self.features.model_dump(mode="json"),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "env": EnvSpec.from_json(data["env"]),
            "network": NetworkConfig(**data["network"]),
            "features": FeaturesConfig(**data["features"]),
        }
        return cls(**data | parts)


class Model(nn.Module):
    """The one policy that collectors, RLlib and a loaded agent all run."""

    training_tasks: Tensor

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__()
        self.spec = spec
        with seeded_globals(seed):
            self.features = build_features(spec.env, spec.features, spec.network, spec.gamma)
            self.psi = _build_psi(spec, self.features.dim)
            if spec.features.source and (states := self.state_features):
                dim, width = spec.features.dim or 0, spec.network.hidden[0]
                self.psi.encoder = AbstractionFirst(states, dim, self.psi.encoder, width)
        self.register_buffer("training_tasks", torch.tensor(spec.training_tasks), persistent=False)
        self.eval()

    @property
    def state_features(self) -> nn.Module | None:
        """The network f of Model Features."""
        kind = getattr(self.features, "kind", None)
        return kind.states if isinstance(kind, SampledModelFeatures) else None

    def task_sampler(self, config: TasksConfig) -> TaskSampler:
        """Of the tasks that are trained on. Features that know no reward have their own."""
        if self.spec.method.is_per_task:
            config = TasksConfig(kind="fixed", fixed=self.spec.training_tasks)
        if self.features.has_tasks:
            return TaskSampler(config, self.spec.env.num_cumulants)
        return TaskSampler(TasksConfig(kind="sphere"), self.features.dim)

    @torch.no_grad()
    def phi(self, rows: Transitions) -> np.ndarray:
        """The features [rows, d] of any number of steps."""
        if not isinstance(self.features, LearnedPhi):
            return rows.cumulants
        parts = (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))
        return torch.cat([self.features(Batch.of(part, "cpu")) for part in parts]).numpy()

    @torch.no_grad()
    def training_candidates(self) -> Tensor:
        return self.features.directions(self.training_tasks)

    @torch.no_grad()
    def action_values(
        self, obs: list[Tensor], w: Tensor, candidates: CandidateChoice | Tensor | None = None
    ) -> Tensor:
        """GPI's values [batch, actions] for unit w [batch, d], over unit z [batch, n, d]."""
        if self.spec.method.is_scalar:
            return self.psi(obs, w[:, None])[:, 0, :, 0]
        return gpi.action_values(self.psi(obs, self._candidates(w, candidates)), w)

    @torch.no_grad()
    def best_candidate(self, obs: list[Tensor], w: Tensor, choice: CandidateChoice) -> Tensor:
        """The z [batch, d] of the policy that is worth most for w from here on."""
        z = self._candidates(w, choice)
        z = self.training_tasks[nearest(z, self.training_tasks)]
        return gpi.best_policy(self.psi(obs, z), w, z)

    def weights(self) -> Weights:
        return as_arrays(self.state_dict())

    def load_weights(self, weights: Weights) -> None:
        self.load_state_dict(as_tensors(weights))

    def start_from(self, features: Weights) -> None:
        """Take the features of another run, but for what belongs to its MDP."""
        if isinstance(self.features, LearnedPhi) and features:
            is_refitted = self.features.is_refitted
            shared = {k: torch.tensor(v) for k, v in features.items() if not is_refitted(k)}
            own = {k: v for k, v in self.features.state_dict().items() if is_refitted(k)}
            try:
                self.features.load_state_dict(shared | own)
            except RuntimeError as error:
                raise InputError(f"features.source: its weights do not fit: {error}") from None
            if isinstance(self.psi.encoder, AbstractionFirst) and self.state_features:
                self.psi.encoder.states.load_state_dict(self.state_features.state_dict())

    def _candidates(self, w: Tensor, candidates: CandidateChoice | Tensor | None) -> Tensor:
        if not self.spec.method.uses_gpi:
            return w[:, None]
        if isinstance(candidates, Tensor):
            return candidates
        choice = candidates or self.spec.candidates
        return gpi.candidates_for(choice, w, self.training_candidates())


def _build_psi(spec: ModelSpec, dim: int) -> DuelingHead:
    if spec.method.is_per_task:
        return PerTaskNetwork(spec.env, torch.tensor(spec.training_tasks), spec.network)
    return PsiNetwork(spec.env, dim, spec.network, spec.method.is_scalar)


def require_whole_state(spec: ModelSpec, obs: np.ndarray) -> None:
    """Only weights travel, so an encoder with other random state would differ in every actor."""
    trained, copy = Model(spec, seed=1), Model(spec, seed=2)
    copy.load_weights(trained.weights())
    with torch.no_grad():
        encoded = [model.psi.encoder(to_tensors(obs)) for model in (trained, copy)]
    if not torch.allclose(encoded[0], encoded[1], equal_nan=True):
        raise InputError(
            f"network.encoder: two copies of {spec.network.encoder} with the same state_dict give "
            "different outputs. Keep random tensors with register_buffer, and add noise only in "
            "training mode"
        )
    cumulants = np.zeros((len(obs), spec.env.num_cumulants), np.float32)
    steps = Transitions.of_steps(obs, np.zeros(len(obs), np.int64), obs[::-1], cumulants)
    if not np.allclose(trained.phi(steps), copy.phi(steps), equal_nan=True):
        raise InputError(
            f"features.kind: two copies of {spec.features.kind} with the same state_dict give "
            "different features. Keep random tensors with register_buffer"
        )
