"""Notices a script that needs the values of its weights, and runs it again with them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ... import boot, events, frames
from ...patching import Around, wrap
from ...plan import Plan
from .ledger import Content, is_large, ledger


def running_model() -> torch.nn.Module | None:
    """The outermost module that is being called."""
    frame: Any = sys._getframe()
    model = None
    while frame:
        if frame.f_code.co_name == "_call_impl":
            # Reading a frame's variables keeps them alive, here only until the call returns.
            model = frame.f_locals.get("self", model)
        frame = frame.f_back
    return model


def require(tensors: Iterable[Tensor], model: torch.nn.Module | None = None) -> None:
    """Returns only if none of these tensors, which the host is to compute with, lost its values."""
    lost = [tensor for tensor in tensors if ledger.content(tensor) is Content.LOST]
    if lost:
        sizes = {tensor.numel() for tensor in (*lost, *(model.parameters() if model else ()))}
        _run_again("computes with its weights on the host", sizes)


def note_call(model: torch.nn.Module) -> None:
    ledger.note_training()
    # A loader's operations are not watched, and it may have a model of its own.
    if ledger.is_in_use and not torch._C._len_torch_dispatch_stack():
        is_on_host = all(parameter.is_cpu for parameter in model.parameters())
        require(filter(is_large, model.parameters()) if is_on_host else (), model)


def note_reading() -> None:
    """For a small result, such as a norm. Most are only printed, or go back into the model."""
    boot.current.worker.before_making_up()
    events.warn("weights_read_as_zeros", place=frames.script_line() or "a library")


def before_saving(destination: object, has_holes: Callable[[], bool]) -> None:
    """Zeros must not reach a file that outlives the trial, as one in AUTOTUNE_WRITABLE does."""
    trial = boot.current
    # What a trial has trained is worthless with any weights, and a space that keeps it knows that.
    if trial.progress.backwards:
        return
    if not (events.has_warned("no_weights") or (ledger.is_in_use and has_holes())):
        return
    is_path = isinstance(destination, (str, os.PathLike))
    name = destination if is_path else getattr(destination, "name", None)
    path = os.path.realpath(name) if isinstance(name, (str, os.PathLike)) else ""
    folders = (os.path.join(folder, "") for folder in trial.real_folders)
    if path.startswith(tuple(folders)) and not path.startswith(trial.folder):
        # The script has only just opened it, and must not find it there next time.
        if not is_path and os.path.isfile(path) and not os.path.getsize(path):
            os.unlink(path)
        _run_again(f"saves its weights as {path}, which outlives the trial", set())
    trial.worker.before_making_up()


def _run_again(reason: str, sizes: set[int]) -> NoReturn:
    trial, place = boot.current, frames.script_line() or "a library"
    if trial.has_no_weights:
        events.fail(f"at {place} the script {reason}, so it cannot run with --no-weights")
    plan = Plan.read(trial.plan)
    if sizes <= set(plan.real_weight_sizes):
        events.emit("again", plan.following(has_real_weights=True))
    else:
        events.emit("again", plan.following(real_weight_sizes=[*plan.real_weight_sizes, *sizes]))
    events.fail(f'at {place} the script {reason}; put AUTOTUNE_HOST_WEIGHTS = "real" in [env]')


def install() -> None:
    def to_numpy(original: Around, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if ledger.is_in_use and tensor.is_cpu and is_large(tensor):
            require([tensor])
            if ledger.content(tensor) is Content.BLANK:
                boot.current.worker.before_making_up()
        return original(tensor, *args, **kwargs)

    wrap(Tensor, "numpy", to_numpy)
