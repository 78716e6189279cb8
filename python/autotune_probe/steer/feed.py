"""Chooses the batches of one pass over a loader.

The first pass gives the loader's own until the script has taken a few steps. It then reads ahead
without running anything, and gives the batches that may cost most. Later ones start with those that
did. After them a typical batch is repeated.
"""

from __future__ import annotations

import contextlib
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, Optional

from torch.utils.data import SequentialSampler

from .. import events
from ..ranks import shards
from ..record.progress import rank_count
from ..values import dispatch
from . import datasets
from .allowance import Allowance
from .batches import Kept, Outline, Survey, arrays, contains, detached, elements, measures, outline
from .variety import Variety

#: A loader of no more batches than this is not worth shortening.
_SHORT = 8
#: For a short trial. Boxes and images peak in different batches, so several may be the worst.
_MOST_WORST_BATCHES = 4
_LONGEST_TAIL = 8

#: Two samples' outline, the batch size and the number of batches.
Glimpse = Optional[tuple[Outline, Optional[int], int]]


def _are_alike(one: Glimpse, other: Glimpse) -> bool:
    """As two of the same images are, with other boxes."""
    if not one or not other or one[1:] != other[1:]:
        return False
    return math.isclose(elements(one[0]), elements(other[0]), rel_tol=0.02)


def _evened(batches: list[Kept]) -> list[Kept]:
    """Ranks wait for each other at every step, so all must take the same number."""
    return (batches * 3)[:3] if rank_count() > 1 else batches


def _size(of: Outline) -> tuple[float, float]:
    """For costs that rise with length, and with its square."""
    found = measures((), of)
    return found["elements"], found["squares"]


class Stock:
    """What outlasts a pass over one loader."""

    def __init__(self) -> None:
        self.survey = Survey()
        self.glimpse: Glimpse = None
        #: Of a loader that does not know its own, once it has been read to its end.
        self.length = sys.maxsize
        #: For a rehearsal's training loader whose shapes vary.
        self.variety: Variety | None = None
        #: In the loader's order, the batches that no later one outweighs, with their places.
        self.tail: list[tuple[int, Kept]] = []
        self._taker: object = None

    def has_the_same_taker(self, taker: object) -> bool:
        """As its last pass had."""
        before, self._taker = self._taker, taker
        return before == taker


