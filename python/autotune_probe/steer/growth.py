"""Tells memory that keeps growing from memory that has settled, and stands in for its growth."""

from __future__ import annotations

import collections
import dataclasses
import functools
import gc
import itertools
import math
import statistics
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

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
_BLOCK = 512
_MOSTLY = 0.75


allocate = functools.partial(torch.empty, dtype=torch.uint8, device="cuda")


def in_pieces(total: int, make: Callable[[int], object], most: int = _MOST_PIECES) -> list[object]:
    count = max(min(most, _MOST_PIECES, total // _SMALLEST_PIECE), 1)
    return [make(total // count) for _ in range(count)]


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


@dataclasses.dataclass
class _Queue:
    items: weakref.ref[collections.deque[Any]]
    item_bytes: float
    items_a_batch: float
    #: Those that skipped batches would have added.
    owed: float = 0

    def room(self) -> float:
        """Below zero once the script has filled places that were owed."""
        items = self.items()
        return ((items.maxlen or 0) - len(items) if items else 0) - self.owed


class Stores:
    """Bounded queues that are still filling. Their part of the growth ends when they are full."""

    def __init__(self, on_card: bool) -> None:
        self._on_card = on_card
        self._queues: list[_Queue] | None = None

    def _bytes_in(self, item: Any) -> int:
        def is_data(value: Any) -> bool:
            return hasattr(value, "shape") or isinstance(value, (bytes, bytearray, str))

        data = (leaf for _, leaf in leaves(item, is_data) if is_data(leaf))
        here = (leaf for leaf in data if getattr(leaf, "is_cuda", False) == self._on_card)
        return sum(map(_bytes_of, here))

    def _find(self, counted: int) -> Iterator[_Queue]:
        for each in gc.get_objects():
            if type(each) is collections.deque and counted // 8 < len(each) < (each.maxlen or 0):
                latest = itertools.islice(reversed(each), _LATEST_READINGS)
                item_bytes = statistics.mean(map(self._bytes_in, latest))
                yield _Queue(weakref.ref(each), item_bytes, len(each) / counted)

    def take_room(self, rate: int, batches: int, counted: int) -> int:
        """What these batches add at this rate, after `counted` have."""
        if self._queues is None:
            self._queues = list(self._find(counted))
        filling = [it for it in self._queues if it.room() + it.owed > 0]
        bounded, added = sum(it.item_bytes * it.items_a_batch for it in filling), 0.0
        # The rate is not exact, and a small rest would pass for a leak of its own.
        scale = rate / bounded if bounded > rate * _MOSTLY else 1
        for queue in filling:
            taken = min(batches * queue.items_a_batch, max(queue.room(), 0))
            queue.owed += taken
            added += taken * queue.item_bytes * scale
        return round(added + (rate - bounded * scale) * batches)

    def give_back(self, at_least: int) -> int:
        """The bytes of places that were owed, and that the script has since filled itself."""
        overfull = [(it, -it.room()) for it in self._queues or () if it.room() < 0]
        surplus = round(sum(items * queue.item_bytes for queue, items in overfull))
        for queue, items in overfull if surplus >= at_least else ():
            queue.owed -= items
        return surplus if surplus >= at_least else 0


def _bytes_of(data: Any) -> int:
    """A view keeps all of its storage, and that takes a block of its own."""
    if hasattr(data, "untyped_storage"):
        return int(data.untyped_storage().nbytes()) + _BLOCK
    return len(data) if not hasattr(data, "shape") else int(getattr(data, "nbytes", 0))


class Keeping:
    """What a branch that comes round only rarely keeps, each time that it runs."""

    def __init__(self) -> None:
        self.bytes = self._last_kept = 0
        #: How often in a row that was more than noise.
        self.times = 0
        self._before: int | None = None
        #: In the real run's steps.
        self._ran_at, self._period = 0, math.inf
        self._carried = 0

    def note(self, step: int, before: int, after: int) -> None:
        """A rise that has gone by its next run was no more than a leftover."""
        lasting = after - before
        if self._before is not None:
            lasting, self._period = before - self._before, min(self._period, step - self._ran_at)
        self._before, self._ran_at, self._carried = before, step, 0
        kept = min(after - before, lasting)
        # Noise does not come to the same bytes twice, and a long run adds up the smallest leak.
        if kept > _ROUNDING_NOISE or 0 < kept == self._last_kept:
            self.bytes = kept
        elif kept <= 0 or self.times:
            self.bytes = 0
        self.times, self._last_kept = (self.times + 1) * (kept > _ROUNDING_NOISE), kept

    def take_until(self, step: int) -> int:
        """What its runs up to this step would add, that was not taken before."""
        period = self._period if self._period < math.inf else self._ran_at
        before, self._carried = self._carried, int((step - self._ran_at) // max(period, 1))
        return max(self._carried - before, 0) * self.bytes


class Memory(NamedTuple):
    allocate: Callable[[int], object]
    resident_bytes: Callable[[], int]
    #: A leak would not show while it fills what `malloc` keeps of freed memory.
    release_freed: Callable[[], None]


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
        self._ballast: list[object] = []
        self._held = self._host_start = self._host_rounds = 0
        self._persists: bool | None = None
        #: Of the round that first held ballast. The next one's first reading is compared with it.
        self._half_way: int | None = None
        #: Whether what a validation collects stays through training, and the level that shows it.
        self._outlasts: bool | None = None
        self._in_doubt: tuple[int, int] | None = None
        self._host_is_freed = False
        #: The level from which this round began and the kinds of call, and those of a whole round.
        self._start = self._kinds = 0
        self._seen_whole: tuple[int, int] | None = None

    def begin(self) -> None:
        """For a new round. What the script has emptied since the last needs no stand-in."""
        if (self._held or self._outlasts) and self._card and self._persists is None:
            self._half_way = (self._card[0][1] + self._card[-1][1]) // 2
        if self._persists is False:
            self.release()
        resident = self._memory.resident_bytes()
        if self._host_rate and len(self._host) >= _ENOUGH_READINGS:
            self._host_is_freed = resident < (self._host_start + self._host[-1][1]) // 2
        if self._host_is_freed:
            self.host_bytes = 0
        self._card, self._host, self._host_start = [], [], resident

    def note(self, batches: int, level: int, kinds: int) -> None:
        if self._half_way is not None:
            self._persists, self._half_way = level - self._held >= self._half_way, None
            if not self._persists:
                level -= self._held
                self.release()
        self._start, self._kinds = self._start if self._card else level, kinds
        self._card.append((batches, level - self._held))
        if self._held and self._stores:
            self._give_back(self._stores[0].give_back(max(self._held // 64, NEGLIGIBLE_BYTES)))
        if not len(self._card) % _HOST_READ_EVERY:
            if not len(self._host) & (len(self._host) - 1):
                self._memory.release_freed()
            self._host.append((batches, self._memory.resident_bytes()))

    def _give_back(self, surplus: int) -> None:
        if surplus:
            self._ballast, self._held = [], max(self._held - surplus, 0)
            self._ballast = in_pieces(self._held, self._memory.allocate)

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
        if self._half_way is not None:
            return True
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

    def ballast_for(self, batches: int, counted: int) -> tuple[int, list[object]]:
        """Stands on the card for what these batches would have kept, in pieces as they would."""
        rate = 0 if self._is_known() or batches <= 0 else self.on_card()
        if not rate:
            return 0, []
        total = (
            self._stores[0].take_room(rate, batches, counted) if self._stores else rate * batches
        )
        return total, in_pieces(total, self._memory.allocate, most=batches)

    def carry(self, batches: int, counted: int, by_branches: int = 0) -> int:
        """Keeps what these batches would have, and gives its bytes on the card."""
        held, pieces = self.ballast_for(batches, counted)
        self._ballast += pieces + (
            in_pieces(by_branches, self._memory.allocate) if by_branches else []
        )
        held += by_branches
        self._held += held
        if rate := self.on_host():
            stores = self._stores
            self.host_bytes += (
                stores[1].take_room(rate, batches, counted) if stores else rate * batches
            )
        return held

    def forget_the_readings(self) -> None:
        """For a jump in memory that says nothing of its rate."""
        self._card = []

    def held(self) -> int:
        return self._held

    def end_a_validation(self, training_level: int) -> None:
        """The level is that of the step before it, or zero if there was none."""
        if self._outlasts is None and training_level and self._card_rate and self._card:
            collected = self._card[-1][1] - self._card[0][1]
            self._in_doubt = training_level + collected // 2 + _ROUNDING_NOISE, self._held
        if not self._outlasts:
            self.release()

    def note_training(self, level: int) -> None:
        """For a validation's loop, at each step."""
        if self._in_doubt:
            (least, held), self._in_doubt = self._in_doubt, None
            self._outlasts = level >= least
            if self._outlasts and held:
                self._ballast, self._held = in_pieces(held, self._memory.allocate), held

    def release(self) -> None:
        self._ballast, self._held = [], 0

    def end(self, *, is_whole: bool) -> None:
        self._card_rate, self._host_rate = self.on_card(), self.on_host()
        self.rounds += 1
        self._host_rounds += len(self._host) >= _ENOUGH_READINGS
        if is_whole:
            self._seen_whole = self._start, self._kinds
