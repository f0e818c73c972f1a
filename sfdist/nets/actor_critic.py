"""The networks for continuous actions: an actor pi(s, z), and twin critics psi(s, a, z)."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sfdist.config.schema import NetworkConfig
from sfdist.data.observations import ObservationLayout
from sfdist.data.tensors import Observations
from sfdist.data.transitions import EnvSpec
from sfdist.nets.encoders import Encoder, build_encoder
from sfdist.nets.encoders.vectors import with_changes
from sfdist.nets.own_psi import CheckedPsi, PsiSpec
from sfdist.nets.precision import Trunk, full_precision
from sfdist.nets.psi import ScaledPsi
from sfdist.nets.standardiser import Standardiser

TWINS = 2
Encoded = tuple[nn.Module, int]  # an encoder, and the width of the state that it gives
_MOST_WAVED_ENTRIES = 8  # in more dimensions, so few waves would only be noise
_FREQUENCY = 3.5  # a wave's typical radians for one standard deviation


class FloatEncoder(Encoder):
    """Vectors of floats, standardised and side by side. It has no weights to learn."""

    def __init__(self, layout: ObservationLayout) -> None:
        sizes = [math.prod(leaf.shape) for leaf in layout.leaves]
        super().__init__(layout, [Standardiser(size) for size in sizes])
        self.width, self._are_stacks = sum(sizes), list(map(layout.is_stack, layout.leaves))

    def forward(self, leaves: Observations) -> Tensor:
        parts = [
            scale((with_changes(leaf) if is_stack else leaf).reshape(len(leaf), -1))
            for scale, leaf, is_stack in zip(self, leaves, self._are_stacks, strict=True)
        ]
        return torch.cat(parts, dim=1)


class WaveEncoder(FloatEncoder):
    """Adds random Fourier features, with which a network can make a value jump at a wall."""

    frequencies: Tensor

    def __init__(self, layout: ObservationLayout, waves: int) -> None:
        super().__init__(layout)
        spread = _FREQUENCY / math.sqrt(self.width)
        self.register_buffer("frequencies", spread * torch.randn(self.width, waves))
        self.width += 2 * waves

    def forward(self, leaves: Observations) -> Tensor:
        values = super().forward(leaves)
        with full_precision(values):
            phase = values @ self.frequencies
        return torch.cat([values, phase.sin(), phase.cos()], dim=1)


class Perceptron(nn.Module):
    """Its output starts at zero. Hardswish is nearly as smooth as SiLU, at a fifth of the cost."""

    def __init__(self, inputs: int, hidden: list[int], outputs: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in pairwise([inputs, *hidden]):
            layers += [nn.Linear(before, after), nn.LayerNorm(after), nn.Hardswish()]
        self.trunk, self.head = Trunk(*layers), nn.Linear(hidden[-1], outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.head(self.trunk(torch.cat(inputs, dim=-1)))


class Actor(Perceptron):
    """From a state and z to an action before its tanh. It is half as wide as a critic."""

    def __init__(self, inputs: int, hidden: list[int], outputs: int) -> None:
        super().__init__(inputs, [max(width // 2, min(width, 64)) for width in hidden], outputs)


class Critics(ScaledPsi):
    """Two estimates of psi (Fujimoto et al. 2018), on one encoder that the actor reads too."""

    can_end: Tensor  # whether any step that it learned from was terminal

    def __init__(
        self,
        spec: EnvSpec,
        z_dim: int,
        dim: int,
        config: NetworkConfig,
        encoder: Encoded | None = None,
    ) -> None:
        super().__init__(dim)
        self.register_buffer("can_end", torch.tensor(False))
        self.encoder, self.width = encoder or state_encoder(spec, config)
        sizes = PsiSpec(self.width, z_dim, dim, spec.actions.size, is_continuous=True)
        self.twins = nn.ModuleList(self.build_twin(sizes, config) for _ in range(TWINS))

    @property
    def learns_encoder(self) -> bool:
        return not isinstance(self.encoder, FloatEncoder)

    def of_twins(
        self, state: Tensor, z: Tensor, action: Tensor, twins: slice = slice(None)
    ) -> Tensor:
        """state: [..., width], z: [..., d], action: [..., entries] -> [twins, ..., d]"""
        each = [twin(state, z, action) for twin in list(self.twins)[twins]]
        return torch.stack(each) * self.scale

    def of_action(self, state: Tensor, z: Tensor, action: Tensor) -> Tensor:
        return self.of_twins(state, z, action).mean(0)

    def heads(self) -> list[nn.Linear]:
        return [twin.head for twin in self.twins if isinstance(twin, Perceptron)]

    def build_twin(self, spec: PsiSpec, config: NetworkConfig) -> nn.Module:
        if ":" in config.psi:
            return CheckedPsi(spec, config)
        return Perceptron(spec.width + spec.z_dim + spec.num_actions, config.hidden, spec.dim)


def state_encoder(spec: EnvSpec, config: NetworkConfig, waves: int = 0) -> Encoded:
    """Beside continuous actions, vectors of floats are only standardised."""
    # A GRU needs a wider state than a few floats to work in.
    keeps_floats = spec.is_continuous and config.memory != "gru"
    layout = spec.observations
    if (
        keeps_floats
        and ":" not in config.encoder
        and all(_is_vector(layout, x) for x in layout.leaves)
    ):
        floats = FloatEncoder(layout)
        if waves and floats.width <= _MOST_WAVED_ENTRIES:
            floats = WaveEncoder(layout, waves)
        return floats, floats.width
    width = config.hidden[0]
    return nn.Sequential(build_encoder(layout, config), nn.LayerNorm(width), nn.Tanh()), width


def _is_vector(layout: ObservationLayout, leaf: Any) -> bool:
    return np.dtype(leaf.dtype).kind == "f" and len(leaf.shape) - layout.is_stack(leaf) < 2
