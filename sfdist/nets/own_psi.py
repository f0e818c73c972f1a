"""A user's own network for psi. docs/extending.md shows a whole one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from sfdist.base import plugins
from sfdist.base.errors import InputError, user_code_failed
from sfdist.config.schema import NetworkConfig
from sfdist.data.transitions import EnvSpec
from sfdist.nets.encoders import build_encoder
from sfdist.nets.psi import DiscretePsi


@dataclass(frozen=True)
class PsiSpec:
    """The sizes that a network is built for."""

    width: int  # of the state
    z_dim: int
    dim: int  # of psi
    num_actions: int  # the choices, or for continuous actions their entries
    is_continuous: bool


class Psi(nn.Module, ABC):
    """The base class of your own network for psi, which `network.psi` names.

    It maps the encoded observation to successor features, each in units of its typical size.
    """

    def __init__(self, spec: PsiSpec) -> None:
        super().__init__()
        self.spec = spec

    @abstractmethod
    def forward(self, state: Tensor, z: Tensor) -> Tensor:
        """state: [batch, width], z: [batch, z_dim] -> [batch, num_actions, dim]

        With continuous actions it also gets action: [batch, num_actions], and gives [batch, dim].
        """


class OwnPsi(DiscretePsi):
    def __init__(self, env: EnvSpec, z_dim: int, dim: int, config: NetworkConfig) -> None:
        super().__init__(dim)
        self.encoder = build_encoder(env.observations, config)
        self.network = CheckedPsi(
            PsiSpec(config.hidden[0], z_dim, dim, env.actions.size, False), config
        )

    def of_choices(self, state: Tensor, z: Tensor) -> Tensor:
        return self.network(state, z) * self.scale


class CheckedPsi(nn.Module):
    """Gives the user's network one batch axis, and names it in any failure."""

    def __init__(self, spec: PsiSpec, config: NetworkConfig) -> None:
        super().__init__()
        self._path = config.psi
        self._shape = [spec.dim] if spec.is_continuous else [spec.num_actions, spec.dim]
        self.module = plugins.construct(config.psi, "network.psi", spec, config.psi_kwargs)
        if not isinstance(self.module, Psi):
            raise InputError(f"network.psi: {self._path} must be a subclass of sfdist.Psi")

    def forward(self, *inputs: Tensor) -> Tensor:
        rows = [each.flatten(0, -2) for each in inputs]
        try:
            psi = self.module(*rows)
        except Exception as error:
            raise user_code_failed(f"network.psi={self._path}", error) from None
        if not isinstance(psi, Tensor) or list(psi.shape) != [len(rows[0]), *self._shape]:
            found = list(psi.shape) if isinstance(psi, Tensor) else type(psi).__name__
            raise InputError(
                f"network.psi: for a batch of {len(rows[0])}, {self._path} must return a tensor "
                f"{[len(rows[0]), *self._shape]}, not {found}"
            )
        return psi.unflatten(0, inputs[0].shape[:-1])
