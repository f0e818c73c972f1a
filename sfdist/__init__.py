"""Train one agent over many tasks, then act on any new reward. docs/python.md lists the API."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sfdist.agent.agent import Agent, load
    from sfdist.agent.continuous import ActorModel
    from sfdist.agent.features.base import Features
    from sfdist.agent.model import Model
    from sfdist.base.errors import SfdistError
    from sfdist.config.loading import load_config
    from sfdist.config.schema import Config
    from sfdist.data.batch import Batch
    from sfdist.jobs.evaluate import evaluate
    from sfdist.jobs.search import search
    from sfdist.jobs.train import train
    from sfdist.learning.method import Method, Step
    from sfdist.learning.schedules import ConstantRate
    from sfdist.nets.own_psi import Psi
    from sfdist.storage.run_folder import Result

__all__ = [
    "ActorModel",
    "Agent",
    "Batch",
    "Config",
    "ConstantRate",
    "Features",
    "Method",
    "Model",
    "Psi",
    "Result",
    "SfdistError",
    "Step",
    "evaluate",
    "load",
    "load_config",
    "search",
    "train",
]

# Imported on first use, so that `sfdist --help` needs no torch and `sfdist.load` no Ray.
_HOMES = {
    "ActorModel": "agent.continuous",
    "Agent": "agent.agent",
    "Batch": "data.batch",
    "Config": "config.schema",
    "ConstantRate": "learning.schedules",
    "Features": "agent.features.base",
    "Method": "learning.method",
    "Model": "agent.model",
    "Psi": "nets.own_psi",
    "Result": "storage.run_folder",
    "SfdistError": "base.errors",
    "Step": "learning.method",
    "evaluate": "jobs.evaluate",
    "load": "agent.agent",
    "load_config": "config.loading",
    "search": "jobs.search",
    "train": "jobs.train",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name in ("losses", "nets", "tabular"):
        return importlib.import_module(f"sfdist.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'sfdist' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sfdist.{_HOMES[name]}"), name)
