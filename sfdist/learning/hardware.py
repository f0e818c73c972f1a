"""Ways to make an update faster, of which no method knows."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import nn

from sfdist.config.schema import Config
from sfdist.nets.precision import Trunk

_LARGE_BLOCK_BYTES = 16 << 20
_MOST_COMPILED_FORMS = 256
_NARROWEST_FOR_BF16 = 128  # below this, converting costs more than it saves


def precision_for(config: Config, device: torch.device) -> torch.dtype:
    # Emulated bf16 is many times slower than fp32, so `auto` takes it only where it is native.
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    pays = is_native and max(config.network.hidden) >= _NARROWEST_FOR_BF16
    wanted = config.learner.precision
    return torch.bfloat16 if wanted == "bf16" or (wanted == "auto" and pays) else torch.float32


def compile_layers(networks: Iterable[nn.Module]) -> None:
    """All trunks share one function, so torch's own limit would leave most of them uncompiled."""
    import torch._dynamo  # it is slow to import

    torch._dynamo.config.recompile_limit = _MOST_COMPILED_FORMS
    for module in (each for network in networks for each in network.modules()):
        if isinstance(module, Trunk):
            module.compile_layers()


def keep_freed_memory() -> None:
    """glibc keeps up to twice the largest freed block of under 32 MiB.

    Without one, it hands an update's tensors back to the system, and faults them in again.
    """
    torch.empty(_LARGE_BLOCK_BYTES, dtype=torch.uint8)


@contextlib.contextmanager
def without_denormals() -> Iterator[None]:
    """Adam's moments for unused weights decay into denormals, on which a CPU crawls."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
