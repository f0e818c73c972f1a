"""A graph's semantics on a CPU: the same operators on the same tensors, and no Python."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sfdist.learning.graphs import Recorder


class CpuRecorder(Recorder):
    def __init__(self):
        self.graphs, self.replays = 0, 0

    @contextlib.contextmanager
    def graph(self):
        tape = _Tape()

        def replay():
            self.replays += 1
            tape.replay()

        with tape:
            yield replay
        self.graphs += 1


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.inplace_view in func.tags:  # such as `squeeze_`, which moves no data
            return func(*args, **kwargs or {})
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self._calls.append((func, *map(_as_now, (args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, recorded in self._calls:
            result = func(*args, **kwargs)
            for old, new in zip(tree_leaves(recorded), tree_leaves(result), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _as_now(tree):
    """The same memory, with the shapes that it has now."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, tree)
