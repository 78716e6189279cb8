"""Moves a loop over steps ahead, as a short pass does for a loop over a loader.

Between strides the script runs some steps, so that it follows its schedules and passes its tests.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .. import frames
from ..patching import is_users
from . import source
from .counters import Counters

#: A shorter loop is not worth it, and may well be inside a step.
_LONG = 32
#: A stride ends this many batches short of anything that the script is waiting for.
_RUN_UP = 4
#: A stride is at most this share of the run so far.
_SHARE = 4


class Strides:
    def __init__(self) -> None:
        self._counters = Counters()
        #: The iterators of loops over a `range`, by their file and line.
        self._loops: dict[tuple[str, int], Iterator[int]] = {}
        #: The innermost of them that takes steps.
        self._place: tuple[str, int] | None = None
        self._scopes: list[dict[str, Any]] = []
        self._turns_a_batch = 0.0
        self._last = (0, 0)
        self._left_out = 0
        #: Counts the times that the loop has begun, as it does in each epoch.
        self.rounds = 0

    def catch_ranges(self) -> None:
        """So that the loop's own iterator can be moved."""
        for module in list(sys.modules.values()):
            scope = getattr(module, "__dict__", {})
            if is_users(str(scope.get("__file__"))) and "range" not in scope:
                scope["range"] = self._range
                self._scopes.append(scope)

    def find_the_loop(self) -> None:
        """Called from inside a step. Files that do not hold that loop get their `range` back."""
        for frame in frames.script_frames():
            file = frame.f_code.co_filename
            loops = source.read(file).loops_around(frame.f_lineno)
            if loops:
                place = file, loops[-1].lineno
                self._place = place if place in self._loops else None
                break
        for scope in self._scopes:
            if not self._place or scope["__file__"] != self._place[0]:
                scope.pop("range", None)
        self._scopes = []

    def _range(self, *bounds: int) -> Iterable[int]:
        numbers = builtins.range(*bounds)
        if torch.compiler.is_compiling() or not numbers[_LONG:]:
            return numbers
        caller = sys._getframe(1)
        file, line = place = caller.f_code.co_filename, caller.f_lineno
        if self._place not in (None, place):
            return numbers
        loops = source.read(file).loops_around(line)
        if not loops or loops[-1].lineno != line or not _turns_on_range(loops[-1]):
            return numbers
        self.rounds += 1
        self._loops[place] = iter(numbers)
        return self._loops[place]

    def _turns_left(self) -> int:
        return operator.length_hint(self._loops[self._place]) if self._place else 0

    def note(self, counted: int) -> None:
        """Called after each step."""
        (before, turns_before), turns = self._last, self._turns_left()
        self._last = counted, turns
        if turns < turns_before and counted > before:
            self._turns_a_batch = (turns_before - turns) / (counted - before)

    def take(self, counted: int, nearest: float) -> int:
        """Gives the batches that it left out. `nearest` is how far the next awaited test is."""
        self._counters.note(counted)
        rate = self._turns_a_batch
        ahead = min(nearest, self._turns_left() / rate) if rate else nearest
        batches = int(min(ahead - _RUN_UP, (counted + self._left_out) // _SHARE))
        if ahead == float("inf") or batches <= 0 or not self._counters.is_ready(counted):
            return 0
        if not self._counters.leap(counted, batches) and not rate:
            return 0
        if self._place:
            skipped = int(batches * rate)
            next(itertools.islice(self._loops[self._place], skipped, skipped), None)
        self._last = counted, self._turns_left()
        self._left_out += batches
        return batches


def _turns_on_range(loop: ast.For | ast.While) -> bool:
    """Directly, or through a progress bar or `zip`, which take any iterator."""
    call = getattr(loop, "iter", None)
    while isinstance(call, ast.Call) and source.called_name(call) in ("tqdm", "track", "zip"):
        call = call.args[0] if call.args else None
    return isinstance(call, ast.Call) and source.called_name(call) == "range"


def is_endless() -> bool:
    """Whether the script is inside a `while True` that has no way out."""
    for frame in reversed(list(frames.script_frames())):
        loops = source.read(frame.f_code.co_filename).loops_around(frame.f_lineno)
        if loops:
            is_always = getattr(getattr(loops[0], "test", None), "value", None) in (True, 1)
            return is_always and not any(map(source.ends_a_loop, ast.walk(loops[0])))
    return False
