"""When a run saves. The clock decides, but saving changes nothing that is learned."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sfdist import checkpoint
from sfdist.agent.saved import Snapshot, write_agent
from sfdist.training.pacing import BLOCKS_IN_FLIGHT, MOST_UPDATES_IN_BLOCK
from sfdist.training.plan import Plan
from sfdist.training.saved_run import Progress, write_progress


class Saver:
    def __init__(self, plan: Plan, run_dir: Path, on_saved: Callable[[float], None]) -> None:
        """`on_saved` hears how many seconds each checkpoint took."""
        self._plan, self._run_dir, self._on_saved = plan, run_dir, on_saved
        self._settings = plan.config.checkpoint
        self._saved_at = time.perf_counter() if plan.saved else -math.inf
        # Collection leads the learner, whose last blocks may have been saved but not offered.
        offered = plan.start.updates - BLOCKS_IN_FLIGHT * MOST_UPDATES_IN_BLOCK
        learned_from = offered * plan.pace.total_steps // plan.pace.total_updates
        self._kept_up_to = max([0, learned_from, *checkpoint.kept_steps(run_dir)])

    @property
    def is_due(self) -> bool:
        return time.perf_counter() - self._saved_at >= self._settings.every_s

    @contextmanager
    def saving(self, progress: Progress) -> Iterator[checkpoint.Draft]:
        """The runner has each part write itself into the draft."""
        plan, started = self._plan, time.perf_counter()
        with checkpoint.saving(self._run_dir, progress.env_steps) as draft:
            write_progress(draft, progress, plan.config.replay.shards, plan.schedule.warmup_updates)
            yield draft
        self._saved_at = time.perf_counter()
        self._on_saved(self._saved_at - started)

    def offer_agent(self, env_steps: int, fetch: Callable[[], Snapshot]) -> None:
        """Keep the first agent that reaches each multiple of `agent_every_steps`."""
        every = self._settings.agent_every_steps
        if every and (step := env_steps // every * every) > self._kept_up_to:
            with checkpoint.saving(self._run_dir, env_steps, keep_as=step) as draft:
                write_agent(draft, self._plan.spec, fetch())
            self._kept_up_to = step
