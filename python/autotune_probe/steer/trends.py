"""Carries memory that keeps growing through the batches that a rehearsal leaves out."""

from __future__ import annotations

import collections
import gc
import math
import posix
from typing import TYPE_CHECKING

import torch

from ..record.meter import Meter
from ..tensors import pages
from ..values.weights.ledger import ledger
from .growth import Levels, ballast

if TYPE_CHECKING:
    from .passes import Pass

#: A pass with fewer readings goes by what an earlier one showed.
_ENOUGH_READINGS = 16
_LATEST_STEPS = 30
_SMALLEST_COLLECTION = 4 << 20
_ROUNDING_NOISE = 64 << 10
_HOST_NOISE = 2 << 20
_HOST_READ_EVERY = 8


def _read(path: str) -> list[bytes]:
    file = posix.open(path, posix.O_RDONLY)
    try:
        return posix.read(file, 256).split()
    finally:
        posix.close(file)


def resident_bytes() -> int:
    """As the real run would have it."""
    return pages.resident_bytes() + ledger.host_bytes


def _note_resident(levels: Levels, batches: int) -> None:
    """A leak would not show while it fills what `malloc` keeps of freed memory."""
    count = len(levels.readings)
    if not count & (count - 1):
        pages.release_freed()
    levels.note(batches, resident_bytes())


