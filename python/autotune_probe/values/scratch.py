"""Memory that an operation takes beside its results, where the phantom GPU would miss it."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from .. import events
from . import architecture

#: cuFFT's manual allows for eight times the data, so less than this is lost in any headroom.
_NOTABLE_BYTES = 4 << 20
#: The first release of cuDNN that can plan for a card that is only described.
_PLANS_WITHOUT_A_CARD = 90800
_FACTORISATIONS = (
    "cholesky det eig eigh eigvals geqrf householder inv ldl lstsq lu ormqr qr slogdet solve svd"
)


@functools.cache
def library(name: str) -> str | None:
    """The library that alone knows how much scratch space an operation takes."""
    words = name.strip("_").split("_")
    if words[0] == "fft":
        return "cuFFT"
    if name == "linalg_matrix_exp":
        return "PyTorch"
    if "triangular" in words or "unpack" in words:
        return None
    return "cuSOLVER" if set(words) & set(_FACTORISATIONS.split()) else None


def note(operation: Any, inputs: list[Tensor]) -> None:
    name = operation._opname
    architecture.note(operation, inputs)
    if "convolution" in name and torch.backends.cudnn.enabled:
        _report_cudnn()
    elif library(name):
        size = max(tensor.numel() * tensor.element_size() for tensor in inputs)
        if size >= _NOTABLE_BYTES:
            figures = {"library": library(name), "operation": name.strip("_"), "bytes": size}
            events.warn("scratch_not_counted", **figures)


@functools.cache
def _report_cudnn() -> None:
    """A second run of a script that fits takes its workspaces from cuDNN's own plans."""
    can_plan = (torch.backends.cudnn.version() or 0) >= _PLANS_WITHOUT_A_CARD
    events.emit("cudnn", "can_plan" if can_plan else "cannot_plan")


def results_with_temporaries(operation: Any, args: Any, kwargs: Any) -> tuple[Tensor, ...]:
    """Runs `unique` on the card, where it sorts a copy and leaves room for every element."""
    if operation._opname.strip("_").startswith("unique"):
        return tuple(operation(*args, **kwargs))
    return ()
