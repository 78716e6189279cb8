"""Lists the operations of the second and third steps, and reports each of the two."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Union

import torch

from .. import events
from ..tensors.operations import tensors_in
from ..tensors.unpatched import is_in_backward
from . import marks
from .marks import Mark
from .operations import Operation, described

#: The first step compiles, and makes the optimizer's state. Later ones take the worst batches.
_TALLIED_STEPS = (2, 3)

Entry = Union[Operation, Mark]


class Work:
    def __init__(self) -> None:
        self.is_possible = self.is_on = False
        #: Whether operations are wanted, for a step or for `overhear`.
        self.is_listening = False
        self._overheard: list[Operation] | None = None
        #: Whether the step was captured in a CUDA graph, which spares the host its launches.
        self.is_graphed = False
        #: Cards that do at the same time what the first does, and so add nothing to a step.
        self.cards_beside: set[int] = set()
        self._is_whole, self._is_repeating = True, False
        self._step: list[Entry] = []
        #: Since the last cut, and not yet known to be training.
        self._stretch: list[Entry] = []
        self._recordings: list[list[Entry]] = []

    def make_possible(self) -> None:
        self.is_possible = True

    def note_a_capture(self) -> None:
        self.is_graphed = True

    def note(self, operation: Any, args: Any, kwargs: Any, result: Any) -> None:
        if self.cards_beside and self._is_beside(args, result):
            return
        try:
            self.add(described(operation, args, kwargs, result))
        except Exception as error:  # An estimate is never worth a failed trial.
            self.give_up(f"{operation} could not be described: {error!r}")

    def _is_beside(self, args: Any, result: Any) -> bool:
        cards = {it.device.index for it in (*tensors_in(args), *tensors_in(result)) if it.is_cuda}
        return cards <= self.cards_beside

    def add(self, entries: Sequence[Entry]) -> None:
        if self._is_repeating:
            return
        if self._overheard is not None:
            self._overheard += (it for it in entries if isinstance(it, Operation))
        if self.is_on:
            # A block that is repeated brings its marks, each in its place.
            fresh = marks.take()
            if not any(isinstance(it, Mark) for it in entries):
                entries = [*fresh, *entries]
            self._stretch += entries
        for each in self._recordings:
            each += entries

    def overhear(self, operations: list[Operation] | None) -> None:
        """Adds all that follows to `operations` too, in a tallied step or not."""
        self.add(())
        self._overheard = operations if self.is_possible else None
        self._listen()

    def _listen(self) -> None:
        """A recording that has begun goes on to its end, or its repeats would lack the rest."""
        self.is_listening = self.is_on or self._overheard is not None or bool(self._recordings)

    def give_up(self, why: str) -> None:
        """For a step that does work which cannot be seen."""
        if self.is_on and self._is_whole:
            self._is_whole = False
            print(f"autotune: a step gives no estimate of speed, since {why}", file=sys.stderr)

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[Entry] | None]:
        """Also collects a block's operations, for `add` to repeat when that block is skipped."""
        if not self.is_listening:
            yield None
            return
        self.add(())
        self._recordings.append([])
        try:
            yield self._recordings[-1]
        finally:
            self.add(())
            self._recordings.pop()
            self._listen()

    @contextlib.contextmanager
    def repeating(self, entries: Sequence[Entry]) -> Iterator[None]:
        """For a block of which only some operations would be seen, such as Triton's."""
        self.add(())
        before, self._is_repeating = self._is_repeating, True
        try:
            yield
        finally:
            self._is_repeating = before
            self.add(entries)

    def cut(self, *, is_training: bool) -> None:
        self.add(())
        if is_training:
            self._step += self._stretch
        self._stretch = []

    def stepped(self, number: int, samples: int | None, tokens: int | None) -> None:
        if self.is_on and self._is_whole and self._step:
            figures = {"samples": samples, "tokens": tokens, "graphed": self.is_graphed}
            events.emit("work", {**figures, **self._listed()})
        # An optimizer may step inside a backward pass, whose rest is seen only if its start was.
        self._is_whole = self.is_on or not is_in_backward()
        self._step, self.is_graphed = [], False
        self.is_on = self.is_possible and number + 1 in _TALLIED_STEPS
        self._listen()
        marks.take(wants_more=self.is_on)

    def _listed(self) -> dict[str, object]:
        """Where there are marks, the order matters. An operation is then its place in `counts`."""
        counts = collections.Counter(it for it in self._step if isinstance(it, Operation))
        listed: dict[str, object] = {"counts": list(counts.items())}
        if any(isinstance(it, Mark) for it in self._step):
            places: dict[Entry, int] = {it: place for place, it in enumerate(counts)}
            listed["order"] = [places.get(it, it) for it in self._step]
            listed["stream"] = torch.cuda.current_stream().cuda_stream
        return listed


work = Work()
