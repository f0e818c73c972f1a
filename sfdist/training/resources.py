"""What a machine can give. What cannot fit is refused before the kernel kills the run unheard."""

import resource
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import torch
from torch import nn

from sfdist.agent.model import ModelSpec, build_model, method_named
from sfdist.base import plugins
from sfdist.base.errors import InputError, SfdistError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_COPIES_TO_PLAN = 4  # of each weight, in the checks before a run
# Online, target, gradient and SOAP's three; then a snapshot, and the head's own sums.
_COPIES_TO_TRAIN = 11
_COPIES_OF_AN_ACTIVATION = 2
_FLOAT_BYTES = 4
_SHARE_OF_GPU_FOR_REPLAY = 0.5


@dataclass(frozen=True)
class Footprint:
    """The size of the run's own model, which is built on the meta device and so takes no room."""

    weights: int
    head: int  # the outputs of psi's last layer, where that is known
    row_bytes: int  # what a row of a batch takes on its way through the model

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        _import_parts(spec)
        try:
            with torch.device("meta"):
                model = build_model(spec)
        except SfdistError:  # a user's network may need real values; any fault recurs when built
            return cls(0, 0, 0)
        except RuntimeError as error:  # torch's own count of the weights overflows
            raise InputError(f"network.hidden: the network cannot be built: {error}") from None
        widths = [each.out_features for each in model.modules() if isinstance(each, nn.Linear)]
        frames = (spec.network.memory_steps or 1) if spec.network.memory == "stack" else 1
        observations = (1 + frames) * spec.env.observations.dtype.itemsize
        activations = sum(widths) * _COPIES_OF_AN_ACTIVATION * _FLOAT_BYTES
        weights = sum(each.numel() for each in model.parameters())
        head = max((each.out_features for each in model.psi.heads()), default=0)
        return cls(weights, head, observations + activations)

    def require_room_to_plan(self) -> None:
        require_memory(self.weights * _COPIES_TO_PLAN * _FLOAT_BYTES, f"{self._weights} need about")

    def require_room_to_train(self, batch_size: int, device: str) -> None:
        """Call it on the learner's machine."""
        needed = self.weights * _COPIES_TO_TRAIN * _FLOAT_BYTES
        require_memory(needed, f"{self._weights} need, to be trained, about", device)
        needed += batch_size * self.row_bytes
        complaint = f"learner.batch_size: an update on {batch_size:,} rows needs about"
        require_memory(needed, complaint, device)

    @property
    def _weights(self) -> str:
        head = f", with {self.head:,} outputs (about the actions times the features),"
        return f"network.hidden: {self.weights:,} weights{head * bool(self.head)}"


def _import_parts(spec: ModelSpec) -> None:
    """A tensor that a user's module makes as it is imported must be a real one."""
    method_named(spec.method)
    parts = {"features.kind": spec.features.kind}
    parts |= {"network.encoder": spec.network.encoder, "network.psi": spec.network.psi}
    for key, path in parts.items():
        if ":" in path:
            plugins.resolve(path, key)


def has_room_for_replay(size: int, device: str) -> bool:
    """A CPU has no other place for it."""
    return device != "cuda" or size <= _SHARE_OF_GPU_FOR_REPLAY * torch.cuda.mem_get_info()[0]


def require_memory(needed: int, complaint: str, device: str = "cpu") -> None:
    is_gpu = device == "cuda"
    memory = torch.cuda.get_device_properties(0).total_memory if is_gpu else machine_bytes()
    if needed > memory:
        owner = "GPU" if is_gpu else "machine"
        raise InputError(
            f"{complaint} {needed / 1e9:,.1f} GB, "
            f"but the limit on its {owner} is {memory / 1e9:,.1f} GB"
        )


def machine_bytes() -> int:
    """The least of the machine's memory, its container's limit and what `ulimit -v` leaves."""
    texts = (path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
    limits = [psutil.virtual_memory().total, *(int(text) for text in texts if text != "max")]
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(cap - psutil.Process().memory_info().vms)
    return min(limits)


def why_no_gpu() -> str | None:
    """A GPU that is there may still be Apple's, too old for this torch, or short of a driver."""
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no CUDA device"
    try:
        (torch.ones(1, device="cuda") * 2).item()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None
