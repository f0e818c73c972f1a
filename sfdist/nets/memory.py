"""What psi sees where an observation is not the whole state. None of it depends on z."""

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.config.schema import NetworkConfig
from sfdist.data.batch import Batch
from sfdist.data.tensors import Observations, to_tensors
from sfdist.data.transitions import EnvSpec
from sfdist.nets.recurrence import unroll

Carry = dict[str, Tensor]  # from step to step, with a row for each episode; zero at its start


class Memory(nn.Module):
    """Remembers nothing."""

    def __init__(self, env: EnvSpec, steps: int) -> None:
        super().__init__()
        self._env, self._steps = env, steps
        self.layout = env.observations  # of what the encoder is given

    def around(self, encoder: nn.Module, width: int) -> nn.Module:
        """From the encoder of `layout`, the module that takes what is seen to [batch, width]."""
        return encoder

    def blank(self, count: int) -> Carry:
        return {}

    def step(self, obs: Observations, carry: Carry) -> tuple[Observations, Carry]:
        """While acting: what psi sees, and what is carried on."""
        return obs, carry

    def with_action(self, carry: Carry, action: Tensor) -> Carry:
        """Notes the action that was then taken."""
        return carry

    def before(self, batch: Batch) -> Observations:
        """While learning: what psi saw before each step."""
        return batch.obs

    def after(self, batch: Batch) -> Observations:
        return batch.next_obs


class FrameStack(Memory):
    """The last few observations, oldest first. Before an episode's start, its first stands in."""

    def __init__(self, env: EnvSpec, steps: int) -> None:
        super().__init__(env, steps)
        self.layout = env.observations.stacked(steps)

    def blank(self, count: int) -> Carry:
        records = np.zeros((count, self._steps - 1), self._env.observations.dtype)
        frames = dict(zip(self.layout.fields, to_tensors(records), strict=True))
        return frames | {"has_begun": torch.zeros(count)}

    def step(self, obs: Observations, carry: Carry) -> tuple[Observations, Carry]:
        stacks, fields = [], self.layout.fields
        for field, leaf in zip(fields, obs, strict=True):
            newest, has_begun = leaf[:, None], carry["has_begun"].view(-1, *[1] * leaf.ndim) > 0
            stacks.append(torch.cat([carry[field].where(has_begun, newest), newest], dim=1))
        kept = {field: stack[:, 1:] for field, stack in zip(fields, stacks, strict=True)}
        return stacks, carry | kept | {"has_begun": torch.ones_like(carry["has_begun"])}

    def before(self, batch: Batch) -> Observations:
        pairs = zip(batch.earlier_obs or [], batch.obs, strict=True)
        return [torch.cat([earlier, now[:, None]], dim=1) for earlier, now in pairs]

    def after(self, batch: Batch) -> Observations:
        leaves = zip(batch.earlier_obs or [], batch.obs, batch.next_obs, strict=True)
        return [torch.cat([old[:, 1:], now[:, None], new[:, None]], 1) for old, now, new in leaves]


class Gru(Memory):
    """A GRU (Cho et al. 2014) over the encoded observations and the actions between them.

    psi sees the encoded observation beside the GRU's state, so what needs no memory is learned as
    fast as without.
    """

    def around(self, encoder: nn.Module, width: int) -> nn.Module:
        self.encoder, self._units = encoder, max(width // 2, min(width, 64))
        self.action = nn.Linear(self._env.actions.size, width, bias=False)
        self.norm, self.gru = nn.LayerNorm(width), nn.GRU(width, self._units)
        # Units start with time scales of up to a sequence (Tallec and Ollivier 2018).
        with torch.no_grad():
            self.gru.get_parameter("bias_hh_l0").chunk(3)[1].uniform_(1, self._steps).log_()
        return _ReadOut(self._units, width)

    def blank(self, count: int) -> Carry:
        actions = self._env.actions.size
        return {"hidden": torch.zeros(count, self._units), "action": torch.zeros(count, actions)}

    def step(self, obs: Observations, carry: Carry) -> tuple[Observations, Carry]:
        encoded = self.encoder(obs)
        inputs = self._inputs(encoded, carry["action"])
        hidden = torch.gru_cell(inputs, carry["hidden"], *self.gru.parameters())
        return [encoded, hidden], carry | {"hidden": hidden}

    def with_action(self, carry: Carry, action: Tensor) -> Carry:
        return carry | {"action": self._coded(action)}

    def before(self, batch: Batch) -> Observations:
        encoded, last = self.encoder(batch.obs), self._coded(batch.action).roll(1, 0)
        inputs = self._inputs(encoded, last * batch.follows[:, None])
        return [encoded, unroll(self.gru, inputs, batch.follows, batch.window)]

    def after(self, batch: Batch) -> Observations:
        carry = {"hidden": self.before(batch)[1], "action": self._coded(batch.action)}
        return self.step(batch.next_obs, carry)[0]

    def _coded(self, action: Tensor) -> Tensor:
        if action.is_floating_point():
            return action
        zeros = torch.zeros(len(action), self._env.actions.size, device=action.device)
        return zeros.scatter_(1, action.view(len(action), -1), 1)

    def _inputs(self, encoded: Tensor, last_action: Tensor) -> Tensor:
        return self.norm(encoded + self.action(last_action)).relu()


class _ReadOut(nn.Linear):
    def forward(self, seen: Observations) -> Tensor:  # type: ignore[override]
        encoded, hidden = seen
        return encoded + super().forward(hidden)


def build_memory(env: EnvSpec, network: NetworkConfig) -> Memory:
    kind = {"none": Memory, "stack": FrameStack, "gru": Gru}[network.memory]
    return kind(env, network.memory_steps or 1)
