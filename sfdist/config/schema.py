"""Every key of a run. keys.toml says what each one does."""

import re
from copy import copy
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from sfdist.base.paths import Location
from sfdist.config.values import (
    AnyPath,
    Count,
    Distribution,
    Label,
    LocalPath,
    Name,
    Natural,
    Positive,
    Real,
    Section,
    TaskList,
    TestTasks,
    Text,
    kind_of,
    or_word,
)

CandidateChoice = Literal["task", "training", "both", "trusted", "routes"]
CANDIDATE_CHOICES: tuple[CandidateChoice, ...] = get_args(CandidateChoice)
Baseline = Literal["none", "printed", "uvfa", "per_task", "best_at_start", "test_task"]
TASK_KEYS = ("evaluation.tasks", "evaluation.goals", "evaluation.reward", "evaluation.transitions")
_LEARNED_DEFAULTS = {  # psi then has more components, and follows a phi that drifts
    "total_steps": 500_000,
    "network.hidden": [256, 256],
    "collectors.redraw": 0.0,
    "learner.optimiser": "adam",
    "learner.batch_size": 256,
    "learner.learning_rate": 2e-3,
}
_DATA_DEFAULTS: dict[str, Any] = {"env.id": None, "total_updates": 12_000}
_BASELINE_DEFAULTS: dict[str, Any] = {"gpi.candidates": "both"}  # plain GPI, as in their papers
Probability = Annotated[Real, Field(ge=0, le=1)]
NonNegative = Annotated[Real, Field(ge=0)]
Cpus = Annotated[NonNegative, Field(le=1024)]
Fraction = Annotated[Positive, Field(lt=1)]


def _cumulant_source(source: str) -> str:
    if source != "reward" and ":" not in source:
        raise ValueError(f"must be reward, info:KEY or module:function, not {source}")
    return source


def _mask_source(source: str) -> str:
    if not re.fullmatch("(info|obs):.+", source):
        raise ValueError(f"must be info:KEY or obs:KEY, not {source}")
    return source


def _wrappers(given: Any) -> Any:
    """Each as a table, whether or not it has arguments."""
    items = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return [item if isinstance(item, dict | Wrapper) else {"id": item} for item in items]


def _absolute(path: Path) -> Path:
    """`evaluate` reads the saved path again, perhaps from another folder."""
    return path.expanduser().absolute()


def _resolved(path: Location) -> Location:
    return path.expanduser().resolve()


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"has {repeated[0]} twice")
    return names


def _goals(goals: Any) -> Any:
    if goals not in (None, "all") and not (isinstance(goals, list) and goals):
        raise ValueError(f"must be all, or a list of observations such as [{goals}]")
    return goals


def _project_name(name: str) -> str:
    if len(name) > 128 or set(name) & set("/\\#?%:"):
        raise ValueError(
            f"W&B takes up to 128 characters and none of /\\#?%:, so not {name}. "
            "A team goes in wandb.entity"
        )
    return name


class Wrapper(Section):
    id: Name
    kwargs: dict[str, Any] = Field(default_factory=dict)


class EnvConfig(Section):
    id: Name | None = "four-room-v0"
    kwargs: dict[str, Any] = Field(default_factory=dict)
    wrappers: Annotated[list[Wrapper], BeforeValidator(_wrappers), Field(max_length=100)] = Field(
        default_factory=list
    )
    max_episode_steps: Count | None = None
    cumulants: Annotated[Name, AfterValidator(_cumulant_source)] = "reward"
    cumulant_names: Annotated[list[Label], AfterValidator(_distinct)] | None = None
    action_mask: Annotated[str, AfterValidator(_mask_source)] | None = None
    batched: bool = True
    single_instance: bool = False
    may_change: bool = False


class DataConfig(Section):
    path: AnyPath | None = None
    ends: Annotated[Count | str, Field(union_mode="left_to_right")] | None = None
    terminals: Literal["auto", "terminations", "timeouts", "dones", "ignore"] = "auto"
    support: Probability = 0.3


