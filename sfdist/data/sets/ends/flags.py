"""A data set's marks, each in the part that it plays."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sfdist.base.errors import InputError
from sfdist.data.sets.ends.evidence import Evidence
from sfdist.data.sets.ends.marks import Mark, Role

SETTLE_ENDS = "Set data.ends to the array that marks every end"
SETTLE_TERMINALS = (
    "Set data.terminals=terminations if each mark is a termination, dones if those at the time "
    "limit are time-outs, timeouts if all are, or ignore if episodes go on past them"
)


@dataclass(frozen=True)
class Flags:
    """Each array has a flag for every row."""

    terminal: np.ndarray
    timed_out: np.ndarray
    listed: np.ndarray  # by an array that claims to mark every end
    terminals: Mark | None
    timeouts: list[Mark]
    lists: list[Mark]

    @classmethod
    def of(cls, seen: Evidence, chosen: str | None) -> Self:
        """Of the arrays that could mark terminations, the one with the fewest marks does."""
        marks, nothing = seen.marks, np.zeros_like(seen.is_last)
        if any(each.name == "valids" for each in marks):  # OGBench's terminals then mark two rows
            marks = [each for each in marks if each.name != "terminals"]
        timeouts = [each for each in marks if each.role is Role.TIMEOUT]
        timed_out = np.any([nothing, *(each.rows for each in timeouts)], axis=0)
        candidates = sorted(
            (each for each in marks if each.role in (Role.TERMINAL, Role.DONE)),
            key=lambda each: (each.name == chosen, each.role is Role.DONE, int(each.rows.sum())),
        )
        if any(each.rows.any() for each in candidates):
            candidates = [each for each in candidates if each.rows.any() or _is_plain(each)]
        terminals = candidates[0] if candidates else None
        lists = [each for each in marks if each.role is Role.END]
        lists += [each for each in candidates[1:] if seen.differ(each.rows, candidates[0].rows)]
        lists = [each for each in marks if each.name == chosen] or lists
        listed = lists[0].rows if lists else nothing
        terminal = terminals.rows if terminals else listed & ~timed_out
        return cls(terminal, timed_out, listed, terminals, timeouts, lists)

    @property
    def marked(self) -> np.ndarray:
        return self.terminal | self.timed_out | self.listed

    @property
    def name(self) -> str:
        """Of the array that the terminal marks come from."""
        return next(iter(self.names), "terminals")

    @property
    def names(self) -> list[str]:
        marks = (self.terminals, *self.lists, *self.timeouts)
        return list(dict.fromkeys(each.name for each in marks if each))

    @property
    def may_be_dones(self) -> bool:
        """Whether the terminal marks are called so, and no list has more ends than they."""
        if self.terminals is None:
            return True
        is_named_so = bool(re.fullmatch(r"(.*/)?(is_)?dones?", self.terminals.name.lower()))
        return is_named_so and not (self.listed & ~self.terminal)[:-1].any()

    def a_row_earlier(self) -> Self:
        terminal, timed_out, listed = (
            np.append(rows[1:], False) for rows in (self.terminal, self.timed_out, self.listed)
        )
        return replace(self, terminal=terminal, timed_out=timed_out, listed=listed)

    def without_terminals(self) -> Self:
        """A list that has every one of them may hide a real end, which is the last of its run."""
        terminal, listed = self.terminal, self.listed
        if self.lists and self.lists[0] is self.terminals:
            listed = np.zeros_like(listed)
        elif not (terminal & ~listed).any():
            listed = listed & ~(terminal & np.roll(terminal, -1))
        return replace(self, terminal=np.zeros_like(terminal), listed=listed)

    def require_agreement(
        self, seen: Evidence, is_chosen: bool, has_settled_terminals: bool
    ) -> None:
        """A list of every end must hold what the other arrays mark."""
        if not self.lists:
            return
        first, *others = self.lists
        gaps = [(each, each.rows != first.rows) for each in others]
        if not is_chosen and seen.differ(first.rows, self.terminal):
            gaps += [(each, each.rows & ~first.rows) for each in self.timeouts]
        if self.terminals and not has_settled_terminals:
            gaps += [(self.terminals, self.terminal & ~first.rows)]
        for other, rows in gaps:
            for row in np.flatnonzero(rows & seen.is_inner)[:1]:
                raise InputError(
                    f"{first.name} and {other.name} disagree on whether row {row} ends an "
                    f"episode. {SETTLE_TERMINALS if is_chosen else SETTLE_ENDS}"
                )

    def unclear(self, why: str) -> InputError:
        return InputError(f"{self.name} {why}. {SETTLE_TERMINALS}")


def _is_plain(mark: Mark) -> bool:
    """Only such an array can say, by having no mark, that nothing terminates."""
    return mark.role is Role.TERMINAL and "/" not in mark.name
