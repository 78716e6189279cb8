"""Runs a call again at the phantom's own speed, once it has shown that it needs no values."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..speed.work import Entry, work
from ..values import dispatch
from ..values.dispatch import tally
from .sites import Sites

#: An operation takes this many times as long under the dispatch mode.
_SLOWDOWN = 4


class Watched:
    """What a call did when each of its operations went through the dispatch mode."""

    def __init__(self) -> None:
        self.reads_values = self.spreads_stand_ins = True
        self.bytes = 0
        #: If it ran while work was tallied.
        self.kernels: list[Entry] | None = None
        self._operations = 0
        #: Until it has been traced. Tracing slows all code, and only the user's needs it.
        self.enters_the_script = True

    def watch(self, call: Callable[[], Any]) -> Any:
        with self.watching():
            return self._traced(call)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        operations, reads = tally.operations + tally.spared, dispatch.count_reads()
        allocated, spreads = tally.bytes, tally.spreads
        with work.recording() as self.kernels:
            yield
        self._operations = tally.operations + tally.spared - operations
        self.reads_values = dispatch.count_reads() > reads
        self.bytes, self.spreads_stand_ins = tally.bytes - allocated, tally.spreads > spreads

    def may_repeat(self) -> bool:
        lacks_kernels = work.is_listening and self.kernels is None
        return not (self.reads_values or lacks_kernels) and dispatch.may_go_without_values()

    def repeat(self, call: Callable[[], Any]) -> Any:
        """It really allocates. The caller gives values to what it returns."""
        with self.repeating():
            return self._traced(call)

    @contextlib.contextmanager
    def repeating(self) -> Iterator[None]:
        tally.operations += self._operations // _SLOWDOWN
        tally.spared += self._operations - self._operations // _SLOWDOWN
        tally.bytes += self.bytes
        with work.repeating(self.kernels or ()), dispatch.without_values(self.enters_the_script):
            yield

    def replace(self, call: Callable[[], None]) -> None:
        """Counts its work as done, and runs only what has to last."""
        tally.spared += self._operations
        tally.bytes += self.bytes
        with work.repeating(self.kernels or ()), dispatch.without_values(keeps_tracing=False):
            call()

    def _traced(self, call: Callable[[], Any]) -> Any:
        is_traced, entries = sys.gettrace(), Sites.entries
        output = call()
        if is_traced:
            self.enters_the_script = Sites.entries > entries
        return output
