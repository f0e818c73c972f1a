"""The passes of psi in an update, with half precision, compilation or kernels where they pay."""

from collections.abc import Callable

import torch
from torch import Tensor

from sfdist.agent.policy import of_action
from sfdist.agent.psi import PsiNetwork, ScaledPsi
from sfdist.config.schema import Config
from sfdist.data.actions import Actions
from sfdist.data.tensors import Observations

_LARGE_BLOCK_BYTES = 16 << 20
_NARROWEST_FOR_BF16 = 128  # below this, converting costs more than it saves

Backward = Callable[[Tensor], None]  # takes the gradient of an output, once in each update
Predict = Callable[[slice], tuple[Tensor, Backward]]  # the psi [rows, d] of some rows' own actions


class Passes:
    """By the network's own modules, with autograd."""

    def __init__(self, network: ScaledPsi, precision: torch.dtype) -> None:
        self._network, self._uses_bf16 = network, precision == torch.bfloat16

    def precision(self, beside: Tensor) -> torch.autocast:
        return torch.autocast(beside.device.type, torch.bfloat16, self._uses_bf16)

    def psi(self, obs: Observations, z: Tensor) -> Tensor:
        """For a target, as it need not carry a gradient. z: [batch, d] -> [batch, actions, d]"""
        with self.precision(z):
            return self._network(obs, z[:, None]).squeeze(1)

    def taken(self, obs: Observations, z: Tensor, action: Tensor) -> Predict:
        def predict(i: slice) -> tuple[Tensor, Backward]:
            psi = of_action(self.psi([leaf[i] for leaf in obs], z[i]), action[i])
            return psi.detach(), psi.backward

        return predict


class CompiledPasses(Passes):
    """Compiled for the usual number of rows, and eager for any other."""

    def __init__(self, network: ScaledPsi, precision: torch.dtype, rows: int) -> None:
        super().__init__(network, precision)
        mode = "reduce-overhead" if network.scale.is_cuda else None
        self._compiled, self._rows = torch.compile(super().psi, dynamic=False, mode=mode), rows

    def psi(self, obs: Observations, z: Tensor) -> Tensor:
        if len(z) != self._rows:
            return super().psi(obs, z)
        torch.compiler.cudagraph_mark_step_begin()
        return self._compiled(obs, z).clone()  # the next replay of a CUDA graph overwrites it


def precision_for(config: Config, network: ScaledPsi) -> torch.dtype:
    # Emulated bf16 is many times slower than fp32, so `auto` takes it only where it is native.
    if network.scale.is_cuda:
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    pays = is_native and max(config.network.hidden) >= _NARROWEST_FOR_BF16
    wanted = config.learner.precision
    return torch.bfloat16 if wanted == "bf16" or (wanted == "auto" and pays) else torch.float32


def passes_for(config: Config, actions: Actions, network: ScaledPsi, rows: int) -> Passes:
    precision = precision_for(config, network)
    # glibc keeps up to twice the largest freed block of under 32 MiB. Without this, it hands an
    # update's tensors back to the system, and faults them in again for the next.
    torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)
    if config.learner.compile:
        return CompiledPasses(network, precision, rows // config.learner.count)
    # The kernels never call `forward`, so they would train a subclass as if it were this class.
    # They read one row of psi for an action, where a factored one has several.
    if type(network) is not PsiNetwork or network.scale.is_cuda or actions.shape:
        return Passes(network, precision)
    from sfdist.learning.fused import FusedPasses  # only a learner pays for importing Numba

    return FusedPasses(network, precision)
