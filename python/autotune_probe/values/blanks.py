"""The register of all memory that lacks its real values, and of the host RAM that it would take.

That is the results of operations on the phantom GPU, weights on the host, and large batches.
"""

from __future__ import annotations

import enum
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, UntypedStorage

from .. import events, host

_NOTABLE_BYTES = 16 << 20


class Content(enum.IntEnum):
    """A result that is made of weights has the greatest of its inputs' contents."""

    #: Values that were computed from blanks.
    DERIVED = enum.auto()
    #: Zeros, in place of values that meant nothing: random ones, or the phantom GPU's.
    BLANK = enum.auto()
    #: Real values, in a file that is read only where they are used.
    MAPPED = enum.auto()
    #: Zeros, in place of a checkpoint's values.
    LOST = enum.auto()
    #: Zeros, in place of a batch that is only to be moved to the card.
    BATCH = enum.auto()


@dataclass
class _Entry:
    content: Content
    host_bytes: int = 0
    #: Of a batch. Nothing may touch them.
    pages: range = range(0)


class Register:
    def __init__(self) -> None:
        #: What the real run would hold now, and this process does not.
        self.host_bytes = 0
        self.batch_count = 0
        #: By address. The next result there takes the entry over, so nothing has to follow frees.
        self._results: dict[int, Content | None] = {}
        #: By storage, for as long as it lives.
        self._entries: dict[int, _Entry] = {}
        self._peak_bytes = self._held_bytes = self._batch_bytes = 0
        # Checkpoints are loaded by several threads, and a storage can be freed at any moment.
        self._lock = threading.RLock()

    def of_result(self, tensor: Tensor) -> Content | None:
        return self._results.get(tensor.untyped_storage().data_ptr())

    def mark_result(self, tensor: Tensor, content: Content | None) -> None:
        self._results[tensor.untyped_storage().data_ptr()] = content

    def of_storage(self, storage: UntypedStorage) -> Content | None:
        entry = self._entries.get(storage._cdata)
        return entry.content if entry else None

    def mark(self, storage: UntypedStorage, content: Content, *, takes_ram: bool) -> None:
        with self._lock:
            entry = self._entries.get(storage._cdata)
            if not entry:
                entry = self._entries[storage._cdata] = _Entry(content)
                weakref.finalize(storage, self._forget, storage._cdata).atexit = False
            entry.content = max(entry.content, content)
            if takes_ram and not entry.host_bytes:
                entry.host_bytes = storage.nbytes()
                self.host_bytes += entry.host_bytes
                self._note_peak()

    def mark_batch(
        self, storage: UntypedStorage, pages: range, freed: Callable[[range], None]
    ) -> None:
        with self._lock:
            self.mark(storage, Content.BATCH, takes_ram=False)
            self._entries[storage._cdata].pages = pages
            self.batch_count += 1
        weakref.finalize(storage, freed, pages).atexit = False

    def pages_of_batches(self) -> list[range]:
        return [entry.pages for entry in list(self._entries.values()) if entry.pages]

    def resident_bytes(self) -> int:
        """As the real run would have it."""
        return host.resident_bytes() + self.host_bytes

    def note_training(self) -> None:
        """What is still on the host when the model runs adds to what its loaders take."""
        if self.host_bytes > self._held_bytes:
            self._held_bytes = self.host_bytes
            self._tell()

    def note_batches(self, blank_bytes: int) -> None:
        """What a loader would hold, had its batches not been left blank."""
        if blank_bytes > self._batch_bytes:
            self._batch_bytes = blank_bytes
            self._tell()

    def after_fork(self) -> None:
        """A child shares its parent's pages, which count once."""
        self._lock = threading.RLock()
        self.host_bytes = self._peak_bytes = self._held_bytes = self._batch_bytes = 0
        for entry in self._entries.values():
            entry.host_bytes = 0

    def _forget(self, key: int) -> None:
        with self._lock:
            entry = self._entries.pop(key)
            self.batch_count -= entry.content is Content.BATCH
            if entry.host_bytes:
                self._note_peak()
                self.host_bytes -= entry.host_bytes

    def _note_peak(self) -> None:
        now = self.resident_bytes()
        if now > self._peak_bytes + _NOTABLE_BYTES:
            self._peak_bytes = now
            self._tell()

    def _tell(self) -> None:
        held_bytes = self._held_bytes + self._batch_bytes
        events.emit("host_weights", {"peak_bytes": self._peak_bytes, "held_bytes": held_bytes})


register = Register()
