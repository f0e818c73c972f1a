"""Half precision, kernels and compilation: quicker ways to the same update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sfdist.config.schema import Config

_LARGE_BLOCK_BYTES = 16 << 20
_NARROWEST_FOR_BF16 = 128  # below this, converting costs more than it saves


def precision_for(config: Config, device: torch.device) -> torch.dtype:
    """Emulated bf16 is many times slower than fp32, so `auto` takes it only where it is native."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    pays = is_native and max(config.network.hidden) >= _NARROWEST_FOR_BF16
    wanted = config.learner.precision
    return torch.bfloat16 if wanted == "bf16" or (wanted == "auto" and pays) else torch.float32


def suits_kernels(config: Config, device: torch.device) -> bool:
    return device.type == "cpu" and not config.learner.compile


def keep_freed_memory() -> None:
    """Else glibc hands an update's tensors back to the system, and faults them in for the next.

    It keeps up to twice the largest block that has been freed, if that was under 32 MiB.
    """
    torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)


class Compiled:
    """A function of tensors, compiled for its usual number of rows and eager for any other.

    On CUDA each call replays a graph, whose outputs the next call overwrites.
    """

    def __init__(self, function: Callable[..., Tensor], rows: int, device: torch.device) -> None:
        self._eager, self._rows = function, rows
        mode = "reduce-overhead" if device.type == "cuda" else None
        self._compiled = torch.compile(function, dynamic=False, mode=mode)

    def __call__(self, first: Tensor, *others: Any) -> Tensor:
        if len(first) != self._rows:
            return self._eager(first, *others)
        torch.compiler.cudagraph_mark_step_begin()
        return self._compiled(first, *others).clone()
