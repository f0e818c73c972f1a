"""`sfdist dashboard`: one saved view of a W&B project."""

import os
from concurrent.futures import Future
from threading import Thread
from typing import Any
from urllib.parse import quote

import wandb
import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from sfdist.base.errors import InputError, SfdistError
from sfdist.config.schema import CANDIDATE_CHOICES, WandbConfig
from sfdist.tracking.console import say
from sfdist.tracking.wandb_run import online_obstacle, project_of

_VIEW = "sfdist"
_TIMEOUT_S = 30  # the client itself would try again for minutes
_MOST_RUNS = 50


def sections() -> list[workspaces.Section]:
    by_setting: dict[str, Any] = {"groupby": "JobType", "groupby_aggfunc": "mean"}
    by_setting["groupby_rangefunc"] = "stderr"
    content: dict[str, list[Any]] = {
        "Transfer": [
            _by_age("Share of the optimum", "curve/score", "curve/worst_score"),
            _by_age("Return on test tasks", "curve/return", "eval/optimum"),
            _by_age("Candidates", *(f"curve/{choice}/return" for choice in CANDIDATE_CHOICES)),
            _by_age("Regret", "curve/regret", "curve/worst_regret"),
            panels.MediaBrowser(title="Over the task space", media_keys=["task_map"]),
            panels.MediaBrowser(title="A test episode", media_keys=["rollout"]),
            panels.WeavePanelSummaryTable(table_name="test_tasks"),
        ],
        "Learning": [
            _line("Losses", "learner/vector_loss", "learner/value_loss", log_y=True),
            _by_age("Predicted less realised value", "eval/value_gap", "eval/value_error"),
            _line("Mean value", "learner/mean_value"),
            _line("Training return", "collect/return"),
            _line("Episode length", "collect/episode_length"),
            _line("Learning rate", "learner/learning_rate"),
        ],
        "Features": [
            _line("Loss", "features/loss"),
            _line("Rank", "features/rank"),
            _line("Scale", "features/scale"),
            _by_age("Share of a reward explained", "eval/explained"),
        ],
        "System": [
            _line("Steps a second", "system/steps_per_s"),
            _line("Updates a second", "system/updates_per_s"),
            _line("Replay ratio", "system/replay_ratio"),
            _line("Weight staleness", "system/weight_staleness"),
            _line(
                "The learner's time",
                *(f"learner_time/{part}" for part in ("update", "data", "publish", "idle")),
            ),
            _line("Time spent saving", "system/saving_share"),
        ],
        "Sweep comparison": [
            _by_age("Score by setting", "curve/score", **by_setting),
            _by_age("Return by setting", "curve/return", **by_setting),
            panels.BarPlot(title="Final score", metrics=["eval/score"], **by_setting),
            panels.BarPlot(title="Final return", metrics=["eval/return"], **by_setting),
        ],
    }
    return [workspaces.Section(name=k, panels=shown, is_open=True) for k, shown in content.items()]


def publish(names: WandbConfig) -> None:
    if obstacle := online_obstacle():
        raise InputError(f"a dashboard lives on W&B's server: {obstacle}. See wandb login")
    outcome: Future[str] = Future()

    def save() -> None:
        try:
            outcome.set_result(_save(names))
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=save, daemon=True).start()
    try:
        say(outcome.result(_TIMEOUT_S))
    except SfdistError:
        raise
    except TimeoutError:
        raise SfdistError(f"W&B did not take the dashboard within {_TIMEOUT_S} s") from None
    except Exception as error:
        raise SfdistError(f"W&B did not take the dashboard: {error}") from None


def _save(names: WandbConfig) -> str:
    """A fresh workspace would be a new view at every save, so this one has a fixed name."""
    api, project = wandb.Api(), project_of(names)
    if not (entity := names.entity or os.environ.get("WANDB_ENTITY") or api.default_entity):
        raise InputError("wandb.entity: this login has no default one, so name a user or team")
    view = workspaces.Workspace(entity=entity, project=project, name=_VIEW)
    view._internal_name = f"nw-{_VIEW}-v"
    view.settings = workspaces.WorkspaceSettings(x_axis="env_steps", max_runs=_MOST_RUNS)
    try:
        # Loading it first keeps the user's own filters, colours and sections.
        view, deed = workspaces.Workspace.from_url(view.url), "Updated"
    except ValueError as error:
        if "not found" not in str(error):
            raise
        if str(error).startswith("Project"):
            api.create_project(project, entity)
        deed = "Created"
    ours = sections()
    taken = {section.name for section in ours}
    view.sections = ours + [section for section in view.sections if section.name not in taken]
    return f"{deed} {quote(view.save().url, safe=':/?=')}"


def _line(title: str, *metrics: str, x: str = "env_steps", **options: Any) -> panels.LinePlot:
    return panels.LinePlot(title=title, x=x, y=list(metrics), **options)


def _by_age(title: str, *metrics: str, **options: Any) -> panels.LinePlot:
    return _line(title, *metrics, x="snapshot_steps", **options)
