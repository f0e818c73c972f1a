"""GPI for continuous actions: each candidate's actor proposes one, and the critics choose."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist.agent.branches import may_be_any
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.policy import Choice
from sfdist.agent.region import is_outside
from sfdist.base.seeding import seeded_globals
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec
from sfdist.nets.actor_critic import Actor, Critics, state_encoder

_REACH = 0.4  # of the way from w to a candidate; a critic misjudges actions far from its own
_MARGIN = 0.05  # of a typical value; where an episode can end, a small gain is not worth the risk


class ActorModel(Model):
    """The `Model` for continuous actions. Its `psi` is a pair of critics, beside an `actor`."""

    psi: Critics

    def __init__(self, spec: ModelSpec, seed: int = 0) -> None:
        super().__init__(spec, seed)
        with seeded_globals(seed + 1):
            self.actor = self.build_actor()
        self.eval()

    def build_psi(self, env: EnvSpec) -> Critics:
        encoder = state_encoder(env, self.spec.network, self.spec.waves)
        return Critics(env, self.features.dim, self._psi_dim, self.spec.network, encoder)

    def build_actor(self) -> nn.Module:
        """A module from a state and z to an action before its tanh."""
        inputs = self.psi.width + self.features.dim
        return Actor(inputs, self.spec.network.hidden, self.spec.env.actions.size)

    @property
    def _encoded_width(self) -> int:
        return self.psi.width

    @torch.no_grad()
    def own_actions(self, obs: Observations, z: Tensor) -> Tensor:
        """With no GPI, and so no critic. z: [batch, d] -> [batch, entries]"""
        return self.act(self.psi.encode(obs), z)

    def act(self, state: Tensor, z: Tensor, mask: Tensor | None = None) -> Tensor:
        """state: [..., width], z: [..., d] -> [..., entries]"""
        return self.support.confine(state, self.actor(state, z).tanh())

    @torch.no_grad()
    def successor_features(self, obs: Observations, z: Tensor) -> Tensor:
        """Of z's own action: [batch, d]"""
        return self.psi_of_action(obs, z, self.own_actions(obs, z))

    @torch.no_grad()
    def psi_of_action(self, obs: Observations, z: Tensor, action: Tensor) -> Tensor:
        return self.psi.bounded(self.psi.of_action(self.psi.encode(obs), z, action))

    def _proposals(self, obs: Observations, z: Tensor) -> tuple[Tensor, Tensor]:
        """The state and each candidate's action, as [batch, n, ...]."""
        state = self.psi.encode(obs)[:, None].expand(-1, z.shape[1], -1)
        return state, self.act(state, z)

    def _gpi(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None = None) -> Choice:
        """argmax_i w . psi(s, pi(s, z_i), z_i)"""
        state, actions = self._proposals(obs, z)
        psi = self.psi.bounded(self.psi.of_action(state, z, actions))
        best = self.policy.greedy(psi[:, :, None], w)
        return best._replace(action=actions[torch.arange(len(w)), best.candidate])

    def _trusted(self, obs: Observations, z: Tensor, w: Tensor, mask: Tensor | None) -> Choice:
        """The task's own action, unless both of its own critics prefer that of a z nearby.

        A maximum over each candidate's own psi would pick up the error between different z. That
        plain GPI is kept for a w outside the trained region, whose own critics mean little.
        """
        # Its own is found apart, so that it is that of `task` to the last bit.
        state, own = self._proposals(obs, z[:, :1])
        near = functional.normalize(w[:, None].lerp(z[:, 1:], _REACH), dim=-1)
        state, rows = state.expand(-1, z.shape[1], -1), torch.arange(len(w))
        actions = torch.cat([own, self.act(state[:, 1:], near)], dim=1)
        psi = self.psi.bounded(self.psi.of_twins(state, w[:, None].expand_as(z), actions))
        values = (psi * w[:, None]).sum(-1)
        gain, best = (values - values[..., :1]).amin(0).max(1)
        margin = _MARGIN * self.psi.can_end * (w * self.psi.scale).norm(dim=1)
        candidate = best * (gain > margin)
        forecast = psi.mean(0)[rows, candidate]
        choice = Choice(actions[rows, candidate], candidate, forecast, (forecast * w).sum(1))
        if may_be_any(outside := is_outside(self.trust(w))):
            plain = self._gpi(obs, z[:, 1:], w)
            return plain._replace(candidate=plain.candidate + 1).where(outside, choice)
        return choice
