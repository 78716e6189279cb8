"""Notices a script that looks at how much memory there is. It may act otherwise on another card.

The phantom itself notices those that ask CUDA, NVML or `nvidia-smi`.
"""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any

import torch

from .. import events
from ..patching import Around, is_ours, wrap, wrap_if_there

#: What these give does not go by the cap, but for a block's rounding.
_OF_TENSORS = ("memory_allocated", "max_memory_allocated")


def install() -> None:
    """Call it last, since the meter's own wrappers keep some calls from PyTorch."""
    wrap(torch._C, "_cuda_memoryStats", _read_statistics)
    wrap(torch._C, "_cuda_setMemoryFraction", _set_a_cap)
    wrap_if_there(torch._C, "_accelerator_getMemoryInfo", _read_room)
    wrap_if_there(torch._C, "_accelerator_getDeviceStats", _read_room)
    card: Any = torch._C._CudaDeviceProperties
    card.total_memory = property(functools.partial(_read_size, card.total_memory.fget))


def _read_size(original: Around, card: object) -> Any:
    if not is_ours(sys._getframe(1).f_code.co_filename):
        events.no_replay("reads_memory")
    return original(card)


def _read_room(original: Around, *args: Any) -> Any:
    events.no_replay("reads_memory")
    return original(*args)


def _read_statistics(original: Around, card: int) -> Any:
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals is vars(torch.cuda.memory):
        if frame.f_code.co_name in _OF_TENSORS:
            return original(card)
        frame = frame.f_back
    return _read_room(original, card)


def _set_a_cap(original: Around, *args: Any) -> None:
    events.no_replay("allocator_settings")
    original(*args)
