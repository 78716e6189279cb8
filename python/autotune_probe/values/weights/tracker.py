"""Tells weights from data.

A storage becomes weights as a module's parameter that has yet to be written, as part of a
checkpoint, or by being computed from other weights.
"""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Collection

import torch
from torch import Tensor

from ...tensors import pages
from ..blanks import Content, register

#: A tensor with fewer elements is never weights.
LARGE = 1 << 18
#: A script's first parameters keep their values, and so does a checkpoint of less than this.
REAL_BYTES = 128 << 20


def is_large(tensor: Tensor) -> bool:
    """Also that it has a storage of its own, as a sparse tensor or a wrapper does not."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    return tensor.numel() >= LARGE and torch._C._has_storage(tensor) and not tensor.is_nested


class Tracker:
    def __init__(self) -> None:
        #: Whether operations on weights are skipped in this trial.
        self.skips = False
        #: Whether anything is weights yet.
        self.is_in_use = False
        #: Tensors with these numbers of elements keep their values.
        self.real_sizes: Collection[int] = ()
        self._checkpoints: set[range] = set()
        self._real_bytes = 0

    def install(self, real_sizes: Collection[int]) -> None:
        def note(_module: object, _name: str, parameter: Tensor | None) -> None:
            if parameter is not None:
                # A lazy module's parameter refuses most questions.
                with torch._C.DisableTorchFunction():
                    self.note_parameter(parameter)

        self.skips, self.real_sizes = True, real_sizes
        torch.nn.modules.module.register_module_parameter_registration_hook(note)

    def content(self, tensor: Tensor) -> Content | None:
        """`None` for what is not weights."""
        if not self.is_in_use or not torch._C._has_storage(tensor) or tensor.is_meta:
            return None
        storage = tensor.untyped_storage()
        content = register.of_storage(storage)
        if content is None and any(storage.data_ptr() in file for file in list(self._checkpoints)):
            content = Content.MAPPED
        if content is Content.MAPPED:
            # A checkpoint also holds counters, indices and small parameters.
            is_weights = is_large(tensor) and tensor.is_floating_point()
            return content if is_weights and tensor.numel() not in self.real_sizes else None
        return None if content is Content.BATCH else content

    def mark(self, tensor: Tensor, content: Content, *, takes_ram: bool = True) -> None:
        self.is_in_use = True
        # Pinned pages are counted as the trial ends.
        takes_ram = takes_ram and tensor.is_cpu and not tensor.is_pinned()
        register.mark(tensor.untyped_storage(), content, takes_ram=takes_ram)

    def mark_checkpoint(self, mapping: mmap.mmap, start: int) -> None:
        addresses = range(start, start + len(mapping))
        self.is_in_use = True
        self._checkpoints.add(addresses)
        weakref.finalize(mapping, self._checkpoints.discard, addresses).atexit = False

    def note_parameter(self, parameter: Tensor) -> None:
        if not is_large(parameter) or parameter.is_meta:
            return
        content = self.content(parameter)
        if content:
            self.mark(parameter, content)
        elif not parameter.is_floating_point():
            return
        elif parameter.is_cuda or (
            self.may_go_blank(parameter) and pages.are_unwritten(parameter.untyped_storage())
        ):
            self.mark(parameter, Content.BLANK)

    def may_go_blank(self, parameter: Tensor) -> bool:
        self._real_bytes += parameter.nbytes
        return self._real_bytes > REAL_BYTES and parameter.numel() not in self.real_sizes


tracker = Tracker()
