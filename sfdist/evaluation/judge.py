"""What a run asks of whatever judges its agent, by playing or on held-out episodes."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

from sfdist.agent.saved import Snapshot
from sfdist.data.transitions import Transitions


class Findings(Protocol):
    @property
    def snapshot_steps(self) -> int: ...

    def metrics(self) -> dict[str, float]: ...

    def summary(self) -> dict[str, Any]:
        """The metrics, with `tasks`, `notes` and `warnings`."""


class Judge(ABC):
    @abstractmethod
    def evaluate(
        self, snapshot: Snapshot, final: bool, labelled: Transitions | None = None
    ) -> Findings: ...

    @abstractmethod
    def close(self) -> None: ...
