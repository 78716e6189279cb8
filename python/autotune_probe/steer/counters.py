"""Moves the script's own step counters on by the batches that a loop has skipped.

Each epoch then ends with the count that the real run would have, so that a schedule by step moves
as it would, and a loop that ends at some step ends in the same epoch.
"""

from __future__ import annotations

import argparse
import sys
import types
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any

from .. import frames
from ..patching import is_users

_DEEPEST = 2
#: A larger dictionary is data.
_MOST_FIELDS = 500
_PLAIN_HOLDERS = (argparse.Namespace, types.SimpleNamespace)

Snapshot = dict[Hashable, int]


def _fields(value: Any) -> dict[Any, Any] | None:
    """Those of the script's own objects. A library's counters have rules that we do not know."""
    if type(value) is dict:
        return value if len(value) <= _MOST_FIELDS else None
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_own = type(value) in _PLAIN_HOLDERS or (file and is_users(file))
    return getattr(value, "__dict__", None) if is_own else None


def _change_integers(change: Callable[[Hashable, int], int]) -> None:
    visited: set[int] = set()

    def visit(path: tuple[Hashable, ...], fields: dict[Any, Any] | None) -> None:
        if fields is None or id(fields) in visited:
            return
        visited.add(id(fields))
        for name, value in list(fields.items()):
            if type(value) is int:
                fields[name] = change((*path, name), value)
            elif len(path) <= _DEEPEST and name != "__builtins__":
                visit((*path, name), _fields(value))

    for frame in frames.script_frames():
        visit((frame.f_code.co_filename,), frame.f_globals)
        with frames.variables(frame) as names:
            visit((frame.f_code,), names)
            # From Python 3.13 on it is a new object each time, and the next may get its address.
            if names is not frame.f_globals:
                visited.discard(id(names))


class Counters:
    """Those of one loop. A counter is a whole number that has risen evenly with the batches."""

    def __init__(self) -> None:
        self._snapshots: list[tuple[int, Snapshot]] = []
        self._rates: dict[Hashable, Fraction] | None = None

    def note(self, batches: int) -> None:
        if self._rates is None and len(self._snapshots) < 2:
            self._snapshots.append((batches, self._snapshot()))

    def _snapshot(self) -> Snapshot:
        snapshot: Snapshot = {}
        _change_integers(snapshot.setdefault)
        return snapshot

    def is_ready(self, batches: int) -> bool:
        has_two = len(self._snapshots) == 2 and batches > self._snapshots[1][0]
        return has_two or self._rates is not None

    def find(self, batches: int) -> bool:
        """Says whether the loop has any."""
        if self._rates is None and self.is_ready(batches):
            (first_at, first), (second_at, second) = self._snapshots
            self._rates = {}
            for key, now in self._snapshot().items():
                if key in first and second.get(key, 0) > first[key]:
                    rate = Fraction(second[key] - first[key], second_at - first_at)
                    if now == second[key] + rate * (batches - second_at):
                        self._rates[key] = rate
        self._snapshots = []
        return bool(self._rates)

    def leap(self, batches: int, left_out: int) -> bool:
        """Says whether there was any to move."""
        rates = self._rates if self.find(batches) else None
        if rates:
            _change_integers(lambda key, value: value + int(rates.get(key, 0) * left_out))
        return bool(rates)
