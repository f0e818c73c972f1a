"""A run's saved agent beside an environment, as `evaluate` and `play` need it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sfdist.agent.model import ModelSpec
from sfdist.agent.saved import Snapshot, read_agent, read_steps
from sfdist.base.errors import InputError
from sfdist.base.paths import Location, location
from sfdist.base.watchdog import watchdog
from sfdist.config.loading import CONFIG, Source, load_config
from sfdist.config.schema import Config
from sfdist.config.values import AgentStep
from sfdist.data.sets.formats import locate
from sfdist.data.transitions import Transitions
from sfdist.envs.factory import EnvFactory
from sfdist.envs.own_tasks import OwnTasks
from sfdist.methods.choice import with_region
from sfdist.tracking.console import say
from sfdist.training.hosting import host
from sfdist.training.labelled import collect_labelled, relabelled
from sfdist.training.saved_run import read_labelled


@dataclass(frozen=True)
class Trained:
    run_dir: Location
    config: Config
    spec: ModelSpec
    snapshot: Snapshot
    factory: EnvFactory
    is_other_env: bool
    warnings: list[str]  # on the environment

    @classmethod
    def open(cls, run: Source, step: AgentStep | None, settings: Sequence[str]) -> Self:
        run_dir = location(run).expanduser().resolve()
        spec, snapshot = read_agent(run_dir, step)
        config = load_config(run_dir / CONFIG, *settings)
        with watchdog(config.timeout_s):
            factory = EnvFactory(config.env, takes_scalar=spec.features.is_learned)
            factory, env, warnings = host(run_dir, factory, spec)
        try:
            spec = with_region(spec, config)
        except InputError:  # an older run's own sampler of tasks may be gone
            if config.gpi.candidates == "trusted":
                raise
        spec = replace(spec, env=env, candidates=config.gpi.candidates)
        is_other_env = any(setting.startswith("env.") for setting in settings)
        return cls(run_dir, config, spec, snapshot, factory, is_other_env, warnings)

    @cached_property
    def own_tasks(self) -> OwnTasks:
        return OwnTasks.of(self.factory)

    def labelled(self, count: int) -> Transitions | None:
        """So many steps to infer a w from, if any are wanted."""
        if not count:
            return None
        saved = None if self.is_other_env else read_labelled(self.run_dir, count)
        if not (saved or self.is_other_env) and self.spec.reward_units:
            saved = read_steps(self.run_dir)  # those from which its z were inferred
        path = self.config.data.path
        if not saved and path and path.exists() and self.own_tasks.has_physics:
            saved = relabelled(locate(path), self.spec.env, self.factory, count)
        steps = f"{len(saved):,} replayed" if saved else f"{count:,} fresh"
        say(f"Inferring w from {steps} steps.")
        return saved or collect_labelled(self.config, self.spec, self.factory, self.snapshot, count)
