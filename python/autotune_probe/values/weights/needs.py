"""Notices a script that needs the values of its weights, so that it can run again with them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from ... import events, frames, worker
from ...patching import Around, stack, wrap
from ...surroundings import Surroundings
from ..blanks import Content, register
from .tracker import is_large, tracker


class Terms(NamedTuple):
    surroundings: Surroundings
    has_no_weights: bool
    count_backwards: Callable[[], int]


#: `None` while all weights keep their values.
_terms: Terms | None = None


def running_model() -> torch.nn.Module | None:
    """The outermost module that is being called."""
    calls = [frame for frame in stack() if frame.f_code.co_name == "_call_impl"]
    # Reading a frame's variables keeps them alive, here only until the call returns.
    return next((it.f_locals["self"] for it in reversed(calls) if "self" in it.f_locals), None)


def require(tensors: Iterable[Tensor], model: torch.nn.Module | None = None) -> None:
    """Returns only if none of these tensors, which the host is to compute with, lost its values."""
    lost = [tensor for tensor in tensors if tracker.content(tensor) is Content.LOST]
    if lost:
        sizes = {tensor.numel() for tensor in (*lost, *(model.parameters() if model else ()))}
        _report("computes with its weights on the host", sizes)


def note_call(model: torch.nn.Module) -> None:
    register.note_training()
    # A loader's operations are not watched, and it may have a model of its own.
    if tracker.is_in_use and not torch._C._len_torch_dispatch_stack():
        is_on_host = all(parameter.is_cpu for parameter in model.parameters())
        require(filter(is_large, model.parameters()) if is_on_host else (), model)


def note_reading() -> None:
    """For a small result, such as a norm. Most are only printed, or go back into the model."""
    worker.before_making_up()
    events.warn("weights_read_as_zeros", place=frames.script_line() or "a library")


def before_saving(destination: object, has_holes: Callable[[], bool]) -> None:
    """Zeros must not reach a file that outlives the trial, as one in AUTOTUNE_WRITABLE does."""
    # What a trial has trained is worthless with any weights, and a space that keeps it knows that.
    if not _terms or _terms.count_backwards():
        return
    if not (events.has_warned("no_weights") or (tracker.is_in_use and has_holes())):
        return
    is_path = isinstance(destination, (str, os.PathLike))
    name = destination if is_path else getattr(destination, "name", None)
    path = os.path.realpath(name) if isinstance(name, (str, os.PathLike)) else ""
    folders = (os.path.join(folder, "") for folder in _terms.surroundings.real_folders)
    if path.startswith(tuple(folders)) and not path.startswith(_terms.surroundings.folder):
        # The script has only just opened it, and must not find it there next time.
        if not is_path and os.path.isfile(path) and not os.path.getsize(path):
            os.unlink(path)
        _report(f"saves its weights as {path}, which outlives the trial", set())
    worker.before_making_up()


def _report(reason: str, sizes: set[int]) -> NoReturn:
    place = frames.script_line() or "a library"
    if _terms and _terms.has_no_weights:
        events.fail(f"at {place} the script {reason}, so it cannot run with --no-weights")
    events.obstacle("weights_read", sizes=sorted(sizes))
    events.fail(f'at {place} the script {reason}; put AUTOTUNE_HOST_WEIGHTS = "real" in [env]')


def install(terms: Terms) -> None:
    global _terms
    _terms = terms

    def to_numpy(original: Around, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if tracker.is_in_use and tensor.is_cpu and is_large(tensor):
            require([tensor])
            if tracker.content(tensor) is Content.BLANK:
                worker.before_making_up()
        return original(tensor, *args, **kwargs)

    wrap(Tensor, "numpy", to_numpy)
