"""Knows which storages hold weights, and how much host RAM they would take in the real run.

Data is never weights. A storage becomes weights as a module's parameter that has yet to be
written, as part of a checkpoint, or by being computed from other weights.
"""

from __future__ import annotations

import enum
import mmap
import os
import threading
import weakref
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from ... import events
from ...tensors import pages

#: A tensor with fewer elements is never weights.
LARGE = 1 << 18
#: A script's first parameters keep their values, and so does a checkpoint of less than this.
REAL_BYTES = 128 << 20
_NOTABLE_BYTES = 16 << 20


class Content(enum.IntEnum):
    """What weights hold. A result has the greatest of its inputs' contents."""

    #: Zeros, in place of values that meant nothing: random ones, or the phantom GPU's.
    BLANK = enum.auto()
    #: Real values, in a file that is read only where they are used.
    MAPPED = enum.auto()
    #: Zeros, in place of a checkpoint's values.
    LOST = enum.auto()


@dataclass
class _Entry:
    content: Content
    host_bytes: int = 0


def is_large(tensor: Tensor) -> bool:
    """Also that it has a storage of its own, as a sparse tensor or a wrapper does not."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    return tensor.numel() >= LARGE and torch._C._has_storage(tensor) and not tensor.is_nested


class Ledger:
    def __init__(self) -> None:
        #: Whether operations on weights are skipped in this trial.
        self.skips = False
        #: Whether anything is weights yet.
        self.is_in_use = False
        #: Tensors with these numbers of elements keep their values.
        self.real_sizes: Collection[int] = ()
        #: What the real run would hold now, and this process does not.
        self.host_bytes = 0
        self._entries: dict[int, _Entry] = {}
        self._checkpoints: set[range] = set()
        self._real_bytes = self._peak_bytes = self._held_bytes = self._batch_bytes = 0
        # Checkpoints are loaded by several threads, and a storage can be freed at any moment.
        self._lock = threading.RLock()

    def content(self, tensor: Tensor) -> Content | None:
        """`None` for what is not weights."""
        if not self.is_in_use or not torch._C._has_storage(tensor) or tensor.is_meta:
            return None
        storage = tensor.untyped_storage()
        content = self.stored_content(storage)
        if content is None and any(storage.data_ptr() in file for file in list(self._checkpoints)):
            content = Content.MAPPED
        if content is Content.MAPPED:
            # A checkpoint also holds counters, indices and small parameters.
            is_weights = is_large(tensor) and tensor.is_floating_point()
            return content if is_weights and tensor.numel() not in self.real_sizes else None
        return content

    def stored_content(self, storage: torch.UntypedStorage) -> Content | None:
        entry = self._entries.get(storage._cdata)
        return entry.content if entry else None

    def mark(self, tensor: Tensor, content: Content, *, takes_ram: bool = True) -> None:
        storage = tensor.untyped_storage()
        with self._lock:
            self.is_in_use = True
            entry = self._entries.get(storage._cdata)
            if not entry:
                entry = self._entries[storage._cdata] = _Entry(content)
                weakref.finalize(storage, self._forget, storage._cdata).atexit = False
            entry.content = max(entry.content, content)
            if takes_ram and tensor.is_cpu and not entry.host_bytes:
                entry.host_bytes = storage.nbytes()
                self.host_bytes += entry.host_bytes
                self._tell()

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

    def note_training(self) -> None:
        """What is still on the host when the model runs adds to what its loaders take."""
        if self.host_bytes > self._held_bytes:
            self._held_bytes = self.host_bytes
            self._emit()

    def note_batches(self, blank_bytes: int) -> None:
        """What a loader would hold, had its batches not been left blank."""
        if blank_bytes > self._batch_bytes:
            self._batch_bytes = blank_bytes
            self._emit()

    def _forget(self, key: int) -> None:
        with self._lock:
            freed = self._entries.pop(key).host_bytes
            if freed:
                self._tell()
                self.host_bytes -= freed

    def _tell(self) -> None:
        now = pages.resident_bytes() + self.host_bytes
        if now > self._peak_bytes + _NOTABLE_BYTES:
            self._peak_bytes = now
            self._emit()

    def _emit(self) -> None:
        held_bytes = self._held_bytes + self._batch_bytes
        events.emit("host_weights", {"peak_bytes": self._peak_bytes, "held_bytes": held_bytes})

    def _after_fork(self) -> None:
        """A child shares its parent's pages, which count once."""
        self._lock = threading.RLock()
        self.host_bytes = self._peak_bytes = self._held_bytes = self._batch_bytes = 0
        for entry in self._entries.values():
            entry.host_bytes = 0


ledger = Ledger()


def install() -> None:
    def note(_module: object, _name: str, parameter: Tensor | None) -> None:
        if parameter is not None:
            # A lazy module's parameter refuses most questions.
            with torch._C.DisableTorchFunction():
                ledger.note_parameter(parameter)

    torch.nn.modules.module.register_module_parameter_registration_hook(note)
    os.register_at_fork(after_in_child=ledger._after_fork)
