"""The phantom GPU's memory is the host's, so a CPU tensor can stand on the same bytes."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

import torch

from .pages import whole_pages

_CPU = torch.device("cpu")
#: It is missing on a real card, where no copy comes here.
_drop_copies = getattr(ctypes.CDLL(None), "autotune_drop_copies", bool)
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def on_host(value: Any) -> Any:
    """Turns the CUDA tensors and devices in an operation's arguments into the CPU's."""
    if isinstance(value, torch.Tensor):
        if not value.is_cuda:
            return value
        storage = value.untyped_storage()
        twin = torch._C._construct_storage_from_data_pointer(
            storage.data_ptr(), _CPU, storage.nbytes()
        )
        view = torch.empty(0, dtype=value.dtype, device=_CPU)
        return view.set_(twin, value.storage_offset(), value.shape, value.stride())
    if isinstance(value, (list, tuple)):
        return [on_host(item) for item in value]
    if isinstance(value, dict):
        # The CPU cannot draw from a CUDA generator.
        return {key: on_host(item) for key, item in value.items() if key != "generator"}
    return _CPU if isinstance(value, torch.device) else value


def without_copying(operation: Any, args: Any, kwargs: Any) -> Any:
    """Runs a copy that only allocates. Its result on the card holds what was there before."""
    _drop_copies(True)
    try:
        return operation(*args, **kwargs)
    finally:
        _drop_copies(False)


def zero(tensor: torch.Tensor) -> None:
    """Zeroes the tensor's whole storage, by handing its pages back where it can."""
    storage = tensor.untyped_storage()
    start = storage.data_ptr()
    end = start + storage.nbytes()
    if pages := whole_pages(storage):
        _madvise(pages.start, pages.stop - pages.start, mmap.MADV_DONTNEED)
        ctypes.memset(start, 0, pages.start - start)
        ctypes.memset(pages.stop, 0, end - pages.stop)
    elif start < end:
        ctypes.memset(start, 0, end - start)
