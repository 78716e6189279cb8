"""What has been measured of calls and steps, by which a later one is known as a repeat."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import Any

from ..speed.work import work
from ..values import dispatch
from .growth import NEGLIGIBLE_BYTES
from .repeats import Watched
from .stand_ins import StandIn, Unsupported

#: A number that has had this many values at one cost is taken to have no effect on it.
_IDLE_NUMBERS = 8


class CallKind:
    """Calls of one model, in one state, on inputs of one shape."""

    def __init__(self) -> None:
        self.stand_in: StandIn | None = None
        self.calls = 0
        #: The most that was live when one ran in full, by whether its step had gradients yet.
        self.levels: dict[bool, int] = {}
        #: What its graph keeps until the backward pass, beside its output.
        self.saved_bytes = 0
        #: Whether it leaves weights in autocast's cache, which has been empty again by the next.
        self.fills_a_cache = False
        self.last_level = -1
        self.numbers: set[Hashable] = set()
        #: The bytes that its operations have allocated, in each run.
        self.costs: set[int] = set()
        self.watched = Watched()

    def run(self, call: Callable[[], Any], on_phantom: bool) -> Any:
        output = self.watched.watch(call)
        self.costs.add(self.watched.bytes)
        try:
            self.stand_in = StandIn(output, on_phantom)
        except (Unsupported, TypeError, AttributeError):
            self.stand_in = None
        return output

    def run_again(self, call: Callable[[], Any]) -> Any:
        assert self.stand_in
        output = self.watched.repeat(call)
        with dispatch.suspended():
            if not self.stand_in.fill(output):
                self.stand_in = None
        return output

    def knows(self, numbers: Hashable) -> bool:
        if work.is_on and self.watched.kernels is None:
            return False
        are_idle = len(self.numbers) >= _IDLE_NUMBERS and len(self.costs) == 1
        return are_idle or numbers in self.numbers


class Saved:
    """What the graph of a call that coasted would hold. It goes with that graph."""

    def __init__(self, missing_bytes: int) -> None:
        self.missing_bytes = missing_bytes
        self.ballast: list[object] = []


class Step:
    """What happened from one update to the next."""

    def __init__(self) -> None:
        self.parts: collections.Counter[Hashable] = collections.Counter()
        #: The states of the models that its calls were of.
        self.states: dict[Hashable, Hashable] = {}
        #: What the script's own lines allocated while a graph was waiting for backward.
        self.bytes_beside = 0
        #: Whether a backward pass coasted after something that has not been seen beside its graph.
        self.lacks_ballast = False
        self.coasted = self.ran_in_full = self.is_doubtful = False
        self.repeats_micro_batches = self.has_a_held_batch = False

    def outline(self) -> Hashable:
        """What it is made of, whatever the shapes."""
        parts = (self.states.get(part, part) for part in self.parts.elements())
        return frozenset(collections.Counter(parts).items())

    def is_within(self, other: Step) -> bool:
        return self.bytes_beside <= other.bytes_beside + NEGLIGIBLE_BYTES and all(
            count <= other.parts[part] for part, count in self.parts.items()
        )
