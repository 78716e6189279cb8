"""Writes out PyTorch's own record of its allocations, for `src/script/trace/` to replay.

A position in the trace is the number of allocations and frees before it.
"""

from __future__ import annotations

import gc
import operator
import os
from typing import Any

import torch

from .. import events
from ..patching import Around, pause_tracing, resume_tracing, wrap_if_there
from ..tensors.unpatched import allocator_stats, is_in_backward
from . import size_reads
from .meter import ALLOCATOR_SETTINGS

#: PyTorch keeps only the latest. Each takes about 500 bytes of host RAM while it is read.
_MOST_EVENTS = 200_000
#: Fewer are not worth a snapshot, and many more would look like a leak on the host.
_CHANGES_IN_A_PIECE = 2048
#: Replay would take seconds.
_MOST_CHANGES = 1_000_000

_stream = operator.itemgetter("stream")
_record = torch.cuda.memory._record_memory_history


def _position(card: int) -> int:
    blocks = allocator_stats(card)["active"]["all"]
    return int(blocks["allocated"] + blocks["freed"])


def _restart() -> None:
    _record(enabled=None)
    _record(enabled="all", context=None, stacks="python", max_entries=_MOST_EVENTS)


class Trace:
    def __init__(self) -> None:
        #: The one that is traced.
        self.card = 0
        self._is_on = False
        #: Once this is false, only the steps that set a new peak are written.
        self._is_worth_replaying = True
        self._written = 0
        #: The positions at which the script emptied PyTorch's cache.
        self._emptied: list[int] = []

    def install(self) -> None:
        size_reads.install()
        for name in ("_cuda_emptyCache", "_accelerator_emptyCache"):
            wrap_if_there(torch._C, name, self._empty_cache)
        torch.cuda._lazy_call(self._start)

    def _start(self) -> None:
        self._is_on = torch.cuda.get_allocator_backend() == "native"
        if not self._is_on or any(map(os.environ.get, ALLOCATOR_SETTINGS)):
            self._give_up("allocator_settings")
        if self._is_on:
            _restart()

    def is_on(self) -> bool:
        """Not in a fork, which cannot use CUDA."""
        return self._is_on and torch.cuda.is_initialized()

    def _empty_cache(self, original: Around) -> None:
        original()
        if self.is_on() and self._is_worth_replaying:
            # The card may not be known yet, and replay holds only if no other is used.
            self._emptied.append(sum(map(_position, range(torch._C._cuda_getDeviceCount()))))

    def _give_up(self, reason: str) -> None:
        self._is_worth_replaying = False
        events.no_replay(reason)

    def step_begins(self) -> None:
        if not self._is_worth_replaying:
            _restart()

    def rest(self) -> None:
        """Between steps, and while they coast."""
        if self.is_on() and self._is_worth_replaying:
            self.keep_up()
        elif self.is_on():
            _record(enabled=None)

    def keep_up(self) -> int:
        """Gives the position."""
        position = _position(self.card)
        # Restarting swaps a callback of the thread, of which autograd's has only a copy.
        piece = _MOST_EVENTS // 4 if is_in_backward() else _CHANGES_IN_A_PIECE
        if self._is_worth_replaying and position - self._written >= piece:
            self.write()
        return position

    def end(self) -> None:
        if self.is_on() and self._is_worth_replaying:
            self.write()
            events.emit("end", None, file="trace")

    def write(self) -> list[Any]:
        """Writes what has happened since the last time, and gives the allocator's segments."""
        # A collection would free the script's tensors sooner than it does in the real run.
        collects, tracer = gc.isenabled(), pause_tracing()
        gc.disable()
        try:
            return self._write()
        finally:
            if collects:
                gc.enable()
            resume_tracing(tracer)

    def _write(self) -> list[Any]:
        snapshot, stats = torch.cuda.memory._snapshot(), allocator_stats(self.card)
        position = _position(self.card)
        _restart()
        recorded = snapshot["device_traces"][self.card]
        signs = {"alloc": 1, "free_completed": -1}
        changes = [
            (event["addr"], event["size"] * signs[event["action"]])
            for event in recorded
            if event["action"] in signs
        ]
        piece = {
            "changes": changes,
            "position": position,
            "emptied": self._emptied,
            "reading": {
                "reserved_bytes": stats["reserved_bytes"]["all"]["current"],
                "releases": stats.get("num_sync_all_streams"),
            },
        }
        events.emit("piece", piece, file="trace")
        segments = [each for each in snapshot["segments"] if each["device"] == self.card]
        settings = snapshot.get("allocator_settings", {}).values()
        if any(isinstance(setting, str) and setting for setting in settings):
            self._give_up("allocator_settings")
        elif any(map(_stream, recorded)) or any(map(_is_private, segments)):
            self._give_up("several_pools")
        elif position > _MOST_CHANGES or position != self._written + len(changes):
            self._give_up("too_long")
        self._written, self._emptied = position, []
        return segments


def _is_private(segment: Any) -> bool:
    return any(segment.get("segment_pool_id", ()))
