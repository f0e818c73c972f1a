"""Independent random streams from one seed, and a fence around the global generators."""

import random
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.random import mtrand

from sfdist.base.state import State


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """A generator that shares nothing with that of another purpose or index."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), index, seed])


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def global_state() -> State:
    """Of the generators that users' code draws from when it is handed none."""
    return {
        "python": random.getstate(),
        "numpy": mtrand.get_state(legacy=False),
        "torch": torch.get_rng_state().numpy(),
    } | ({"cuda": torch.cuda.get_rng_state().numpy()} if torch.cuda.is_initialized() else {})


def set_global_state(state: State) -> None:
    version, words, gaussian = state["python"]
    random.setstate((version, tuple(words), gaussian))
    mtrand.set_state(state["numpy"])
    torch.set_rng_state(torch.tensor(state["torch"]))
    if "cuda" in state and torch.cuda.is_initialized():  # a run may go on with another device
        torch.cuda.set_rng_state(torch.tensor(state["cuda"]))


@contextmanager
def repeatable_torch(seed: int, threads: int) -> Iterator[None]:
    """The thread count changes rounding, and a user's encoder may draw random numbers."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with seeded_globals(seed):
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Whatever a user's constructor draws in here, it draws the same in every process."""
    with GlobalRandomness(seed).active(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class GlobalRandomness:
    """A private copy of Python's and numpy's global generators.

    Some environments ignore the seed given to `reset` and draw from the globals. Inside `active`
    they draw from this copy, so they repeat and disturb nobody else.
    """

    def __init__(self, seed: int) -> None:
        self._python_state = random.Random(seed).getstate()
        self._numpy_generator: Any = np.random.MT19937(seed)

    @contextmanager
    def active(self) -> Iterator[None]:
        outer = random.getstate()
        random.setstate(self._python_state)
        try:
            with self.numpy_alone():
                yield
        finally:
            self._python_state = random.getstate()
            random.setstate(outer)

    @contextmanager
    def numpy_alone(self) -> Iterator[None]:
        """A tenth of the cost, since Python's state can only be swapped by copying it."""
        outer = mtrand.get_bit_generator()
        mtrand.set_bit_generator(self._numpy_generator)
        try:
            yield
        finally:
            mtrand.set_bit_generator(outer)
