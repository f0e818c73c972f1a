"""How the baselines act and learn. docs/baselines.md describes each."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sfdist.agent.branches import may_be_any
from sfdist.agent.continuous import ActorModel
from sfdist.agent.model import Candidates, Model, ModelSpec
from sfdist.agent.policy import Choice, unit
from sfdist.base.errors import InputError
from sfdist.config.schema import Config, NetworkConfig, NonNegative, TasksConfig
from sfdist.config.values import Count
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec, Weights
from sfdist.learning.method import Run
from sfdist.learning.tasks import TaskSampler, around
from sfdist.methods.actor_critic import ActorCritic
from sfdist.methods.usfa import Usfa
from sfdist.nets.encoders import build_encoder
from sfdist.nets.memory import Carry
from sfdist.nets.precision import Trunk
from sfdist.nets.psi import DuelingPsi, ScaledPsi, hidden_layers

_SAME = 1 - 1e-5  # as a cosine


class PerTaskPsi(DuelingPsi):
    """A shared trunk and a head for each task. Any `z` stands for its nearest task."""

    tasks: Tensor

    def __init__(self, spec: EnvSpec, tasks: Tensor, config: NetworkConfig) -> None:
        super().__init__(config.hidden[-1], spec.actions.size, tasks.shape[1], heads=len(tasks))
        self.encoder = build_encoder(spec.observations, config)
        self.trunk = Trunk(*hidden_layers(config.hidden))
        self.register_buffer("tasks", tasks, persistent=False)

    def of_choices(self, state: Tensor, z: Tensor) -> Tensor:
        return self.decode(state, z[:, None]).squeeze(1)

    def decode(self, state: Tensor, z: Tensor) -> Tensor:
        """One pass serves every z."""
        every = self.read_out(self.trunk(state))
        return every[torch.arange(len(z), device=z.device)[:, None], nearest(z, self.tasks)]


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


class UvfaActorModel(UvfaModel, ActorModel):
    """TD3 with the task as an input."""

    def psi_of_action(self, obs: Observations, z: Tensor, action: Tensor) -> Tensor:
        return self.successor_features(obs, z)


class PerTaskModel(Model):
    """GPI over the successor features of the training tasks (Barreto et al. 2017)."""

    def build_psi(self, env: EnvSpec) -> ScaledPsi:
        return PerTaskPsi(env, torch.tensor(self.spec.training_tasks), self.spec.network)

    def inherited(self, source: Self) -> Weights:
        """Each head begins as that of the nearest earlier task."""
        weights, earlier = source.weights(), source.training_tasks
        chosen = nearest(self.training_tasks, earlier).numpy()
        for name in "psi.head.weight", "psi.head.bias":
            heads = np.stack(np.split(weights[name], len(earlier)))
            weights[name] = np.concatenate(heads[chosen])
        return weights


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


class Printed(Usfa):
    """Algorithm 1 of Borsa et al. (2019): a Gaussian z, and psi neither scaled nor bounded."""

    @dataclass(frozen=True)
    class Settings(Usfa.Settings):
        softness: NonNegative = 0.0
        longest_repeat: Count = 1

    may_be_captured = True
    value_loss_weight = 0.0

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model, run)
        self.window, self.play = 1, replace(self.play, redraw=0, epsilon_range=1)

    def candidates(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        played = unit(tasks[:, :1])
        noise = rng.standard_normal(tasks[:, 1:].shape, dtype=np.float32)
        return np.concatenate([played, played + self.config.learner.z_spread * noise], axis=1)

    def draw_z(self, batch: Batch) -> Tensor:
        return around(batch.task, self.config.learner.z_spread)

    def adapt_scale(self, phi: Tensor, terminated: Tensor) -> None:
        pass


class Uvfa(Usfa):
    """Q-learning on rewards relabelled for each z: q is psi of the reward itself."""

    may_be_captured = True

    @classmethod
    def model_class(cls, spec: ModelSpec) -> type[Model]:
        return UvfaActorModel if spec.env.is_continuous else UvfaModel

    def features_and_weights(self, phi: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        return (phi * z).sum(1, keepdim=True), torch.ones_like(z[:, :1])


class UvfaActorCritic(Uvfa, ActorCritic):
    may_be_captured = True


class PerTask(Usfa):
    """Each z is one of the training tasks, and so trains that task's head."""

    may_be_captured = True

    @classmethod
    def defaults(cls, config: Config, env: EnvSpec) -> dict[str, Any]:
        return {"learner.z_spread": 0.0}

    @classmethod
    def model_class(cls, spec: ModelSpec) -> type[Model]:
        return PerTaskModel

    @classmethod
    def played_tasks(cls, config: Config, model: Model) -> TaskSampler:
        tasks = TasksConfig(kind="fixed", fixed=model.spec.training_tasks)
        return TaskSampler(tasks, model.spec.env.num_cumulants)

    def draw_z(self, batch: Batch) -> Tensor:
        return self.z_tasks(len(batch))


class BestAtStart(PerTask):
    may_be_captured = True

    @classmethod
    def model_class(cls, spec: ModelSpec) -> type[Model]:
        return BestAtStartModel


class TestTask(PerTask):
    may_be_captured = True

    @classmethod
    def model_class(cls, spec: ModelSpec) -> type[Model]:
        return TestTaskModel

    @classmethod
    def training_tasks(
        cls, config: Config, model: Model, test_tasks: np.ndarray | None
    ) -> np.ndarray:
        if test_tasks is None:
            raise InputError("baseline: test_task needs test tasks that weigh the cumulants")
        return test_tasks


def nearest(z: Tensor, tasks: Tensor) -> Tensor:
    """z: [..., d], tasks: [n, d] -> indices [...]"""
    return (z[..., None, :] - tasks).square().sum(-1).argmin(-1)
