"""When a run saves, and how it stops early. Neither changes anything that is learned."""

import json
import math
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from sfdist.agent.saved import AGENT_FILES, Snapshot, write_agent
from sfdist.base.errors import Halt, InputError, SfdistError
from sfdist.base.paths import Location
from sfdist.base.signals import HeldSignals
from sfdist.evaluation.judge import Findings
from sfdist.evaluation.scores import Evaluation
from sfdist.storage import checkpoint
from sfdist.tracking.console import say
from sfdist.training.inputs import INPUTS
from sfdist.training.pacing import BLOCKS_IN_FLIGHT, MOST_UPDATES_IN_BLOCK
from sfdist.training.plan import Plan
from sfdist.training.saved_run import PROGRESS, Progress

_VALIDATION = "validation.json"
# Hears the run's clock after each block of updates, may fetch the agent, and may raise Halt.
Watch = Callable[[Plan, int, Callable[[], Snapshot]], None]


class Saver:
    def __init__(self, plan: Plan, run_dir: Location, on_saved: Callable[[float], None]) -> None:
        """`on_saved` hears how many seconds each checkpoint took."""
        self._plan, self._run_dir, self._on_saved = plan, run_dir, on_saved
        self._settings = plan.config.checkpoint
        self._saved_at = time.perf_counter() if plan.saved else -math.inf
        # A checkpoint can include two blocks whose agents were never written to `agents/`.
        # Start two blocks earlier, so that a resumed run writes them.
        offered = plan.start.updates - BLOCKS_IN_FLIGHT * MOST_UPDATES_IN_BLOCK
        learned_from = offered * plan.config.length // plan.pace.total_updates
        self._kept_up_to = max([0, learned_from, *checkpoint.kept_steps(run_dir)])
        self._best_return = -math.inf
        with suppress(InputError):  # there is none yet, or it is damaged
            best = checkpoint.load_best(run_dir, [_VALIDATION, *AGENT_FILES])
            earned = json.loads(best.files[_VALIDATION])
            if earned["changed_at"] == plan.inputs.changed_at:  # else in another environment
                self._best_return = earned["return"]

    @property
    def is_due(self) -> bool:
        return time.perf_counter() - self._saved_at >= self._settings.every_s

    @contextmanager
    def saving(self, progress: Progress) -> Iterator[checkpoint.Draft]:
        """The runner has each part write itself into the draft."""
        plan, started = self._plan, time.perf_counter()
        with checkpoint.saving(self._run_dir, progress.clock) as draft:
            fixed = {
                "shards": plan.config.replay.shards,
                "warmup_updates": plan.schedule.warmup_updates,
            }
            draft.write(PROGRESS, json.dumps(progress.to_json() | fixed).encode())
            draft.write(INPUTS, plan.inputs.to_bytes(plan.config))
            yield draft
        self._saved_at = time.perf_counter()
        self._on_saved(self._saved_at - started)

    def wants_agent(self, env_steps: int) -> bool:
        """The first agent that reaches each multiple of `agent_every_steps` is kept."""
        every = self._settings.agent_every_steps
        return every is not None and env_steps // every * every > self._kept_up_to

    def offer_agent(self, env_steps: int, fetch: Callable[[], Snapshot]) -> None:
        if (every := self._settings.agent_every_steps) and self.wants_agent(env_steps):
            step = env_steps // every * every
            with checkpoint.saving(self._run_dir, env_steps, keep_as=step) as draft:
                write_agent(draft, self._plan.spec, fetch())
            self._kept_up_to = step

    def offer_best(self, findings: Findings, fetch: Callable[[], Snapshot]) -> None:
        """Of two that did equally well, the one that has learned for longer is kept."""
        found = findings.validation if isinstance(findings, Evaluation) else None
        if found is not None and found >= self._best_return:
            with checkpoint.saving_best(self._run_dir, findings.snapshot_steps) as draft:
                write_agent(draft, self._plan.spec, fetch())
                earned = {"return": found, "changed_at": self._plan.inputs.changed_at}
                draft.write(_VALIDATION, json.dumps(earned).encode())
            self._best_return = found


class Stop:
    """Ends a run before its time, for a signal or its sweep, once it has saved."""

    def __init__(self, plan: Plan, watch: Watch | None) -> None:
        self._plan, self._watch = plan, watch
        self._signals = HeldSignals(self._interrupt)
        self._halt: Halt | None = None
        self._may_interrupt = False

    def __enter__(self) -> Self:
        self._signals.__enter__()
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        """A run that was asked to stop leaves here. It does not recover from a failure first."""
        self._signals.__exit__()
        if not self.is_asked or not isinstance(failure, SfdistError | None):
            return
        if failure:
            say(f"Warning: stopped without saving, so the last checkpoint stands: {failure}")
        elif not self._halt:
            setting = shlex.quote(f"run_dir={self._plan.config.run_dir}")
            say(f"Saved and stopped. To go on, run the same command with {setting}")
        if self._halt:
            raise self._halt
        self._signals.leave()

    @property
    def is_asked(self) -> bool:
        return self._signals.is_asked or self._halt is not None

    def consider(self, env_steps: int, fetch: Callable[[], Snapshot]) -> None:
        if self._watch and not self.is_asked:
            try:
                self._watch(self._plan, env_steps, fetch)
            except Halt as halt:
                self._halt = halt

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Work that a signal cuts short, since nothing of it is saved."""
        try:
            try:
                self._may_interrupt = True
                yield
            finally:
                self._may_interrupt = False
        except _Interruption:
            pass

    def _interrupt(self) -> None:
        if self._may_interrupt:
            raise _Interruption


class _Interruption(BaseException):
    pass
