"""The model that the methods of zero-shot RL share."""

from typing import Any

import torch
from torch import Tensor, nn

from sfdist.agent.continuous import ActorModel
from sfdist.agent.model import Model, ModelSpec
from sfdist.data.transitions import EnvSpec
from sfdist.nets.actor_critic import Encoded, state_encoder
from sfdist.nets.own_psi import PsiSpec
from sfdist.nets.towers import ContinuousTowers, DiscreteTowers, tower_actor

_RECENT_Z = 256


class TowerModel(Model):
    recent_z: Tensor  # some that were trained lately, for collectors to play; zero at first

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__(spec, seed)
        self.register_buffer("recent_z", torch.zeros(_RECENT_Z, self.features.dim))

    def build_psi(self, env: EnvSpec) -> Any:
        return self.build_towers(self.features.dim, self.build_encoder(env))

    def build_encoder(self, env: EnvSpec) -> Encoded:
        return state_encoder(env, self.spec.network, self.spec.settings["waves"])

    def build_towers(self, dim: int, encoder: Encoded) -> Any:
        """Twins that predict a discounted sum of `dim` numbers."""
        env, network = self.spec.env, self.spec.network
        kind = ContinuousTowers if env.is_continuous else DiscreteTowers
        towers = kind(env, self.features.dim, dim, network, encoder)
        towers.scale.fill_(self.spec.settings["output_scale"])
        return towers

    @property
    def _encoded_width(self) -> int:
        return self.psi.width  # type: ignore[return-value]


class TowerActorModel(TowerModel, ActorModel):
    def build_actor(self) -> nn.Module:
        dim, entries = self.features.dim, self.spec.env.actions.size
        spec = PsiSpec(self.psi.width, dim, dim, entries, is_continuous=True)
        return tower_actor(spec, self.spec.network.hidden)
