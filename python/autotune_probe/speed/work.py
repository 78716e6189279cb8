"""Adds up the kernels of the second and third steps, and reports each of the two."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .. import events
from .costs import Cost, costs_of

#: The first step compiles, and makes the optimizer's state. Later ones take the worst batches.
_TALLIED_STEPS = (2, 3)


class Work:
    def __init__(self) -> None:
        self.is_possible = self.is_on = False
        #: Whether the step was captured in a CUDA graph, which spares the host its launches.
        self.is_graphed = False
        self._is_whole = True
        self._step: list[Cost] = []
        #: Since the last cut, and not yet known to be training.
        self._stretch: list[Cost] = []
        self._recordings: list[list[Cost]] = []

    def make_possible(self) -> None:
        self.is_possible = True

    def note_a_capture(self) -> None:
        self.is_graphed = True

    def note(self, operation: Any, args: Any, kwargs: Any, result: Any) -> None:
        try:
            self.add(costs_of(operation, args, kwargs, result))
        except Exception as error:  # An estimate is never worth a failed trial.
            self.give_up(f"{operation} could not be priced: {error!r}")

    def add(self, costs: Iterable[Cost]) -> None:
        if self.is_on:
            costs = list(costs)
            for each in (self._stretch, *self._recordings):
                each += costs

    def give_up(self, why: str) -> None:
        """For a step that does work which cannot be seen."""
        if self.is_on and self._is_whole:
            self._is_whole = False
            print(f"autotune: a step gives no estimate of speed, since {why}", file=sys.stderr)

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Cost] | None]:
        """Also collects a block's costs, for `add` to repeat when that block is skipped."""
        if not self.is_on:
            yield None
            return
        self._recordings.append([])
        try:
            yield self._recordings[-1]
        finally:
            self._recordings.pop()

    def cut(self, *, is_training: bool) -> None:
        if is_training:
            self._step += self._stretch
        self._stretch = []

    def stepped(self, number: int, samples: int | None) -> None:
        if self.is_on and self._is_whole and self._step:
            kernels = summed(self._step)
            events.emit(
                "work", {"samples": samples, "graphed": self.is_graphed, "kernels": kernels}
            )
        # An optimizer may step inside a backward pass, whose rest is seen only if its start was.
        self._is_whole = self.is_on or torch._C._current_graph_task_id() < 0
        self._step, self.is_graphed = [], False
        self.is_on = self.is_possible and number + 1 in _TALLIED_STEPS


def summed(costs: list[Cost]) -> list[dict[str, object]]:
    """As `Kernels` in `src/record/work.rs`."""
    totals: dict[tuple[str, str], list[int]] = {}
    for kind, precision, *amounts in costs:
        total = totals.setdefault((kind, precision), [0, 0, 0])
        total[:] = (before + int(amount) for before, amount in zip(total, amounts))
    return [dict(zip(Cost._fields, (*key, *total))) for key, total in sorted(totals.items())]


work = Work()
