"""The interface of a kind of learned features. docs/extending.md shows a whole one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from sfdist.config.schema import NetworkConfig
from sfdist.data.actions import FactoredActions
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec
from sfdist.nets.encoders import build_encoder
from sfdist.nets.psi import hidden_layers


class FeatureSpec:
    """The sizes that a kind is built for, and networks in the run's own style."""

    def __init__(self, env: EnvSpec, network: NetworkConfig, dim: int, gamma: float) -> None:
        self._env, self._network = env, network
        self.dim, self.gamma = dim, gamma
        self.num_actions, self.task_dim = env.actions.size, env.num_cumulants
        self.is_continuous = env.is_continuous  # then `num_actions` counts an action's entries
        self.is_factored = isinstance(env.actions, FactoredActions)  # then, all dimensions' values
        self.width = network.hidden[0]

    def encoder(self, width: int | None = None) -> nn.Module:
        """Observations -> [batch, width]"""
        network = self._network.model_copy(update={"hidden": [width or self.width]})
        return build_encoder(self._env.observations, network)

    def action_encoder(self) -> nn.Module:
        """Actions -> [batch, width]"""
        kind = nn.EmbeddingBag if self.is_factored else nn.Embedding
        return (nn.Linear if self.is_continuous else kind)(self.num_actions, self.width)

    def head(self, size: int) -> nn.Sequential:
        """[batch, width] -> [batch, size]"""
        hidden = self._network.hidden
        return nn.Sequential(*hidden_layers(hidden), nn.Linear(hidden[-1], size))


@dataclass(frozen=True)
class FeatureBatch:
    """All that a kind may learn from. The cumulants are not in it."""

    obs: Observations
    action: Tensor
    next_obs: Observations
    terminated: Tensor


@dataclass(frozen=True)
class RewardBatch(FeatureBatch):
    w: Tensor  # [batch, dim], for the task that was played
    reward: Tensor  # [batch], of that task; of size one on average where it is not zero
    weight: Tensor  # [batch]; rewarded rows are drawn more often, and this undoes it in a mean


@dataclass(frozen=True)
class GoalBatch(FeatureBatch):
    later_obs: Observations  # from later in the same episode


class Features(nn.Module, ABC):
    """The base class of your own kind of learned features, which `features.kind` names.

    It has a `forward` and a `loss`, and its class attributes say what it learns from.
    """

    needs_rewards: ClassVar[bool] = False
    needs_goals: ClassVar[bool] = False
    reads_only_next_obs: ClassVar[bool] = False  # then a task can be inferred from states alone
    default_dim: ClassVar[int | None] = 96  # None: one for each weight of a task
    # Parameters that belong to one MDP, so are neither frozen nor transferred.
    refitted: ClassVar[tuple[str, ...]] = ()

    def __init__(self, spec: FeatureSpec) -> None:
        super().__init__()
        self.dim = spec.dim

    @abstractmethod
    def forward(self, obs: Observations, action: Tensor, next_obs: Observations) -> Tensor:
        """phi: [batch, dim]"""

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The scalar to minimise."""
