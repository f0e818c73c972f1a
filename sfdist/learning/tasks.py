"""Where training tasks come from, and the policy indices `z` that are drawn around them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sfdist.agent.model import Model
from sfdist.agent.policy import unit
from sfdist.agent.region import TrainedRegion
from sfdist.base import plugins
from sfdist.base.errors import InputError, user_code_failed
from sfdist.base.seeding import draw_seed, seeded_globals, stream
from sfdist.config.schema import Config, TasksConfig
from sfdist.config.values import Distribution
from sfdist.data.tensors import Observations

_POOL = 4096  # of a user's tasks, drawn afresh for each block
_CENTRES = 256  # draws that stand for a distribution of unknown shape
_REWARDED_ENTRIES, _STEEPEST = 3, 2.0


class TaskSampler:
    """Draws tasks [count, dim] from the sphere, the simplex, a list or a user's sampler."""

    def __init__(self, config: TasksConfig, dim: int) -> None:
        self.dim = dim
        self._kind = config.kind
        self.is_never_negative = config.kind == "simplex"
        self.is_everywhere = config.kind == "sphere"
        self.is_custom = ":" in config.kind
        self.fixed: np.ndarray | None = None
        self._custom: Callable[[np.random.Generator, int], Any] | None = None
        if config.kind == "fixed":
            listed = config.fixed or np.eye(dim).tolist()
            self.fixed = as_tasks(listed, dim, "tasks.fixed").astype(np.float32)
        elif self.is_custom:
            with seeded_globals(0):
                self._custom = plugins.construct(config.kind, "tasks.kind", dim, config.kwargs)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        if self.fixed is not None:
            return self.fixed[rng.integers(len(self.fixed), size=count)]
        if self._kind == "sphere":
            return unit(rng.standard_normal((count, self.dim))).astype(np.float32)
        if self._custom is None:
            return rng.dirichlet(np.ones(self.dim), size=count).astype(np.float32)
        try:
            with seeded_globals(draw_seed(rng)):  # it may ignore `rng`
                tasks = np.array(self._custom(rng, count), dtype=np.float32)
        except Exception as error:
            raise user_code_failed(f"tasks.kind={self._kind}", error) from None
        if tasks.shape != (count, self.dim) or not np.isfinite(tasks).all():
            raise InputError(
                f"tasks.kind: {self._kind} must return finite numbers of shape "
                f"{(count, self.dim)}, but gave shape {tasks.shape}: {tasks!s:.100}"
            )
        return tasks

    def representatives(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """The training tasks as GPI candidates: the whole of a fixed list, else `count` draws."""
        return self.sample(rng, count) if self.fixed is None else self.fixed


class TaskDraws(nn.Module):
    """The same tasks at length one, drawn on the learner's device by torch's generator."""

    pool: Tensor

    def __init__(self, sampler: TaskSampler) -> None:
        super().__init__()
        self._sampler, self.is_never_negative = sampler, sampler.is_never_negative
        pool = np.zeros((_POOL * sampler.is_custom, sampler.dim))
        pool = pool if sampler.fixed is None else unit(sampler.fixed)
        self.register_buffer("pool", torch.tensor(pool, dtype=torch.float32), persistent=False)

    def renew(self, rng: np.random.Generator) -> None:
        """A user's sampler cannot run in a graph, so it is asked beforehand."""
        if self._sampler.is_custom:
            self.pool.copy_(torch.from_numpy(unit(self._sampler.sample(rng, _POOL))))

    def forward(self, count: int) -> Tensor:
        if len(self.pool):
            return self.pool[torch.randint(len(self.pool), (count,), device=self.pool.device)]
        tasks = self.pool.new_empty(count, self._sampler.dim)
        # Exponential weights point the ways that those of the simplex do.
        return _normalised(tasks.exponential_() if self.is_never_negative else tasks.normal_())


def played_tasks(config: Config, model: Model) -> TaskSampler:
    """Features that know no reward have their own."""
    if model.features.has_tasks:
        return TaskSampler(config.tasks, model.spec.env.num_cumulants)
    return TaskSampler(TasksConfig(kind="sphere"), model.features.dim)


def z_tasks(config: Config, model: Model) -> TaskSampler | None:
    """Those whose policies are learned, if they are not the ones that are played."""
    if (kind := config.learner.z_tasks) is None:
        return None
    if not model.features.has_tasks:
        raise InputError(
            f"learner.z_tasks: features.kind={config.features.kind} has no tasks, and "
            "already learns the policy of every z"
        )
    return TaskSampler(TasksConfig(kind=kind), model.spec.env.num_cumulants)


def as_tasks(tasks: Sequence[Sequence[float]], dim: int, key: str) -> np.ndarray:
    for number, task in enumerate(tasks, start=1):
        if len(task) != dim:
            raise InputError(
                f"{key}: task {number}, {task}, has length {len(task)}, "
                f"but the environment has {dim} cumulants"
            )
    return np.array(tasks, dtype=np.float64)


def unit_rows(tasks: Tensor) -> Tensor:
    """As `unit`, so for tasks of any scale. tasks: [rows, d]"""
    return _normalised(tasks.double()).float()


def _normalised(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=1, eps=torch.finfo(vectors.dtype).tiny)


def around(tasks: Tensor, spread: float) -> Tensor:
    """z ~ N(task, spread^2 I), for each task at length one."""
    return unit_rows(tasks).add_(torch.randn_like(tasks), alpha=spread)


def relabel(
    played: Tensor, anywhere: Tensor, spread: float, reflects: bool, near_share: float = 0.5
) -> Tensor:
    """A fresh unit z for each row: near the task played, or else that row of `anywhere`."""
    near = around(played, spread)
    if reflects:  # a z that seeks a cost has huge values, and no task needs it
        near = near.where(played.amin() < 0, near.abs())
    is_near = torch.rand_like(played[:, :1]) < near_share
    return _normalised(near).where(is_near, anywhere)


def random_rewards(obs: Observations, count: int) -> Tensor:
    """[count, rows]. Each has a mean of zero, and grows with a mixture of a few observed entries.

    Many rewards that people write are of this kind (Frans et al. 2024), and few z on a sphere are.
    """
    entries = torch.cat([leaf.reshape(len(leaf), -1).double() for leaf in obs], dim=1).T
    entries = _normalised(entries - entries[:, :1])  # so that a constant one is exactly zero
    varies = entries.any(1)
    ranks = torch.rand(count, _REWARDED_ENTRIES, device=entries.device) * varies.sum()
    chosen = varies.byte().argsort(descending=True, stable=True)[ranks.long()]
    entries = functional.layer_norm(entries.float(), entries.shape[1:], eps=1e-12)
    weights = _normalised(torch.randn_like(chosen, dtype=entries.dtype))
    weights *= _STEEPEST * torch.rand_like(weights[:, :1])
    rewards = (entries[chosen] * weights[..., None]).sum(1).softmax(1)
    return rewards - rewards.mean(1, keepdim=True)


def trained_region(
    played: TaskSampler, drawn: TaskSampler, spread: float, is_learned: bool
) -> TrainedRegion:
    """Where `relabel` puts z, given the samplers of its two halves.

    A learned phi maps each task to its z, which would bend the simplex. So draws stand for it.
    """
    if played.is_everywhere or drawn.is_everywhere:
        return TrainedRegion("sphere", [], 0)
    is_reflected = played.is_never_negative and drawn.is_never_negative
    whole: Distribution | None = "simplex" if drawn.is_never_negative and not is_learned else None
    if whole and is_reflected:
        return TrainedRegion(whole, [], 0)
    rng, reach, centres = stream(0, "region"), math.atan(spread * math.sqrt(played.dim - 1)), []
    for sampler in [played] if whole or drawn is played else [played, drawn]:
        centres.append(tasks := unit(sampler.representatives(rng, _CENTRES)))
        if sampler.fixed is None:  # the draws must reach each other
            nearest = np.partition(tasks @ tasks.T, -2)[:, -2]
            reach = max(reach, math.acos(np.quantile(nearest, 0.05).clip(-1, 1)))
        if sampler.is_never_negative:  # its corners are seldom drawn, but often asked for
            centres.append(np.eye(sampler.dim, dtype=np.float32))
    return TrainedRegion(whole, np.unique(np.concatenate(centres), axis=0).tolist(), reach)
