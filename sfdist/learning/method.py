"""What a method tells the learner. docs/own-method.md shows a whole one."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from torch import Tensor, nn

from sfdist.agent.continuous import ActorModel
from sfdist.agent.model import Model, ModelSpec
from sfdist.agent.policy import unit
from sfdist.base.seeding import stream
from sfdist.config.schema import Config
from sfdist.data.batch import Batch
from sfdist.data.transitions import EnvSpec
from sfdist.learning.schedules import ConstantRate, FallingRate, Schedule
from sfdist.learning.settings import checked_settings
from sfdist.learning.tasks import TaskDraws, TaskSampler, played_tasks, relabel, z_tasks

Network = TypeVar("Network", bound=nn.Module)
Loss = Tensor | tuple[Tensor, dict[str, Tensor]]
LossFunction = Callable[[Batch], Loss]


@dataclass
class Step:
    """One loss, and the weights that an optimiser moves against its gradient.

    `loss(batch)` gives a scalar, or a scalar and a dict of scalars to log. `weights` lists modules
    and parameters, and `rate` is their peak learning rate. [Your own method](own-method.md#steps)
    describes the other arguments.
    """

    name: str
    loss: LossFunction | Sequence[LossFunction]  # several are taken in turn
    weights: Sequence[nn.Module | nn.Parameter]
    rate: float
    every: int = 1
    start: int | None = None  # if unset, after any warm-up of the features
    stop: int | None = None
    weight_decay: float = 0.0
    optimiser: str | None = None  # if unset, `learner.optimiser`
    schedule: type[ConstantRate] = FallingRate


@dataclass(frozen=True)
class Play:
    """How collectors explore, beyond what the keys say."""

    redraw: float  # as `collectors.redraw`
    epsilon_range: float  # the most exploring environment's epsilon over the least's
    longest_repeat: int = 30  # of a random action
    idle_repeats: int = 0  # of one that left the observation as it was, as at a wall
    seeker_every: int = 2  # of so many environments, one seeks novelty if any does


@dataclass(frozen=True)
class Run:
    """What a method is told of the run that it trains in."""

    config: Config
    schedule: Schedule


class SlowCopy:
    """A target network, beside the one that it follows."""

    def __init__(self, online: nn.Module, rate: float) -> None:
        self.online, self.rate = online, rate
        self.target = copy.deepcopy(online).requires_grad_(False).eval()


class Method(nn.Module):
    """The base class of your own way to train an agent, which `method.kind` names.

    It says what is computed: its `steps` are losses, each with the weights that it trains. The
    learner samples, steps the optimisers, moves the target networks and saves all of it.
    """

    @dataclass(frozen=True)
    class Settings:
        """Each field is a key `method.kwargs.NAME`."""

    may_be_captured: ClassVar[bool] = False  # as a graph; a subclass must say so again
    trains_features: ClassVar[bool] = False  # else learned features follow their own loss
    compares_rows: ClassVar[bool] = False  # then several learners do not divide its batches

    window = 1  # consecutive steps in a batch
    goal_horizon: float | None = None  # the mean steps to `batch.later_obs`, if that is wanted
    updates_per_batch = 1  # that share one call of `prepare` and of `targets`

    model: Any
    settings: Any

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__()
        vars(self)["model"] = model  # it is saved as the agent, and so is no part of this module
        self.config, self.schedule = run.config, run.schedule
        self.settings = self.read_settings()
        self.steps: list[Step] = []
        self.slow_copies: list[SlowCopy] = []
        self.gamma = model.spec.discount
        self.learning_rate = self.scaled_rate(run.config.learner.learning_rate)
        self.features_rate = self.scaled_rate(run.config.features.learning_rate)
        self.target_rate = self.scaled_target_rate(run.config.learner.target_rate)
        epsilon_range = 10 if model.spec.env.is_continuous else 20
        self.play = Play(run.config.collectors.redraw, epsilon_range)
        self.tasks = self.played_tasks(run.config, model)
        self.z_tasks = TaskDraws(z_tasks(run.config, model) or self.tasks)

    @classmethod
    def defaults(cls, config: Config, env: EnvSpec) -> dict[str, Any]:
        """Values for the keys that neither the user nor a preset has given."""
        return {}

    @classmethod
    def model_class(cls, spec: ModelSpec) -> type[Model]:
        """What is trained and saved. Loading an agent needs nothing else of the method."""
        return ActorModel if spec.env.is_continuous else Model

    @classmethod
    def played_tasks(cls, config: Config, model: Model) -> TaskSampler:
        return played_tasks(config, model)

    @classmethod
    def training_tasks(
        cls, config: Config, model: Model, test_tasks: np.ndarray | None
    ) -> np.ndarray:
        """Those that are saved as GPI's candidates."""
        rng, count = stream(config.seed, "candidates"), config.gpi.samples
        played = played_tasks(config, model).representatives(rng, count)
        others = z_tasks(config, model)
        return played if others is None else np.vstack([played, others.sample(rng, count)])

    def read_settings(self) -> Any:
        return checked_settings(type(self).Settings, self.model.spec.settings)

    def candidates(self, tasks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A collector's z, from fresh tasks [envs, n, d] of which each row's first is played."""
        return unit(tasks)

    def scaled_rate(self, rate: float) -> float:
        """A batch k times as large has sqrt(k) times less noise (Malladi et al. 2022, for Adam)."""
        return rate * _times_the_reference(self.config) ** 0.5

    def scaled_target_rate(self, rate: float) -> float:
        """A batch k times as large is as k updates for a target."""
        times = _times_the_reference(self.config)
        return rate if times == 1 else 1 - (1 - rate) ** times

    def slow_copy(self, network: Network, rate: float | None = None) -> Network:
        """A copy that moves this share of the way to the network in each update."""
        self.slow_copies.append(SlowCopy(network, self.target_rate if rate is None else rate))
        return self.slow_copies[-1].target  # type: ignore[return-value]

    def draw_z(self, batch: Batch) -> Tensor:
        """The unit z [rows, d] whose policies these rows are to train."""
        features, anywhere = self.model.features, self.z_tasks(len(batch))
        if not features.has_tasks:
            return anywhere
        spread, reflects = self.config.learner.z_spread, self.z_tasks.is_never_negative
        return features.directions(relabel(batch.task, anywhere, spread, reflects))

    def prepare(self, batch: Batch) -> Batch:
        """Sees every learner's rows, with no gradient. It may update running statistics."""
        return replace(batch, z=self.draw_z(batch))

    def targets(self, batch: Batch) -> Batch:
        """Sees this learner's rows, with no gradient. It may add columns for the losses."""
        return batch

    def before_block(self, updates: range) -> None:
        """Runs outside any graph, before these updates."""

    def after_block(self, batch: Batch) -> dict[str, float]:
        """Runs outside any graph, with the rows of a block. Returns any metrics."""
        return {}


class Companion(Method):
    """Trains another part of the model beside the run's own method, with no z and no settings."""

    def read_settings(self) -> Any:
        return None

    def prepare(self, batch: Batch) -> Batch:
        return batch


def _times_the_reference(config: Config) -> float:
    return config.learner.batch_size / (
        config.learner.reference_batch_size or config.learner.batch_size
    )
