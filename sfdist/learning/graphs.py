"""Work that is recorded once and then replayed with no Python, as CUDA graphs are.

A graph repeats the same kernels on the same addresses. A Python number or branch is frozen in it,
and nothing in it may wait for the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_recording: "ContextVar[Recording | None]" = ContextVar("recording", default=None)
_INDEXING = "index", "index_put", "index_put_", "_index_put_impl_"
_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class CannotCapture(Exception):
    """Its text completes the sentence "The update ..."."""


class Recorder(ABC):
    @abstractmethod
    def graph(self) -> AbstractContextManager[Callable[[], None]]:
        """Records what is done inside it, and gives the function that replays that."""

    def warming_up(self) -> AbstractContextManager[object]:
        """Around a real run of the work, before it is recorded."""
        return nullcontext()


class CudaRecorder(Recorder):
    """Its graphs share their memory, as no two run at once and their outputs are copied at once."""

    def __init__(self) -> None:
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    @contextmanager
    def graph(self) -> Iterator[Callable[[], None]]:
        graph = torch.cuda.CUDAGraph()
        # NCCL's watchdog is another thread that calls CUDA.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            yield graph.replay

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """On the stream that will be captured, so that its workspaces exist."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize()


class Recording:
    """One graph, or several with the learners' messages between them."""

    def __init__(self, recorder: Recorder, work: Callable[[], Any], device: torch.device) -> None:
        self._recorder, self._guard = recorder, GraphRules(device)
        self._calls: list[Callable[[], None]] = []
        token = _recording.set(self)
        try:
            with ExitStack() as self._open:
                self._begin()
                self.output = work()  # each replay writes over it
        finally:
            _recording.reset(token)

    def replay(self) -> None:
        for call in self._calls:
            call()

    def interrupt(self, call: Callable[[], None]) -> None:
        self._open.close()
        self._calls.append(call)
        self._begin()

    def _begin(self) -> None:
        self._calls.append(self._open.enter_context(self._recorder.graph()))
        self._open.enter_context(self._guard)


def between_graphs(call: Callable[[], None]) -> None:
    """Calls it now or, during a recording, at this point of each replay."""
    if recording := _recording.get():
        recording.interrupt(call)
    else:
        call()


class GraphRules(TorchDispatchMode):
    """Refuses what no graph can hold, before CUDA sees it and is left in a broken capture."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device.type

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if name in _INDEXING:
            if any(each.dtype == torch.bool for each in tree_leaves(args[1]) if each is not None):
                raise CannotCapture("indexes by a mask, whose count the host must read")
        elif _READING_TAGS.intersection(func.tags):
            raise CannotCapture(f"reads a value on the host ({name.lstrip('_')})")
        if "linalg" in name and "norm" not in name:
            raise CannotCapture(f"calls {name.lstrip('_')}, which waits for the host")
        target = torch.device(kwargs.get("device") or self._device).type
        is_moved = name == "_to_copy" and target != self._device
        arrays = [each for each in tensors if each.ndim]  # a kernel takes a scalar by value
        is_made = name == "lift_fresh" and arrays
        if is_moved or is_made or any(each.device.type != self._device for each in arrays):
            raise CannotCapture(f"uses a tensor of the host ({name.lstrip('_')})")
        return func(*args, **kwargs)
