"""Finds the micro-batches that may coast inside a step that runs in full.

Once one has run beside the gradients, others like it add nothing. The last before an update still
runs, since libraries reduce and unscale in that one.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..speed.work import Entry
from .growth import NEGLIGIBLE_BYTES


class _Measured(NamedTuple):
    #: Live memory before it. If that changes, something is growing, maybe inside the model.
    level: int
    #: What the script's own lines allocated between the call and its backward pass.
    bytes_beside: int
    backward_kernels: Sequence[Entry]


class MicroBatches:
    def __init__(self) -> None:
        #: Whether the latest is left out.
        self.is_repeat = False
        self._is_regular = True
        #: Its calls that built a graph.
        self._calls: list[Hashable] = []
        self._measured: dict[Hashable, _Measured] = {}
        self._has_gradients = False
        #: The backward passes of this step, and those after which it and the one before updated.
        self._count = self._level = 0
        self._updates: set[int] = set()
        self._expected: set[int] = set()

    def may_repeat(self, kind: Hashable, level: int) -> bool:
        measured, number = self._measured.get(kind), self._count + 1
        if not measured or measured.level != level:
            return False
        is_in_the_middle = number not in self._expected and number < max(self._expected, default=0)
        return self._is_regular and is_in_the_middle and not self._calls

    def called(self, kind: Hashable, level: int, *, is_repeat: bool) -> None:
        self._level = level
        self.is_repeat = is_repeat or (self.is_repeat and bool(self._calls))
        self._calls.append(kind)

    def repeated_kernels(self, bytes_beside: int) -> Sequence[Entry] | None:
        """Of a repeat's backward pass. `None` if it turned out to be unlike the one that ran."""
        measured = self._measured.get(self._calls[0]) if len(self._calls) == 1 else None
        if measured and bytes_beside <= measured.bytes_beside + NEGLIGIBLE_BYTES:
            return measured.backward_kernels
        self._is_regular = False
        return None

    def ran_in_full(self, bytes_beside: int, kernels: Sequence[Entry]) -> None:
        if self._has_gradients and len(self._calls) == 1:
            self._measured[self._calls[0]] = _Measured(self._level, bytes_beside, kernels)

    def backward_ended(self) -> None:
        self._count, self._calls, self._has_gradients = self._count + 1, [], True

    def gradients_change(self) -> None:
        self._measured, self._has_gradients = {}, False

    def updated(self) -> None:
        self._updates.add(self._count)
        self.gradients_change()

    def stepped(self) -> None:
        self._expected, self._updates, self._count, self._calls = self._updates, set(), 0, []
        self.is_repeat = False
        self.gradients_change()
