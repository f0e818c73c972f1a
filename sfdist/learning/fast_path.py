"""Half precision and compilation: quicker ways to the same update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sfdist.config.schema import Config

_LARGE_BLOCK_BYTES = 16 << 20
_NARROWEST_FOR_BF16 = 128  # below this, converting costs more than it saves


class FastPath:
    def __init__(self, config: Config, device: torch.device) -> None:
        self._device, self._compiles = device, config.learner.compile
        # Emulated bf16 is many times slower than fp32, so `auto` takes it only where it is native.
        if device.type == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = torch.cpu._is_avx512_bf16_supported()
        pays = is_native and max(config.network.hidden) >= _NARROWEST_FOR_BF16
        wanted = config.learner.precision
        self._uses_bf16 = wanted == "bf16" or (wanted == "auto" and pays)
        # glibc keeps up to twice the largest freed block of under 32 MiB. Without this, it hands an
        # update's tensors back to the system, and faults them in again for the next.
        torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, self._uses_bf16)

    def compiled(self, function: Callable[..., Tensor], rows: int) -> Callable[..., Tensor]:
        """If the run asks for it, compiled for its usual number of rows and eager for others."""
        if not self._compiles:
            return function
        mode = "reduce-overhead" if self._device.type == "cuda" else None
        compiled = torch.compile(function, dynamic=False, mode=mode)

        def call(first: Tensor, *others: Any) -> Tensor:
            if len(first) != rows:
                return function(first, *others)
            torch.compiler.cudagraph_mark_step_begin()
            return compiled(first, *others).clone()  # the next replay of a CUDA graph overwrites it

        return call
