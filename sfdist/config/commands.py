"""The keys of the commands that train nothing. keys.toml says what each one does."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from sfdist.config.schema import CandidateChoice, Probability, WandbConfig
from sfdist.config.values import (
    AgentStep,
    AnyPath,
    Count,
    LocalPath,
    Natural,
    Real,
    Section,
    TaskList,
)


class DashboardConfig(Section):
    wandb: WandbConfig = WandbConfig()


class ReportConfig(Section):
    out: AnyPath | None = None


class AgentChoice(Section):
    """Which of a run's agents a command takes; the latest if unset."""

    step: AgentStep | None = None


class CollectConfig(AgentChoice):
    """The keys of `sfdist collect` that no run has."""

    out: LocalPath | None = None
    steps: Count | None = None
    epsilon: Probability = 0.0


def _one_or_more(given: Any) -> Any:
    is_one = isinstance(given, list) and given and not isinstance(given[0], list)
    return [given] if is_one else given


class PlayConfig(AgentChoice):
    out: LocalPath | None = None
    task: Annotated[TaskList, BeforeValidator(_one_or_more), Field(max_length=6)] | None = None
    goal: Any = None
    episodes: Annotated[Count, Field(le=20)] = 3
    seed: Natural = 0


class ExportedGpi(Section):
    candidates: CandidateChoice | None = None


class ExportConfig(AgentChoice):
    out: LocalPath | None = None
    task: list[Real] | None = None
    gpi: ExportedGpi = ExportedGpi()


class SearchConfig(AgentChoice):
    maximise: list[Real] | None = None
    at_least: list[Real | None] | None = None
    at_most: list[Real | None] | None = None
    episodes: Annotated[Count, Field(ge=2, le=100_000)] | None = None
    seed: Natural = 0
