"""Refuses what cannot fit in memory, before the kernel would kill the run without a word."""

from itertools import pairwise
from pathlib import Path

import psutil
import torch

from sfdist.agent.psi import PsiNetwork
from sfdist.base.errors import InputError
from sfdist.config.schema import Config
from sfdist.data.transitions import EnvSpec

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Online, target, gradient and SOAP's three; then a snapshot, a collector and the evaluator.
_COPIES_OF_A_WEIGHT = 9
_COPIES_OF_AN_ACTIVATION = 4
_FLOAT_BYTES = 4


def machine_bytes() -> int:
    limits = (path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text != "max")])


def require_room_for_replay(rows: int, needed: int) -> None:
    _require(needed, f"replay.capacity: a shard of {rows:,} rows needs")


def require_room_for_networks(config: Config, env: EnvSpec) -> None:
    """An estimate. It leaves out a user's encoder and counts a learned phi as a second psi."""
    hidden, batch_size = config.network.hidden, config.learner.batch_size
    is_own = ":" in config.network.encoder
    weights = sum(before * after for before, after in pairwise([1, *hidden]))
    if not is_own and weights < machine_bytes():  # beyond that, torch's own counts may overflow
        with torch.device("meta"):
            dim = config.features.dim or env.num_cumulants
            psi = PsiNetwork(env, dim, dim, config.network)
        weights = sum(parameter.numel() for parameter in psi.parameters())
    weights *= 1 + config.features.is_learned
    needed = weights * _COPIES_OF_A_WEIGHT * _FLOAT_BYTES
    _require(needed, f"network.hidden: training {weights:,} weights needs about")
    row_bytes = sum(hidden) * _COPIES_OF_AN_ACTIVATION * _FLOAT_BYTES
    needed += batch_size * (row_bytes + 2 * env.observations.dtype.itemsize)
    _require(needed, f"learner.batch_size: an update on {batch_size:,} rows needs about")


def _require(needed: int, complaint: str) -> None:
    if needed > (memory := machine_bytes()):
        raise InputError(
            f"{complaint} {needed / 1e9:,.1f} GB, but its machine has {memory / 1e9:,.1f} GB"
        )
