"""Tells memory that keeps growing from memory that has settled, and stands in for its growth."""

from __future__ import annotations

import collections
import gc
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import events
from ..containers import leaves

#: Memory, with the number of batches before it was read.
Reading = tuple[int, int]

NEGLIGIBLE_BYTES = 1 << 20
#: Growth that adds up to less is not worth counting through, or warning of.
NOTABLE_BYTES = 4 << 20
#: With fewer readings than this, every one must be above the last.
_ENOUGH_READINGS = 16
_LATEST_READINGS = 30
_ROUNDING_NOISE, _HOST_NOISE = 64 << 10, 2 << 20
_HOST_READ_EVERY = 8
#: Smaller pieces would waste more of the allocator's segments than the real tensors do.
_MOST_PIECES, _SMALLEST_PIECE = 64, 32 << 20
_FIRST_RISES = 8


def rise(readings: Sequence[Reading], noise: int = 0) -> int:
    """For each batch. It is zero unless memory rose in each of the last two thirds."""
    count = len(readings)
    if count < _ENOUGH_READINGS:
        pairs = zip(readings, readings[1:])
        rises = [(high - low) // max(end - start, 1) for (start, low), (end, high) in pairs]
        # The median, because a first batch also leaves behind things that later ones replace.
        return statistics.median_low(rises) if rises and min(rises) > noise else 0
    # A median of five readings, since batches differ in what they leave behind.
    points = (count // 3, 2 * count // 3, count - 3)
    near = (sorted(readings[at - 2 : at + 3], key=lambda each: each[1]) for at in points)
    (start, low), (_, middle), (end, high) = (five[2] for five in near)
    is_rising = low + noise < middle < high - noise
    return (high - low) // max(end - start, 1) if is_rising else 0


class Margin:
    """Says which rises of live memory are worth a step in full."""

    def __init__(self, budget_bytes: int, peak: Callable[[], int]) -> None:
        self._budget, self._peak = budget_bytes, peak
        self._rises = 0

    def is_passed_by(self, rise_bytes: int) -> bool:
        """Only steady growth goes by the budget. It is followed more closely as that nears."""
        if rise_bytes <= min(NEGLIGIBLE_BYTES, self._peak() // 256):
            return False
        self._rises += 1
        if self._rises <= _FIRST_RISES:
            return True
        events.no_replay("steered_by_budget")
        room = self._budget - self._peak()
        return rise_bytes > self._budget // 256 or 0 <= room // 8 < rise_bytes


class Stores:
    """Bounded queues that are still filling. Growth is carried no further than they go."""

    def __init__(self, on_card: bool) -> None:
        self._on_card = on_card
        self._room: float | None = None

    def _holds_what_grows(self, item: Any) -> bool:
        def is_data(value: Any) -> bool:
            return hasattr(value, "shape") or isinstance(value, (bytes, bytearray, str))

        data = (leaf for _, leaf in leaves(item, is_data) if is_data(leaf))
        return any(getattr(leaf, "is_cuda", False) == self._on_card for leaf in data)

    def take_room(self, batches: int, counted: int) -> int:
        """How many of these batches still add to them, after `counted` have."""
        if self._room is None:
            queues = (each for each in gc.get_objects() if type(each) is collections.deque)
            filling = (each for each in queues if counted // 8 < len(each) < (each.maxlen or 0))
            growing = (each for each in filling if self._holds_what_grows(each[-1]))
            rooms = (((each.maxlen or 0) - len(each)) * counted / len(each) for each in growing)
            self._room = max(rooms, default=math.inf)
        taken = int(min(batches, self._room))
        self._room -= taken
        return taken


class Memory(NamedTuple):
    allocate: Callable[[int], object]
    resident_bytes: Callable[[], int]
    #: A leak would not show while it fills what `malloc` keeps of freed memory.
    release_freed: Callable[[], None]


class Ballast(NamedTuple):
    """Stands on the card for what some batches would have kept."""

    batches: int = 0
    bytes: int = 0
    pieces: Sequence[object] = ()


class Growth:
    """How memory grows in one loop, and what its skipped batches would have added."""

    def __init__(self, memory: Memory, stores: tuple[Stores, Stores] | None = None) -> None:
        """`stores` are those on the card and those on the host."""
        self._memory, self._stores = memory, stores
        #: The times that the loop has ended.
        self.rounds = 0
        self.host_bytes = 0
        #: Of this round, without the ballast.
        self._card: list[Reading] = []
        self._host: list[Reading] = []
        #: A round with few readings goes by these rates.
        self._card_rate = self._host_rate = 0
        self._ballast: list[Ballast] = []
        self._held = self._host_start = self._host_rounds = 0
        self._persists: bool | None = None
        self._host_is_freed = False
        #: The level from which this round began and the kinds of call, and those of a whole round.
        self._start = self._kinds = 0
        self._seen_whole: tuple[int, int] | None = None

    def begin(self, level: int) -> None:
        """For a new round. What the script has emptied since the last needs no stand-in."""
        if self._held and self._card and self._persists is None:
            self._persists = level - self._held >= (self._card[0][1] + self._card[-1][1]) // 2
        if self._persists is False:
            self.release()
        resident = self._memory.resident_bytes()
        if self._host_rate and len(self._host) >= _ENOUGH_READINGS:
            self._host_is_freed = resident < (self._host_start + self._host[-1][1]) // 2
        if self._host_is_freed:
            self.host_bytes = 0
        self._card, self._host, self._host_start = [], [], resident

    def note(self, batches: int, level: int, kinds: int) -> None:
        self._start, self._kinds = self._start if self._card else level, kinds
        self._card.append((batches, level - self._held))
        if not len(self._card) % _HOST_READ_EVERY:
            if not len(self._host) & (len(self._host) - 1):
                self._memory.release_freed()
            self._host.append((batches, self._memory.resident_bytes()))

    def on_card(self) -> int:
        """For each batch."""
        if self.rounds and len(self._card) < _ENOUGH_READINGS:
            return self._card_rate
        overall, latest = rise(self._card, _ROUNDING_NOISE), self._card[-_LATEST_READINGS:]
        # Growth may start at any time, and then shows only in the latest steps. But over so few,
        # inputs of varying size often pass for growth, and a leak every few steps shows unevenly.
        least = min((high - low for (_, low), (_, high) in zip(latest, latest[1:])), default=-1)
        lately = rise(latest) if least >= 0 else 0
        return max(overall, lately) if least > 0 or lately > 2 * overall else overall

    def on_host(self) -> int:
        if len(self._host) < _ENOUGH_READINGS:
            return self._host_rate
        # The phantom keeps small tensors in RAM.
        return max(rise(self._host, _HOST_NOISE) - self.on_card(), 0)

    def _is_known(self) -> bool:
        """Whether a whole round was seen from this level, so that this one can hold nothing new."""
        level, kinds = self._seen_whole or (0, -1)
        return self._start <= level + level // 256 + NEGLIGIBLE_BYTES and self._kinds == kinds

    def is_unclear(self, *, has_risen: bool) -> bool:
        """Whether a few more readings are needed. RAM that one round took may serve the next."""
        if self._host_rate and self._host_rounds < 2:
            return len(self._host) < 2 * _ENOUGH_READINGS
        return has_risen and len(self._card) < _ENOUGH_READINGS

    def is_open(self, left: float, host_limit: int) -> bool:
        """Only counting on tells a leak from a store that will fill up and stop."""
        on_card, on_host = self.on_card(), self.on_host()
        host_room = (host_limit or math.inf) - self.host_bytes
        if on_host and on_host * left >= host_room - self._memory.resident_bytes():
            return True
        return bool(on_card) and on_card * left >= NOTABLE_BYTES and not self._is_known()

    def ballast_for(self, batches: int, counted: int) -> Ballast:
        """In pieces, as the batches would have kept it."""
        rate = 0 if self._is_known() or batches <= 0 else self.on_card()
        if not rate:
            return Ballast()
        adding = self._stores[0].take_room(batches, counted) if self._stores else batches
        count = max(min(adding, _MOST_PIECES, rate * adding // _SMALLEST_PIECE), 1)
        size = rate * adding // count
        return Ballast(batches, size * count, [self._memory.allocate(size) for _ in range(count)])

    def carry(self, batches: int, counted: int, ahead: Ballast) -> int:
        """Keeps what these batches would have, of which `ahead` is a part. Gives all its bytes."""
        rest = self.ballast_for(batches - ahead.batches, counted)
        self._ballast += [ahead, rest]
        self._held += ahead.bytes + rest.bytes
        if rate := self.on_host():
            adding = self._stores[1].take_room(batches, counted) if self._stores else batches
            self.host_bytes += rate * adding
        return ahead.bytes + rest.bytes

    def release(self) -> None:
        self._ballast, self._held = [], 0

    def end(self, *, is_whole: bool) -> None:
        self._card_rate, self._host_rate = self.on_card(), self.on_host()
        self.rounds += 1
        self._host_rounds += len(self._host) >= _ENOUGH_READINGS
        if is_whole:
            self._seen_whole = self._start, self._kinds