class Feed:
    def __init__(
        self,
        loader: Any,
        start: Callable[[], Any],
        stock: Stock,
        allowance: Allowance,
        is_wanted_whole: Callable[[], bool],
    ) -> None:
        self._loader, self._start, self._stock, self._survey = loader, start, stock, stock.survey
        self._allowance, self._is_wanted_whole = allowance, is_wanted_whole
        try:
            self.length = len(loader)
        except (TypeError, NotImplementedError):
            self.length = stock.length
        #: How many ranks' batches are read ahead.
        self.shards = shards.count(loader) if allowance.rehearses else 1
        #: The batches that come next, once the pass has stopped reading the loader.
        self.queue: list[Kept] | None = None
        #: Those that come too once the model has changed.
        self._if_changed: list[Kept] = []
        self._running: Kept | None = None
        self._batches: Any = None
        self._repeats, self._gave_last = 0, False
        self._sizes: set[tuple[float, float]] = set()
        #: Batches of one shape but of other padding, which were not read.
        self._unread = 0
        self._look_for_changes()

    def reader(self) -> Any:
        if self._batches is None:
            self._batches = self._start()
        return self._batches

    def _look_for_changes(self) -> None:
        """A later pass needs no workers, unless the script has changed what the loader makes."""
        with self._unobserved():
            seen = datasets.glimpse(self._loader) if self._allowance.rehearses else None
        glimpse, before = seen and (*seen, self.length), self._stock.glimpse
        if glimpse != before and not (self._survey.varies and _are_alike(glimpse, before)):
            self._stock.glimpse = glimpse
            self._survey.restart()
        if glimpse and self._survey.is_complete and not self.is_whole():
            costliest = _evened(self._survey.costliest())
            # The model may change long after the first has run, and all must then run anew.
            has_rivals = len(costliest) > 1 and rank_count() <= 1
            self.queue, self._if_changed = costliest[:1], costliest[0 if has_rivals else 1 :]
        else:
            self.reader()

    def _unobserved(self) -> contextlib.AbstractContextManager[None]:
        """Data that stays on the host needs no stand-in values."""
        last = self._survey.last
        on_card = last and any(getattr(leaf, "is_cuda", False) for _, leaf, _ in arrays(last.batch))
        return contextlib.nullcontext() if on_card else dispatch.suspended()

    def is_whole(self) -> bool:
        """Whether it gives every one of the loader's own batches."""
        return self.length * self.shards <= _SHORT or self._is_wanted_whole()

    def gave_the_typical(self) -> bool:
        return self._repeats > 0 or self._running is self._survey.typical

    def is_repeating(self) -> bool:
        """Whether the last batches that ran were all the typical one."""
        return self._repeats > 2

    def gives_a_rival_by_values(self) -> bool:
        """Whether its latest batch may need more than others of its shape."""
        survey, running = self._survey, self._running
        if self.queue is None or not (running and survey.is_sized_by_values):
            return False
        return running is not survey.typical or running in survey.leaders()

    def note_a_changed_model(self) -> None:
        if self._if_changed:
            self.queue, self._if_changed = [*(self.queue or ()), *self._if_changed], []

    def read(self, *, is_first: bool, has_fed_a_model: bool) -> Any:
        """The loader's own next batch."""
        survey, batch = self._survey, next(self.reader())
        with dispatch.suspended():
            if survey.is_complete and is_first:
                is_known = any(contains(it.outline, outline(batch)) for it in survey.candidates())
                if not is_known and not survey.varies:
                    survey.restart()
                elif has_fed_a_model and not self.is_whole():
                    # A short trial ends early in its second epoch, so the worst has to come first.
                    self.queue = _evened(survey.costliest())
                    return detached(self.queue[0].batch) if is_known else batch
            self._running = None if survey.is_complete else self._add(batch)
        if counted := self._running or survey.typical:
            self._allowance.count_a_batch(counted.elements, self._loader.batch_size)
        return batch

    def _add(self, batch: Any) -> Kept:
        new, tail = self._survey.add(batch), self._stock.tail
        self._sizes.add(_size(new.outline))
        if new.position < self.length:
            larger = [(at, kept) for at, kept in tail if kept.elements > new.elements]
            tail[:] = [*(larger if new.position else ()), (new.position, new)]
        if len(tail) > _LONGEST_TAIL:
            # The larger of the two that are most alike stands for both, at the later place.
            sizes = [kept.elements for _, kept in tail]
            at = max(range(1, len(tail)), key=lambda at: sizes[at] / sizes[at - 1])
            tail[at - 1 : at + 1] = [(tail[at][0], tail[at - 1][1])]
        return new

    def late_batches(self, last_places: range) -> dict[int, Kept]:
        """Those that cost most if costs rise through a pass, each at the last place it can have."""
        survey = self._survey
        if not (survey.varies and survey.is_complete):
            return {}
        is_in_order = isinstance(getattr(self._loader, "sampler", None), SequentialSampler)
        if is_in_order and survey.count >= self.length:
            return dict(self._stock.tail)
        return dict.fromkeys(last_places, survey.costliest()[0])

    def another(self) -> Any:
        """One of the loader's own, though it has been read before."""
        self._repeats, self._running = 0, None
        with self._unobserved():
            try:
                batch = next(self.reader())
            except StopIteration:
                self._batches = None
                batch = next(self.reader())
            self._allowance.count_a_batch(elements(outline(batch)), self._loader.batch_size)
        return batch

    def again(self, *, is_last: bool) -> Any:
        """A batch that was read before."""
        self._repeats = 0 if self.queue else self._repeats + 1
        # A repeat that meets a changed model would pass for costlier than those that ran before.
        self._running = self.queue.pop(0) if self.queue else None
        kept = self._running or self._filler(is_last)
        self._gave_last |= kept is self._survey.last
        with dispatch.suspended():
            return detached(kept.batch)

    def note_peak(self, peak: int) -> None:
        """Of the batch that it gave last."""
        if self._running:
            self._running.needed(peak)

    def _filler(self, is_last: bool) -> Kept:
        survey = self._survey
        assert survey.typical and survey.last
        if not is_last or self._gave_last:
            return survey.typical
        if survey.last.position < self.length - 1:
            with self._unobserved():
                batch = datasets.last_batch(self._loader)
            if batch is None:
                return survey.typical
            survey.end_with(Kept(batch, outline(batch), self.length - 1))
        return survey.last

    def turn_to_the_worst(self, place: str, *, twice: bool, typical_first: int = 0) -> None:
        """Only a batch's second run meets the gradients or the graph that its first left behind."""
        survey, loader = self._survey, self._loader
        if survey.is_complete:
            self.queue = _evened(survey.costliest())
            return
        has_all_shards, ran = False, survey.count
        with self._unobserved():
            if all(self._reads_on(batch, place) for batch in self.reader()):
                self.length = self._stock.length = min(self.length, survey.count)
                others = shards.of_other_ranks(loader) if self.shards > 1 else ()
                with survey.aside():
                    for batch in datasets.batches_of(loader, others):
                        has_all_shards = batch is not None
                        if batch is None or not self._reads_on(batch, place):
                            break
            unlucky = (
                datasets.unlucky_batch(loader, survey.leaders()) if survey.is_uneven() else None
            )
            if unlucky is not None:
                with survey.aside():
                    survey.add(unlucky)
        # Its workers would go on loading.
        self._batches = None
        survey.complete(has_all_shards)
        worst = survey.candidates()
        if not self._allowance.rehearses:
            worst = survey.leaders()[:_MOST_WORST_BATCHES]
        if survey.shapes_dropped:
            self._record_the_dropped(place, [_size(kept.outline) for kept in worst])
        first = [survey.typical] * typical_first if survey.typical and survey.varies else []
        # Only a shape that has not run shows whether each adds to memory.
        if first and survey.last and all(kept.position < ran for kept in worst):
            worst.append(survey.last)
        self.queue = _evened(first + worst[: twice and survey.varies] + worst)

    def _record_the_dropped(self, place: str, kept: list[tuple[float, float]]) -> None:
        """A shape that does not run must be outweighed by one that does, in both ways at once."""
        larger = sum(not any(all(map(operator.ge, k, size)) for k in kept) for size in self._sizes)
        reasons = [{"name": "too_many_shapes", "place": place, "shapes": larger}] if larger else []
        events.skip("shapes", "repeated", place, self._survey.shapes_dropped, reasons)

    def record_the_unread(self, place: str, *, has_cost_more: bool) -> None:
        """Once the batches with the least and the most padding have run."""
        if self._unread:
            reason = {"name": "worst_batch", "place": place, "read": self._survey.count}
            events.skip("reading", "constant", place, self._unread, [reason] * has_cost_more)
            self._unread = 0

    def _reads_on(self, batch: Any, place: str) -> bool:
        """Surveys a batch, and says whether the next one is to be read too."""
        survey, samples, length = self._survey, self._loader.batch_size, self.length * self.shards
        self._allowance.count_a_batch(self._add(batch).elements, samples)
        if survey.count > self.length and self.shards == 1:
            return False
        if self._allowance.reads_on(survey, length, samples):
            return True
        unread = length - survey.count if self.length < sys.maxsize else 1
        if unread > 0 and survey.varies:
            events.unseen("reading", "worst_batch", place, read=survey.count)
        elif unread > 0 and survey.values_vary:
            self._unread = unread
        elif unread > 0:
            events.skip("reading", "constant", place, unread)
        return False
