"""The phantom GPU's memory is the host's, so a CPU tensor can stand on the same bytes."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

_CPU = torch.device("cpu")
#: It is missing on a real card, where no copy comes here.
_drop_copies = getattr(ctypes.CDLL(None), "autotune_drop_copies", bool)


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