class TasksConfig(Section):
    kind: Annotated[Name, kind_of("sphere", "simplex", "fixed")] = "sphere"
    kwargs: dict[str, Any] = Field(default_factory=dict)
    fixed: TaskList | None = None
    reward: Name | None = None

    @property
    def names_rewards(self) -> bool:
        return self.kind == "fixed" or self.reward is not None

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> Self:
        if self.kind != "fixed" and self.fixed is not None:
            raise ValueError("tasks.fixed needs tasks.kind=fixed beside it")
        if self.kind == "fixed" and self.reward:
            raise ValueError("tasks.reward and tasks.kind=fixed each name a reward; give only one")
        if self.kwargs and ":" not in self.kind:
            raise ValueError(f"tasks.kwargs is for your own sampler; {self.kind} takes none")
        return self


class MethodConfig(Section):
    kind: Annotated[Name, kind_of("auto")] = "auto"
    kwargs: dict[str, Any] = Field(default_factory=dict)


class FeaturesConfig(Section):
    kind: Annotated[
        Name, kind_of("given", "reward", "model", "laplacian", "hilp", "fb", "td_jepa", "random")
    ] = "given"
    kwargs: dict[str, Any] = Field(default_factory=dict)
    dim: Annotated[Count, Field(le=1024)] | None = None
    learning_rate: Positive = 2e-3
    warmup_steps: Natural | None = None
    freeze_after_steps: Natural | None = None
    source: AnyPath | None = None

    @property
    def is_learned(self) -> bool:
        return self.kind != "given"

    @property
    def has_own_method(self) -> bool:
        return self.kind in ("fb", "hilp", "laplacian", "td_jepa")

    @property
    def unused_key(self) -> str | None:
        """One that is set, though it is for learned features and these are given."""
        keys = () if self.is_learned else ("kwargs", "warmup_steps", "freeze_after_steps")
        return next((f"features.{k}" for k in keys if getattr(self, k) not in (None, {})), None)


class NetworkConfig(Section):
    encoder: Annotated[Name, kind_of("auto", "mlp")] = "auto"
    encoder_kwargs: dict[str, Any] = Field(default_factory=dict)
    hidden: list[Annotated[Count, Field(le=10**6)]] = Field(
        default=[128] * 3, min_length=1, max_length=100
    )
    memory: Literal["none", "stack", "gru"] = "none"
    memory_steps: Annotated[Count, Field(ge=2, le=1000)] | None = None
    psi: Annotated[Name, kind_of("auto")] = "auto"
    psi_kwargs: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _kwargs_have_a_taker(self) -> Self:
        if self.encoder_kwargs and ":" not in self.encoder:
            raise ValueError("network.encoder_kwargs is for your own network.encoder")
        if self.psi_kwargs and ":" not in self.psi:
            raise ValueError("network.psi_kwargs is for your own network.psi")
        if self.memory_steps and self.memory == "none":
            raise ValueError("network.memory_steps needs network.memory=stack or gru")
        return self


class GpiConfig(Section):
    candidates: CandidateChoice = "trusted"
    samples: Annotated[Count, Field(le=10_000)] = 16


class CollectorsConfig(Section):
    count: Annotated[
        int | Literal["auto"], or_word("auto", Annotated[Natural, Field(le=10_000)])
    ] = 1
    cpus: Cpus = 0.5
    envs: Annotated[Count, Field(le=10_000)] = 32
    explore: Literal["epsilon", "rnd"] = "epsilon"
    epsilon: Probability = 0.4
    redraw: Probability = 0.3


class ReplayConfig(Section):
    capacity: Annotated[Count, Field(ge=1000)] | None = None
    shards: Count = 1
    samples_per_insert: Annotated[Positive, Field(le=100_000)] = 10.0


class LearnerConfig(Section):
    count: Annotated[Count, Field(le=256)] = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cpus: Cpus = 1.0
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool = False
    optimiser: Literal["soap", "adam"] = "soap"
    batch_size: Annotated[Count, Field(le=10**7)] = 512
    reference_batch_size: Count | None = None
    learning_rate: Positive = 4e-3
    target_rate: Annotated[Positive, Field(le=1)] = 0.05
    value_loss_weight: NonNegative = 5.0
    psi_gamma: Probability = 1.0
    z_spread: NonNegative = 0.3
    z_tasks: Distribution | None = None
    trace_steps: Annotated[Count, Field(le=16)] = 4

    @property
    def threads(self) -> int:
        return max(int(self.cpus), 1)


