"""What a machine can give. What cannot fit is refused before the kernel kills the run unheard."""

import resource
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

import psutil
import torch
from gymnasium import spaces

from sfdist.agent.baselines import build_model
from sfdist.agent.features.phi import learned_kind
from sfdist.agent.model import ModelSpec
from sfdist.base.errors import InputError
from sfdist.config.schema import Config, FeaturesConfig, NetworkConfig
from sfdist.data.observations import ObservationLayout
from sfdist.data.transitions import EnvSpec
from sfdist.training.pacing import observations_in_a_row

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_COPIES_TO_PLAN = 4  # of each weight, in the checks before a run
# Online, target, gradient and SOAP's three; then a snapshot, and the head's own sums.
_COPIES_TO_TRAIN = 11
_COPIES_OF_AN_ACTIVATION = 4
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Footprint:
    """An estimate. It leaves out a user's networks, and counts a learned phi as a second psi."""

    weights: int
    outputs: int  # of psi for one row: actions times features
    batch_size: int
    row_bytes: int

    @classmethod
    def of(cls, config: Config, env: EnvSpec) -> Self:
        features, hidden, network = config.features, config.network.hidden, config.network
        dim = env.num_cumulants
        if features.is_learned and features.kind != "model":
            dim = features.dim or learned_kind(features).default_dim or dim
        outputs, plain = (1 + env.actions.size) * dim, replace(env, num_cumulants=dim)
        network = network.model_copy(update={"psi": "auto"})
        if ":" in network.encoder:
            network = NetworkConfig(hidden=hidden)
            plain = replace(plain, observations=ObservationLayout(spaces.Discrete(1)))
        if env.is_continuous:
            outputs = 2 * dim + env.actions.size
        weights = sum(before * after for before, after in pairwise([1, *hidden, outputs]))
        if weights < machine_bytes():  # beyond that, torch's own counts may overflow
            tasks = [[0.0] * dim] * len(config.tasks.fixed or range(config.gpi.samples))
            spec = ModelSpec(plain, network, FeaturesConfig(), 1, "both", tasks, config.baseline)
            with torch.device("meta"):
                weights = sum(each.numel() for each in build_model(spec).parameters())
        floats = (sum(hidden) + outputs // 2) * _COPIES_OF_AN_ACTIVATION
        row_bytes = (
            floats * _FLOAT_BYTES + observations_in_a_row(config) * env.observations.dtype.itemsize
        )
        return cls(
            weights * (1 + features.is_learned), outputs, config.learner.batch_size, row_bytes
        )

    def require_room_to_plan(self) -> None:
        require_memory(self.weights * _COPIES_TO_PLAN * _FLOAT_BYTES, f"{self._weights} need about")

    def require_room_to_train(self, device: str) -> None:
        """Call it on the learner's machine."""
        needed = self.weights * _COPIES_TO_TRAIN * _FLOAT_BYTES
        require_memory(needed, f"{self._weights} need, to be trained, about", device)
        needed += self.batch_size * self.row_bytes
        complaint = f"learner.batch_size: an update on {self.batch_size:,} rows needs about"
        require_memory(needed, complaint, device)

    @property
    def _weights(self) -> str:
        outputs = f"with {self.outputs:,} outputs for the actions times the features"
        return f"network.hidden: {self.weights:,} weights, {outputs},"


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
