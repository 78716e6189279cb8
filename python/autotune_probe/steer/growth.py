"""Tells memory that keeps growing from memory that has settled, and stands in for its growth."""

from __future__ import annotations

import statistics

import torch

from .. import events

#: With fewer readings than this, every one must be above the last.
_FEW = 16
#: Smaller pieces would waste more of the allocator's segments than the real tensors do.
_MOST_PIECES, _SMALLEST_PIECE = 64, 32 << 20


class Levels:
    """Readings of memory, each with the number of batches before it."""

    def __init__(self) -> None:
        self.readings: list[tuple[int, int]] = []

    def note(self, batches: int, level: int) -> None:
        self.readings.append((batches, level))

    def rise(self, noise: int = 0) -> int:
        """For each batch, lately. It is zero unless memory rose in each of the last two thirds."""
        readings, count = self.readings, len(self.readings)
        if count < _FEW:
            pairs = list(zip(readings, readings[1:]))
            rises = [(high - low) // max(end - start, 1) for (start, low), (end, high) in pairs]
            # The median, because a first batch also leaves behind things that later ones replace.
            return statistics.median_low(rises) if rises and min(rises) > noise else 0
        # A median of five readings, since batches differ in what they leave behind.
        points = (count // 3, 2 * count // 3, count - 3)
        near = (sorted(readings[at - 2 : at + 3], key=lambda each: each[1]) for at in points)
        (start, low), (_, middle), (end, high) = (five[2] for five in near)
        is_rising = low + noise < middle < high - noise
        return (high - low) // max(end - start, 1) if is_rising else 0


def ballast(rise: int, batches: int) -> list[torch.Tensor]:
    """What the batches that were left out would have kept, in pieces as they would have."""
    pieces = max(min(batches, _MOST_PIECES, rise * batches // _SMALLEST_PIECE), 1)
    sizes = [rise * batches // pieces] * pieces if rise and batches else []
    if sizes:
        events.no_replay("growth_carried")
    return [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]
