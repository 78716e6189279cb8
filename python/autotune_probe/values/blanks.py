"""The register of all memory that lacks its real values, and of the host RAM that it would take.

That is the results of operations on the phantom GPU, weights on the host, and large batches.
"""

from __future__ import annotations

import collections
import enum
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from .. import events, host

_NOTABLE_BYTES = 16 << 20
#: A script holds one batch while it fetches the next, and a library may fetch one more ahead.
_BATCHES_IN_PASSING = 3
#: An attribute of each storage on the card that has been marked.
_KNOWN = "_autotune_known"


class Content(enum.IntEnum):
    """A result that is made of weights has the greatest of its inputs' contents."""

    #: Real values that have a recipe, and are zeros until it is followed.
    DEFERRED = enum.auto()
    #: A mask or an integer that real values could make anything, as a threshold on scores does.
    OPEN = enum.auto()
    #: Where predictions equal labels, or differ. It may select anything, but is counted as it is,
    #: since a perfect accuracy would end a run.
    MATCHED = enum.auto()
    #: Values that were computed with each open mask at its costly side.
    BOUNDED = enum.auto()
    #: The indices of the best stand-in scores.
    CHOICE = enum.auto()
    #: Values that say where those went, such as one expert's mask.
    ROUTED = enum.auto()
    #: Other values that were computed from blanks.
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


def _keep_with(storage: UntypedStorage, table: dict[int, Any], value: object) -> None:
    if storage._cdata not in table:
        weakref.finalize(storage, table.pop, storage._cdata, None).atexit = False
    table[storage._cdata] = value


class Register:
    def __init__(self) -> None:
        #: What the real run would hold now, and this process does not.
        self.host_bytes = 0
        self.batch_count = 0
        #: By address. The next result there takes the entry over, so nothing has to follow frees.
        self._results: dict[int, Content | None] = {}
        #: Whether anything has run without values. What that made is in no table.
        self.has_unknown_results = False
        # These three are by storage, for as long as it lives.
        self._results_on_host: dict[int, Content] = {}
        self._recipes: dict[int, Any] = {}
        self._entries: dict[int, _Entry] = {}
        self._peak_bytes = self._held_bytes = self._batch_bytes = self._pinned_bytes = 0
        self._worker_bytes: dict[int | None, int] = {}
        self._given: collections.deque[list[tuple[Any, int]]] = collections.deque()
        # Checkpoints are loaded by several threads, and a storage can be freed at any moment.
        self._lock = threading.RLock()

    def has_results_on_host(self) -> bool:
        return bool(self._results_on_host)

    def of_result(self, tensor: Tensor) -> Content | None:
        if tensor.is_cuda:
            storage = tensor.untyped_storage()
            if self.has_unknown_results and not hasattr(storage, _KNOWN):
                return Content.BLANK if storage.nbytes() else None
            return self._results.get(storage.data_ptr())
        is_stored = self._results_on_host and torch._C._has_storage(tensor)
        return self._results_on_host.get(tensor.untyped_storage()._cdata) if is_stored else None

    def knows(self, tensor: Tensor) -> bool:
        """Whether its storage has been marked, and not only an earlier one at its address."""
        return hasattr(tensor.untyped_storage(), _KNOWN)

    def mark_result(self, tensor: Tensor, content: Content | None) -> None:
        storage = tensor.untyped_storage()
        if tensor.is_cuda:
            # All that are empty have one address.
            self._results[storage.data_ptr()] = content if storage.nbytes() else None
            self._recipes.pop(storage._cdata, None)
            setattr(storage, _KNOWN, True)
        elif content:
            _keep_with(storage, self._results_on_host, content)
        else:
            self._results_on_host.pop(storage._cdata, None)

    def recipe_of(self, tensor: Tensor) -> Any:
        is_possible = self._recipes and tensor.is_cuda
        return self._recipes.get(tensor.untyped_storage()._cdata) if is_possible else None

    def give_recipe(self, tensor: Tensor, recipe: Any) -> None:
        if (storage := tensor.untyped_storage()).nbytes():
            self._results[storage.data_ptr()] = Content.DEFERRED
            _keep_with(storage, self._recipes, recipe)
            setattr(storage, _KNOWN, True)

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

    def note_workers(self, lasting_loader: int | None, absent_bytes: int) -> None:
        """What those that were not started would take. Loaders that keep none take turns."""
        if absent_bytes > self._worker_bytes.get(lasting_loader, 0):
            self._worker_bytes[lasting_loader] = absent_bytes
            self._tell()

    def note_pinned(self, untouched_bytes: int) -> None:
        if untouched_bytes:
            self._pinned_bytes = untouched_bytes
            self._tell()

    def note_total(self, total_bytes: int) -> None:
        """What this process and its loader's workers would come to take together."""
        total_bytes += self.host_bytes + sum(self._worker_bytes.values())
        if total_bytes > self._peak_bytes:
            self._peak_bytes = total_bytes
            self._tell()

    def note_given(self, arrays: list[Any]) -> None:
        """For the parts of a batch that take no RAM of their own. They count if they are kept."""
        self._given.append([(weakref.ref(array), array.nbytes) for array in arrays])
        if len(self._given) > _BATCHES_IN_PASSING:
            for reference, size in self._given.popleft():
                if (array := reference()) is not None:
                    self._keep(size)
                    weakref.finalize(array, self._keep, -size, os.getpid()).atexit = False

    def _keep(self, size: int, process: int | None = None) -> None:
        with self._lock:
            if process in (None, os.getpid()):
                self.host_bytes += size
                self._note_peak()

    def after_fork(self) -> None:
        """A child shares its parent's pages, which count once."""
        self._lock = threading.RLock()
        self.host_bytes = self._peak_bytes = self._held_bytes = self._batch_bytes = 0
        self._worker_bytes = {}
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
        held_bytes = self._held_bytes + self._batch_bytes + self._pinned_bytes
        held_bytes += sum(self._worker_bytes.values())
        events.emit("host_weights", {"peak_bytes": self._peak_bytes, "held_bytes": held_bytes})


register = Register()
