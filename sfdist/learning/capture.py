"""Runs each kind of round eagerly once, then records it, checks the recording and replays it."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sfdist.base.errors import Fault, SfdistWarning
from sfdist.data.batch import Batch
from sfdist.learning.graphs import CannotCapture, Recorder, Recording
from sfdist.learning.metrics import Label
from sfdist.learning.replicas import Replicas

# Sums on a GPU come in no fixed order, and Adam magnifies the difference where a gradient is small.
_MOST_OF_CHANGE, _MOST_OF_SIZE = 0.05, 0.01


@dataclass(frozen=True)
class Outcome:
    """Of a round of updates."""

    batch: Batch
    values: Tensor  # the losses and metrics
    labels: list[Label]

    def copied(self) -> "Outcome":
        return Outcome(self.batch.map(Tensor.clone), self.values.clone(), self.labels)


@dataclass(frozen=True)
class Tensors:
    """All that a round changes."""

    weights: list[Tensor]
    buffers: list[Tensor]
    moments: list[Tensor]

    def __iter__(self) -> Iterator[Tensor]:
        return iter((*self.weights, *self.buffers, *self.moments))

    def copied(self) -> "Tensors":
        return Tensors(*([each.detach().clone() for each in part] for part in vars(self).values()))


class Eager:
    captures = False

    def check(self) -> None:
        """That the graphs still hold the learner's tensors."""

    def run(self, kind: Hashable, work: Callable[[], Outcome], seed: Callable[[], None]) -> Outcome:
        """`seed` sets the generator. Rounds of the same `kind` run the same Python."""
        seed()
        return work()


class Captured(Eager):
    def __init__(
        self, recorder: Recorder, tensors: Callable[[], Tensors], replicas: Replicas
    ) -> None:
        self._recorder, self._tensors, self._replicas = recorder, tensors, replicas
        self._recordings: dict[Hashable, Recording | None] = {}  # None once warmed up
        self.captures, self._held = True, list(tensors())

    def check(self) -> None:
        if self.captures:
            is_same = list(map(id, self._held)) == list(map(id, self._tensors()))
            self._go_on_unless(
                None if is_same else "replaces a buffer, where it should copy_ into it"
            )

    def run(self, kind: Hashable, work: Callable[[], Outcome], seed: Callable[[], None]) -> Outcome:
        if not self.captures:
            return super().run(kind, work, seed)
        if kind not in self._recordings:
            return self._warm_up(kind, work, seed)
        if (recording := self._recordings[kind]) is None:
            return self._capture(kind, work, seed)
        seed()
        recording.replay()
        return recording.output.copied()

    def _warm_up(
        self, kind: Hashable, work: Callable[[], Outcome], seed: Callable[[], None]
    ) -> Outcome:
        self._recordings[kind] = None
        with self._recorder.warming_up():
            outcome = super().run(kind, work, seed)
        self.check()
        return outcome

    def _capture(
        self, kind: Hashable, work: Callable[[], Outcome], seed: Callable[[], None]
    ) -> Outcome:
        """The round that counts is the eager one, so a bad graph spoils nothing."""
        state, obstacle = self._tensors(), None
        before = state.copied()
        try:
            recording = Recording(self._recorder, work, state.weights[0].device)
        except CannotCapture as error:
            obstacle = str(error)
        except Fault:
            raise
        except Exception as error:
            obstacle = f"failed in capture ({str(error).strip().splitlines()[0]:.200})"
        _restore(state, before)
        if not self._go_on_unless(obstacle):
            return super().run(kind, work, seed)

        seed()
        recording.replay()
        replayed, values = state.copied(), recording.output.values.clone()
        _restore(state, before)
        outcome = super().run(kind, work, seed)
        is_same = _is_near([values], [outcome.values], [outcome.values])
        is_same &= _is_near(replayed.weights, state.weights, before.weights, of_size=0)
        for found, wanted, old in zip(replayed.buffers, state.buffers, before.buffers, strict=True):
            is_same &= _is_near([found], [wanted], [old])
        self._recordings[kind] = recording
        self._go_on_unless(None if is_same else "gave another result when it was replayed")
        return outcome

    def _go_on_unless(self, obstacle: str | None) -> bool:
        """The learners give up together, as the check has messages of its own."""
        if not self._replicas.agree(obstacle is None):
            self.captures = False
            self._recordings.clear()
            if obstacle:
                say_eager(f"the update {obstacle}")
        return self.captures


def say_eager(reason: str) -> None:
    message = f"The learner runs eagerly, and not as a graph, because {reason}."
    warnings.warn(message, SfdistWarning, stacklevel=2)


def undeclared_code(modules: Iterable[nn.Module], is_declared: bool = False) -> Iterator[str]:
    """The users' classes that do not say `may_be_captured`. One that does speaks for its parts."""
    for module in modules:
        kind = type(module)
        package = kind.__module__.partition(".")[0]
        declares = package != "sfdist" and (is_declared or vars(kind).get("may_be_captured", False))
        refuses = package == "sfdist" and vars(kind).get("may_be_captured") is False
        if refuses or (not declares and package not in ("sfdist", "torch")):
            yield kind.__qualname__
        yield from undeclared_code(module.children(), declares)


@torch.no_grad()
def _restore(state: Tensors, saved: Tensors) -> None:
    for tensor, value in zip(state, saved, strict=True):
        tensor.copy_(value)
        tensor.grad = None


def _is_near(
    found: list[Tensor], wanted: list[Tensor], before: list[Tensor], of_size: float = _MOST_OF_SIZE
) -> bool:
    found_all, wanted_all, before_all = (
        torch.cat([each.detach().flatten().double() for each in tensors]).nan_to_num(0, 0, 0)
        for tensors in (found, wanted, before)
    )
    allowed = _MOST_OF_CHANGE * (wanted_all - before_all).norm() + of_size * wanted_all.norm()
    return bool((found_all - wanted_all).norm() <= allowed)
