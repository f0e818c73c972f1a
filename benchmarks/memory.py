"""The memory that something holds. tracemalloc sees numpy's arrays, but not torch's tensors."""

import gc
import tracemalloc

import torch


def with_bytes_held(make, *arguments):
    """What `make` returns, and the bytes that it left allocated."""
    before = _tensor_bytes()
    tracemalloc.start()
    made = make(*arguments)
    traced, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return made, traced + _tensor_bytes() - before


def _tensor_bytes():
    gc.collect()
    storages = (each.untyped_storage() for each in gc.get_objects() if type(each) is torch.Tensor)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
