"""Notices whether the card's architecture bears on a run. If not, one trial serves every card.

It does when Python asks what the card is, and when PyTorch or an extension picks a kernel by it.
"""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from .. import events
from ..patching import Around, wrap

#: In the names of operations whose kernel, or lack of one, goes by the compute capability.
#: `_safe_softmax` is what remains of attention when no fused kernel can run.
_CHOOSING_WORDS = ("attention", "transformer", "_safe_softmax", "_mm", "sparse")
_LIBRARIES_THAT_WE_KNOW = ("aten", "torchvision")

_has_mattered = False


def install() -> None:
    global _has_mattered
    _has_mattered = False
    events.emit("any_architecture", True)
    # PyTorch defines this function as CUDA starts. All questions about the card go through it.
    torch.cuda._lazy_call(lambda: wrap(torch.cuda, "_get_device_properties", _ask))


def note(operation: Any, inputs: list[Tensor]) -> None:
    if _has_mattered:
        return
    # cuDNN has bf16 only from Ampere on.
    is_bf16 = inputs[0].dtype is torch.bfloat16
    if _chooses_a_kernel(operation) or (is_bf16 and "convolution" in operation._opname):
        _report()


@functools.cache
def _chooses_a_kernel(operation: Any) -> bool:
    is_known = operation.namespace in _LIBRARIES_THAT_WE_KNOW
    return not is_known or any(word in operation._opname for word in _CHOOSING_WORDS)


def _ask(original: Around, *args: Any) -> Any:
    if not _has_mattered and _is_a_real_question(sys._getframe(2)):
        _report()
    return original(*args)


def _is_a_real_question(frame: FrameType | None) -> bool:
    """The probe's own are not, nor is one for the card's name, which is never the real one."""
    while frame and frame.f_globals is vars(torch.cuda):
        if frame.f_code.co_name == "get_device_name":
            return False
        frame = frame.f_back
    package = (frame.f_globals.get("__package__") if frame else None) or ""
    # An adapter asks on its library's behalf.
    return not package.startswith("autotune_probe.") or package.endswith(".adapters")


def _report() -> None:
    global _has_mattered
    _has_mattered = True
    events.emit("any_architecture", False)
