"""Everything that an agent has learned, and the description from which it is rebuilt."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.agent import gpi
from sfdist.agent.features import build_features
from sfdist.agent.networks import PsiNetwork, to_tensors
from sfdist.agent.tasks import TaskSampler, unit
from sfdist.config.schema import CandidateChoice, Config, FeaturesConfig, NetworkConfig
from sfdist.errors import InputError
from sfdist.seeding import seeded_globals, stream
from sfdist.transitions import EnvSpec, Weights


@dataclass(frozen=True)
class ModelSpec:
    env: EnvSpec
    network: NetworkConfig
    features: FeaturesConfig
    gamma: float
    candidates: CandidateChoice
    training_tasks: list[list[float]]  # unit vectors

    @classmethod
    def for_run(cls, config: Config, env: EnvSpec) -> Self:
        sampler = TaskSampler(config.tasks, env.num_cumulants)
        tasks = sampler.representatives(stream(config.seed, "candidates"), config.gpi.samples)
        choice = config.gpi.candidates
        return cls(env, config.network, config.features, config.gamma, choice, unit(tasks).tolist())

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
            self.features = build_features(spec.env, spec.features)
            self.psi = PsiNetwork(spec.env, self.features.dim, spec.network)
        self.register_buffer("training_tasks", torch.tensor(spec.training_tasks), persistent=False)
        self.eval()

    @torch.no_grad()
    def action_values(
        self, obs: list[Tensor], w: Tensor, candidates: CandidateChoice | Tensor | None = None
    ) -> Tensor:
        """GPI's values [batch, actions] for unit w [batch, d], over unit z [batch, n, d]."""
        if not isinstance(candidates, Tensor):
            choice = candidates or self.spec.candidates
            candidates = gpi.candidates_for(choice, w, self.training_tasks)
        return gpi.action_values(self.psi(obs, candidates), w)

    def weights(self) -> Weights:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}

    def load_weights(self, weights: Weights) -> None:
        self.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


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