def ram_is_short(grown_bytes: int, limit: int) -> bool:
    """Without a limit to test, there is no reason to fill this machine."""
    words = _read("/proc/meminfo")
    total, available = (
        int(words[words.index(name) + 1]) << 10 for name in (b"MemTotal:", b"MemAvailable:")
    )
    return grown_bytes > (available if 0 < limit < total else min(available, total // 4))


class Trend:
    """How memory has grown over the passes of one loader, in training or else in validation."""

    def __init__(self, meter: Meter, stores: Stores) -> None:
        self._meter, self._stores = meter, stores
        self.passes = 0
        self._rise = self._start = self._end = self._kinds = 0
        #: The level from which a whole pass was seen, and the kinds of call that were known then.
        self._seen_whole = (-1, 0)
        self._ballast: list[torch.Tensor] = []
        self._persists: bool | None = None
        self._host, self._host_is_freed = Levels(), False
        #: The passes that were long enough to show how the host's RAM grows.
        self._host_passes = 0
        self._host_rise = self._host_start = self.host_left_out = 0

    def begin(self) -> None:
        level, resident = self._meter.level(), resident_bytes()
        if self._ballast and self._persists is None:
            self._persists = level > (self._start + self._end) // 2
        if not self._persists:
            self._ballast = []
        if self._host_rise and len(self._host.readings) >= _ENOUGH_READINGS:
            self._host_is_freed = resident < (self._host_start + self._host.readings[-1][1]) // 2
        if self._host_is_freed:
            self.host_left_out = 0
        self._host, self._host_start = Levels(), resident

    def note(self, batches: Pass, kinds: int) -> None:
        level = self._meter.level()
        if not batches.levels.readings:
            self._start = level
        batches.levels.note(batches.given, level)
        self._kinds = kinds
        if not len(batches.levels.readings) % _HOST_READ_EVERY:
            _note_resident(self._host, batches.given)

    def _rise_of(self, batches: Pass) -> int:
        if len(batches.levels.readings) >= _ENOUGH_READINGS or not self.passes:
            self._rise = batches.levels.rise()
        return self._rise

    def _is_known(self) -> bool:
        level, kinds = self._seen_whole
        return self._kinds == kinds and not self._meter.is_notable(self._start - level)

    def _host_rise_of(self) -> int:
        # The phantom keeps small tensors in RAM.
        is_clear = len(self._host.readings) >= _ENOUGH_READINGS
        return max(self._host.rise(_HOST_NOISE) - self._rise, 0) if is_clear else self._host_rise

    def is_unclear(self, batches: Pass, *, has_risen: bool) -> bool:
        """Whether a few more readings are needed. RAM that a first pass took may serve the next."""
        if self._host_rise and self._host_passes < 2:
            return len(self._host.readings) < 2 * _ENOUGH_READINGS
        return has_risen and len(batches.levels.readings) < _ENOUGH_READINGS

    def is_open(self, batches: Pass, host_limit: int) -> bool:
        """Only counting on tells a leak from a store that will fill up and stop."""
        ahead = self._host_rise_of() * batches.left()
        if ahead and 0 < host_limit < resident_bytes() + self.host_left_out + ahead:
            return True
        return (
            self._rise_of(batches) * batches.left() >= _SMALLEST_COLLECTION and not self._is_known()
        )

    def hold_the_rest(self, batches: Pass) -> bool:
        """Says whether that is enough to be worth one more step."""
        if batches.ballast or self._is_known():
            return False
        rise, left = self._rise_of(batches), batches.left()
        if rise and batches.trains():
            left = self._stores.room_for(left, batches.batches_before + batches.given)
        batches.ballast = ballast(rise, left)
        return self._meter.is_notable(sum(piece.numel() for piece in batches.ballast))

    def end(self, batches: Pass, left_out: int) -> None:
        rise = self._rise_of(batches)
        self.passes += 1
        self._host_rise = self._host_rise_of()
        self._host_passes += len(self._host.readings) >= _ENOUGH_READINGS
        self.host_left_out += self._host_rise * left_out
        if not left_out:
            self._seen_whole = (self._start, self._kinds)
        elif batches.trains():
            self._end = batches.levels.readings[-1][1] if batches.levels.readings else 0
            self._start, self._end = (level + rise * left_out for level in (self._start, self._end))
            self._ballast += batches.ballast
        elif batches.ballast:
            # Outputs are collected to be joined, and that is a copy of them all.
            ballast(rise, left_out)


class Stores:
    """Bounded queues that are still filling. Growth is carried no further than they go."""

    def __init__(self) -> None:
        self._room: float | None = None

    def room_for(self, batches: int, counted: int) -> int:
        if self._room is None:
            queues = (each for each in gc.get_objects() if type(each) is collections.deque)
            filling = (each for each in queues if counted // 8 < len(each) < (each.maxlen or 0))
            rooms = (((each.maxlen or 0) - len(each)) * counted / len(each) for each in filling)
            self._room = max(rooms, default=math.inf)
        taken = int(min(batches, self._room))
        self._room -= taken
        return taken


class RunTrend:
    """How memory grows over the whole run, for the strides of a loop over steps."""

    def __init__(self, meter: Meter, stores: Stores) -> None:
        self._meter, self._stores = meter, stores
        self._card, self._host, self._lately = Levels(), Levels(), Levels()
        self._ballast: list[torch.Tensor] = []
        self._held = self.host_left_out = 0

    def note(self, batches: int) -> None:
        self._card.note(batches, self._meter.level() - self._held)
        _note_resident(self._host, batches)

    def note_step(self, batches: int, level: int) -> None:
        """Growth may start at any time, and then shows only in the latest steps."""
        self._lately.note(batches, level - self._held)
        del self._lately.readings[:-_LATEST_STEPS]

    def rises(self) -> tuple[int, int]:
        """On the card and on the host, for each batch."""
        levels = [level for _, level in self._lately.readings]
        # Over so few steps, inputs of varying size would often pass for growth.
        lately = self._lately.rise() if levels == sorted(levels) else 0
        on_card = max(self._card.rise(_ROUNDING_NOISE), lately)
        return on_card, max(self._host.rise(_HOST_NOISE) - on_card, 0)

    def hold(self, batches: int, counted: int) -> None:
        on_card, on_host = self.rises()
        if on_card or on_host:
            batches = self._stores.room_for(batches, counted)
            self._ballast += ballast(on_card, batches)
            self._held += on_card * batches
            self.host_left_out += on_host * batches