class EvaluationConfig(Section):
    tasks: TestTasks | None = None
    goals: Annotated[Any, AfterValidator(_goals)] = None
    goal_tolerance: NonNegative = 0.0
    reward: Name | None = None
    transitions: Annotated[LocalPath, AfterValidator(_absolute)] | None = None
    reference_point: Annotated[list[Real], Field(min_length=1)] | None = None
    num_tasks: Annotated[Count, Field(le=100_000)] = 50
    episodes: Annotated[Count, Field(le=1_000_000)] | None = None
    every_steps: Count | None = None
    labelled_steps: Annotated[Count, Field(le=1_000_000)] = 5000

    @model_validator(mode="after")
    def _tasks_are_named_one_way(self) -> Self:
        named = [key for key in TASK_KEYS if getattr(self, key.split(".")[1]) is not None]
        if len(named) > 1:
            raise ValueError(f"{' and '.join(named)} each name the test tasks; give only one")
        return self


class CheckpointConfig(Section):
    every_s: Positive = 60.0
    agent_every_steps: Count | None = None


class WandbConfig(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: Annotated[Text, AfterValidator(_project_name)] | None = None
    entity: Text | None = None
    name: Text | None = None
    group: Text | None = None
    job_type: Annotated[Text, Field(max_length=64)] | None = None
    video: bool = True


class _Notes(dict[str, Any]):
    """Configs with the same values are equal, however they came by them."""

    def __eq__(self, other: object) -> bool:
        return True


class RunConfig(Section):
    """The keys that every kind of run has."""

    run_dir: AnyPath | None = None
    seed: Annotated[Natural, Field(lt=2**64)] = 0
    wandb: WandbConfig = WandbConfig()
    _filled_in: _Notes = PrivateAttr(default_factory=_Notes)  # the dependent defaults, by key

    def is_given(self, key: str) -> bool:
        """Whether the user set it, or changed its list or dict in place."""
        section, name = self._place_of(key)
        field = type(section).model_fields.get(name)
        if field is None or name in section.model_fields_set:
            return True
        default = self._filled_in.get(key, field.get_default(call_default_factory=True))
        return bool(getattr(section, name) != default)

    def _place_of(self, key: str) -> tuple[Section, str]:
        section, _, name = key.rpartition(".")
        return getattr(self, section) if section else self, name


class Config(RunConfig):
    """The settings of a run, with each section as a dict: `Config(seed=1, env={"id": "Mine-v0"})`.

    `sfdist train --help` lists the keys. A class or a function serves wherever an import path does.
    """

    start_from: Annotated[AnyPath, AfterValidator(_resolved)] | None = None
    gamma: Probability = 0.95
    total_steps: Annotated[Count, Field(le=10**13)] = 700_000
    total_updates: Annotated[Count, Field(le=10**13)] | None = None
    timeout_s: Positive | None = None
    baseline: Baseline = "none"
    method: MethodConfig = MethodConfig()
    env: EnvConfig = EnvConfig()
    data: DataConfig = DataConfig()
    tasks: TasksConfig = TasksConfig()
    features: FeaturesConfig = FeaturesConfig()
    network: NetworkConfig = NetworkConfig()
    gpi: GpiConfig = GpiConfig()
    collectors: CollectorsConfig = CollectorsConfig()
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()

    @property
    def length_key(self) -> str:
        """A run on a data set takes no steps, so its clock and its intervals count updates."""
        return "total_updates" if self.data.path else "total_steps"

    @property
    def length(self) -> int:
        return int(getattr(self, self.length_key))

    @property
    def unit(self) -> str:
        return self.length_key.removeprefix("total_")

    @property
    def collector_count(self) -> int:
        """At the start. With a data set, `collectors.count` only says whether to use Ray."""
        count = self.collectors.count
        return 0 if self.data.path else self.replay.shards if count == "auto" else count

    @property
    def trace_steps(self) -> int:
        """The losses of learned features need independent rows."""
        return 1 if self.features.is_learned else self.learner.trace_steps

    @model_validator(mode="after")
    def _resolve_dependent_defaults(self) -> Self:
        """Those that follow from other keys. They are set so that they do not count as given."""
        is_learned = self.features.is_learned or self.features.source
        own = _LEARNED_DEFAULTS if is_learned else {}
        if self.data.path:
            own = own | _DATA_DEFAULTS
        own = own | (_BASELINE_DEFAULTS if self.baseline != "none" else {})
        dependent = _LEARNED_DEFAULTS | _DATA_DEFAULTS | _BASELINE_DEFAULTS
        for key in (k for k in dependent if not self.is_given(k)):
            section, name = self._place_of(key)
            value = own.get(key, type(section).model_fields[name].default)
            self._filled_in = _Notes(self._filled_in | {key: value})
            vars(section)[name] = copy(value)
        if self.data.path and self.total_updates is None:  # as in the config.yaml of another run
            vars(self)["total_updates"] = own["total_updates"]
        if self.env.single_instance:  # whatever a preset says
            vars(self)["collectors"] = self.collectors.model_copy(update={"envs": 1})
        return self

    @model_validator(mode="after")
    def _the_features_can_learn(self) -> Self:
        features = self.features
        if features.source or self.start_from:  # another run says what they are
            return self
        if features.unused_key:
            raise ValueError(
                f"{features.unused_key} is for learned features, but the kind is given"
            )
        if features.freeze_after_steps == 0:
            raise ValueError("features.freeze_after_steps=0 needs a features.source to start from")
        return self

    @model_validator(mode="after")
    def _a_baseline_has_what_it_needs(self) -> Self:
        if self.baseline != "none" and (self.features.is_learned or self.features.source):
            raise ValueError(f"baseline: {self.baseline} needs features.kind=given")
        if self.baseline != "none" and self.method.kind != "auto":
            raise ValueError(f"baseline: {self.baseline} is a method itself, so unset method.kind")
        needs_others = self.baseline in ("printed", "per_task", "best_at_start")
        if needs_others and self.gpi.candidates == "task":
            raise ValueError(f"baseline: {self.baseline} needs gpi.candidates=training or both")
        if ":" in self.network.psi and self.baseline in ("per_task", "best_at_start", "test_task"):
            raise ValueError(f"baseline: {self.baseline} has its own network, so unset network.psi")
        if self.learner.z_tasks and self.baseline not in ("none", "uvfa"):
            raise ValueError(f"baseline: {self.baseline} draws its own z, so unset learner.z_tasks")
        return self

    @model_validator(mode="after")
    def _every_learner_has_a_process(self) -> Self:
        if self.learner.count > 1 and not self.collectors.count:
            raise ValueError(
                f"learner.count: {self.learner.count} learners run on Ray, but collectors.count=0 "
                "means one process. Set collectors.count=1, on a data set too"
            )
        return self

    @model_validator(mode="after")
    def _every_shard_is_fed(self) -> Self:
        is_fed_by_files = self.data.path and self.collectors.count
        if self.replay.shards > max(self.collector_count, 1) and not is_fed_by_files:
            raise ValueError(
                f"replay.shards: {self.replay.shards} shards need as many collectors, "
                f"but collectors.count is {self.collectors.count}"
            )
        return self


class TransferConfig(Section):
    count: Annotated[Natural, Field(le=100_000)] = 20
    method: Literal["least-squares", "gradient"] = "least-squares"


class ModelFeaturesConfig(RunConfig):
    mdp: str = "column-world"
    mdp_kwargs: dict[str, Any] = Field(default_factory=dict)
    gamma: Fraction = 0.9
    dim: Annotated[Count, Field(le=1000)] | None = None
    schedule: Literal["default", "paper"] = "default"
    tolerance: Fraction = 1e-5
    transfer: TransferConfig = TransferConfig()
