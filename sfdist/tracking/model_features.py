"""What `sfdist model-features` prints."""

import math
import statistics
import time
from collections.abc import Mapping
from typing import Any

from sfdist.tracking.console import SECONDS_BETWEEN_LINES, console, say
from sfdist.tracking.results import new_table


class LossDisplay:
    def __init__(self) -> None:
        self._printed_at = time.monotonic()

    def show(self, row: Mapping[str, float]) -> None:
        if time.monotonic() - self._printed_at >= SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            say(f"{row['updates']:,} updates  loss {row['loss']:.3g}")

    def close(self) -> None:
        pass


def show_results(summary: dict[str, Any]) -> None:
    found = "are" if summary["partition_is_exact"] else "are not"
    say(
        f"\nThe {summary['blocks']} clusters of the {summary['dim']} features {found} the "
        f"{summary['exact_blocks']} blocks of the exact bisimulation.\n"
        f"Reward error {summary['reward_error']:.3g}, successor error "
        f"{summary['successor_error']:.3g}, Theorem 2's bound {_number(summary['bound'])}."
    )
    changes = sorted({trial["partition"] for trial in summary["transfer"]}, reverse=True)
    table = new_table("policy", "value error", "its bound", *(f"transfer, {c}" for c in changes))
    for policy, error in summary["value_errors"].items():
        medians = (_median_error(summary["transfer"], change, policy) for change in changes)
        table.add_row(policy, _number(error), _number(summary["policy_bounds"][policy]), *medians)
    console().print(table)
    for note in summary["notes"]:
        say(f"Note: {note}")


def _median_error(trials: list[dict[str, Any]], change: str, policy: str) -> str:
    errors = (trial[policy] for trial in trials if trial["partition"] == change)
    return f"median {statistics.median(math.inf if e is None else e for e in errors):.3g}"


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3g}"
