"""How the baselines act. docs/baselines.md describes each."""

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.agent.branches import may_be_any
from sfdist.agent.continuous import ActorModel, UvfaActorModel
from sfdist.agent.encoders import build_encoder
from sfdist.agent.memory import Carry
from sfdist.agent.model import Candidates, Model, ModelSpec
from sfdist.agent.policy import Choice, unit
from sfdist.agent.psi import DuelingPsi, ScaledPsi, hidden_layers
from sfdist.agent.routed import routed_kind
from sfdist.base.errors import InputError
from sfdist.config.schema import Baseline, NetworkConfig
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec

_SAME = 1 - 1e-5  # as a cosine


class PerTaskPsi(DuelingPsi):
    """A shared trunk and a head for each task. Any `z` stands for its nearest task."""

    tasks: Tensor

    def __init__(self, spec: EnvSpec, tasks: Tensor, config: NetworkConfig) -> None:
        super().__init__(config.hidden[-1], spec.actions.size, tasks.shape[1], heads=len(tasks))
        self.encoder = build_encoder(spec.observations, config)
        self.trunk = nn.Sequential(*hidden_layers(config.hidden))
        self.register_buffer("tasks", tasks, persistent=False)

    def decode(self, state: Tensor, z: Tensor) -> Tensor:
        every = self.read_out(self.trunk(state))
        return every[torch.arange(len(z))[:, None], nearest(z, self.tasks)]


class UvfaModel(Model):
    """q(s, a, w) (Schaul et al. 2015), held as the psi of one feature: the reward itself."""

    _psi_dim = 1

    @torch.no_grad()
    def choose(
        self,
        obs: Observations,
        w: Tensor,
        candidates: Candidates = None,
        mask: Tensor | None = None,
    ) -> Choice:
        return self._gpi(obs, w[:, None], torch.ones_like(w[:, :1]), mask)

    def successor_features(self, obs: Observations, z: Tensor) -> Tensor:
        raise InputError("agent.successor_features: baseline=uvfa learns values, and no psi")


class PerTaskModel(Model):
    """GPI over the successor features of the training tasks (Barreto et al. 2017)."""

    def _build_psi(self, env: EnvSpec) -> ScaledPsi:
        return PerTaskPsi(env, torch.tensor(self.spec.training_tasks), self.spec.network)


class BestAtStartModel(PerTaskModel):
    """Follows the one policy that is worth most for w at the episode's first observation."""

    def blank(self, count: int) -> Carry:
        return super().blank(count) | {"z": torch.zeros(count, self.features.dim)}

    def _choose_in_episode(
        self,
        obs: Observations,
        w: Tensor,
        carry: Carry,
        candidates: Candidates,
        mask: Tensor | None,
    ) -> tuple[Choice, Carry]:
        z, has_begun = carry["z"], carry["z"].any(1, keepdim=True)
        if may_be_any(~has_begun):
            offered = self._candidates(
                w, self.spec.candidates if candidates is None else candidates
            )
            z = z.where(has_begun, self._best_policy(obs, offered, w, mask))
        choice = self.choose(obs, z, "task", mask)
        return choice._replace(value=(choice.psi * w).sum(1)), carry | {"z": z}

    def _best_policy(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None) -> Tensor:
        z = self.training_tasks[nearest(z, self.training_tasks)]
        masks = None if mask is None else mask.repeat_interleave(z.shape[1], 0)
        own = self.policy.greedy(
            self._bounded_psi(obs, z).flatten(0, 1)[:, None], z.flatten(0, 1), masks
        )
        return z[torch.arange(len(z)), (own.psi.view_as(z) * w[:, None]).sum(-1).argmax(1)]


class TestTaskModel(PerTaskModel):
    """Has a head for each test task, and follows it with no GPI."""

    def require_playable(self, tasks: np.ndarray | None) -> None:
        """The nearest head would otherwise pass for one that was trained on the task."""
        own = np.transpose(self.spec.training_tasks)
        if tasks is None or (unit(tasks) @ own).max(-1).min() < _SAME:
            raise InputError("baseline=test_task plays only the tasks that it was trained on")

    def choose(
        self,
        obs: Observations,
        w: Tensor,
        candidates: Candidates = None,
        mask: Tensor | None = None,
    ) -> Choice:
        return super().choose(obs, w, "task", mask)


_MODELS: dict[Baseline, type[Model]] = {
    "none": Model,
    "printed": Model,
    "uvfa": UvfaModel,
    "per_task": PerTaskModel,
    "best_at_start": BestAtStartModel,
    "test_task": TestTaskModel,
}
_CONTINUOUS_MODELS: dict[Baseline, type[Model]] = {"none": ActorModel, "uvfa": UvfaActorModel}


def build_model(spec: ModelSpec, seed: int = 0) -> Model:
    if spec.landmarks:
        return routed_kind(spec)(spec, seed)
    return (_CONTINUOUS_MODELS if spec.env.is_continuous else _MODELS)[spec.baseline](spec, seed)


def nearest(z: Tensor, tasks: Tensor) -> Tensor:
    """z: [..., d], tasks: [n, d] -> indices [...]"""
    return (z[..., None, :] - tasks).square().sum(-1).argmin(-1)
