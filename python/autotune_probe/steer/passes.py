"""One iteration over a loader, which ends as soon as it has nothing more to show.

The first gives the loader's own batches until the script has taken a few steps. It then reads
ahead without running anything, and gives the batches that may cost most. Later ones start with
those that did. The trial's course then says how long a typical batch is repeated. `len(loader)`
does not change, so schedules and logging intervals stay as they are.
"""

from __future__ import annotations

import contextlib
import math
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Optional

from .. import events, frames
from ..ranks import shards, world
from ..record.progress import rank_count
from ..trial import Trial
from ..values import dispatch
from . import samples
from .batches import Kept, Outline, Survey, contains, detached, elements, leaves, outline
from .growth import Levels

_ORDINARY_STEPS = 3
#: A loader of no more batches than this is not worth shortening.
_SHORT = 8
#: Validation's memory has to rise over this many batches before it counts as collecting.
_RISING_BATCHES = 8
_SMALLEST_COLLECTION = 4 << 20


#: Two samples' outline, the batch size and the number of batches.
Glimpse = Optional[tuple[Outline, Optional[int], int]]


def _are_alike(one: Glimpse, other: Glimpse) -> bool:
    """As two of the same images are, with other boxes."""
    if not one or not other or one[1:] != other[1:]:
        return False
    return math.isclose(elements(one[0]), elements(other[0]), rel_tol=0.02)


class Source:
    """What outlasts a pass over one loader."""

    def __init__(self) -> None:
        self.survey = Survey()
        self.glimpse: Glimpse = None
        #: Of a loader that does not know its own, once it has been read to its end.
        self.length = sys.maxsize
        #: The generator that took its last pass, and the instruction that took from that.
        self.generator = self.taken_at = 0
        #: A trainer that counts its batches takes the last, and never asks for another.
        self.has_an_unended_epoch = False


class Pass:
    def __init__(self, trial: Trial, loader: Any, start: Callable[[], Any], source: Source) -> None:
        self.loader, self.source, self.survey = loader, source, source.survey
        self._progress, self._course = trial.progress, trial.course
        self._start, self._batches = start, None
        try:
            self.length = len(loader)
        except (TypeError, NotImplementedError):
            self.length = source.length
        #: How many ranks' batches a rehearsal reads ahead.
        self.shards = shards.count(loader) if self._course.rehearses else 1
        self.given = 0
        #: Live memory at the start of each step.
        self.levels = Levels()
        #: Stands for what the batches that are left out would have kept.
        self.ballast: list[Any] = []
        #: Whether the script would survive an early end.
        self.may_end_early = True
        # What a rehearsal notes as the pass begins.
        self.number = self.batches_before = 0
        self.must_run_on = self.is_own = False
        self.place = self.index_use = ""
        self._decided_at = self._repeats = 0
        self._steps_before = self._backwards_before = self._forwards_before = self._steps_seen = 0
        #: The batches that come next, once the pass has stopped reading the loader.
        self._queue: list[Kept] | None = None
        #: Those that come too if the first shows that the model has changed.
        self._if_changed: list[Kept] = []
        self._kinds = self._course.coaster.kinds_known()
        self._running: Kept | None = None
        self._gave_last = self.is_over = False
        self._look_for_changes()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __len__(self) -> int:
        return len(self.loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_start" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self._reader(), name)

    def _reader(self) -> Any:
        if self._batches is None:
            self._batches = self._start()
        return self._batches

    def _look_for_changes(self) -> None:
        """A later pass needs no workers, unless the script has changed what the loader makes."""
        with self._unobserved():
            seen = samples.glimpse(self.loader) if self._course.rehearses else None
        glimpse, before = seen and (*seen, self.length), self.source.glimpse
        if glimpse != before and not (self.survey.varies and _are_alike(glimpse, before)):
            self.source.glimpse = glimpse
            self.survey.restart()
        if glimpse and self.survey.is_complete and not self._reads_all():
            costliest = self._evened(self.survey.costliest())
            self._queue, self._if_changed = costliest[:1], costliest[1:]
        else:
            self._reader()

    def _unobserved(self) -> contextlib.AbstractContextManager[None]:
        """Data that stays on the host needs no stand-in values."""
        last = self.survey.last
        on_card = last and any(getattr(leaf, "is_cuda", False) for _, leaf, _ in leaves(last.batch))
        return contextlib.nullcontext() if on_card else dispatch.suspended()

    def trains(self) -> bool:
        return self._progress.backwards > self._backwards_before

    def steps(self) -> int:
        return self._progress.steps - self._steps_before

    def has_a_length(self) -> bool:
        return self.length < sys.maxsize

    def left(self) -> int:
        return max((self.length if self.has_a_length() else self.survey.count) - self.given, 0)

    def has_read_ahead(self) -> bool:
        return self._queue is not None

    def is_repeating(self) -> bool:
        """Whether the last batches that ran were all the typical one."""
        return self._repeats > 2

    def is_spent(self) -> bool:
        """Whether the next batch that is asked for will not come."""
        if self.given >= self.length:
            return True
        has_changed = self._course.coaster.kinds_known() > self._kinds or rank_count() > 1
        if self._if_changed and has_changed:
            self._queue, self._if_changed = [*(self._queue or ()), *self._if_changed], []
        if self._queue == [] and self.may_end_early and self._decided_at != self.given:
            self._decided_at = self.given
            is_due = self._is_between_steps() and self._has_given_enough()
            self.is_over = is_due and not self._course.goes_on(self)
        return self.is_over

    def __next__(self) -> Any:
        progress = self._progress
        if not self.given:
            self._begin(sys._getframe(1))
        # A thread that prefetches says nothing about where the step is.
        if threading.current_thread() is threading.main_thread():
            progress.batch(self)
        if self._running:
            self._running.peak = max(self._running.peak, progress.phases.batch_peak)
        if self.given and self._is_between_steps():
            with dispatch.suspended():
                self._course.between_steps(self)
        try:
            batch = self._choose()
        except StopIteration:
            self._end()
            raise
        self.given += 1
        self.source.has_an_unended_epoch = self.given == self.length and self.trains()
        progress.has_met_a_last_batch |= self.given == self.length
        self._steps_seen = progress.steps
        return batch

    def _begin(self, caller: FrameType) -> None:
        progress = self._progress
        self._steps_before, self._backwards_before = progress.steps, progress.backwards
        self._forwards_before = progress.forwards
        progress.epochs += self.source.has_an_unended_epoch
        self.may_end_early = frames.expects_an_end(caller)
        if self not in progress.open_passes:
            progress.open_passes[self] = self.survey
            self._course.pass_begins(self, caller)

    def _is_between_steps(self) -> bool:
        progress = self._progress
        return not self.trains() or progress.steps > self._steps_seen or not progress.steps

    def _choose(self) -> Any:
        if self._queue is None:
            if self.given >= self.length or self._reads_all() or not self._has_given_enough():
                return self._read()
            self._queue = self._worst_batches()
        if self.is_spent():
            raise StopIteration
        self._repeats += not self._queue
        self._running = self._queue.pop(0) if self._queue else self._filler()
        self._gave_last |= self._running is self.survey.last
        with dispatch.suspended():
            return detached(self._running.batch)

    def _read(self) -> Any:
        survey, batch = self.survey, next(self._reader())
        with dispatch.suspended():
            if survey.is_complete and not self.given:
                is_known = any(
                    contains(kept.outline, outline(batch)) for kept in survey.candidates()
                )
                if not is_known and not survey.varies:
                    survey.restart()
                elif not self._reads_all() and self.survey in self._progress.phases.used_sources:
                    # A short trial ends early in its second epoch, so the worst has to come first.
                    self._queue = self._evened(survey.costliest())
                    return detached(self._queue[0].batch) if is_known else batch
            self._running = None if survey.is_complete else survey.add(batch)
        self._course.read(self._running or survey.typical, self.loader)
        return batch

    def _filler(self) -> Kept:
        survey = self.survey
        assert survey.typical and survey.last
        if self.given < self.length - 1 or self._gave_last:
            return survey.typical
        if survey.last.position < self.length - 1:
            with self._unobserved():
                batch = samples.last_batch(self.loader)
            if batch is None:
                return survey.typical
            survey.last = Kept(batch, outline(batch), self.length - 1)
        return survey.last

    def _ran_a_model(self) -> bool:
        return self._progress.forwards > self._forwards_before

    def _reads_all(self) -> bool:
        return self.length * self.shards <= _SHORT or self._course.reads_all(self)

    def _has_given_enough(self) -> bool:
        if self.trains():
            wanted = 1 if self.survey.is_complete and self._queue == [] else _ORDINARY_STEPS
            return self.steps() >= wanted and self._progress.optimizers_are_steady()
        # A pass that runs no model computes statistics or fills a cache, and needs every batch.
        if not self._ran_a_model() or self.given < _ORDINARY_STEPS:
            return False
        return self._queue is not None or not self.collected() or self.given >= _RISING_BATCHES

    def collected(self) -> int:
        """What each batch adds to live memory, if the sum will matter."""
        rise = self.levels.rise()
        return rise if rise * (self.given + self.left()) >= _SMALLEST_COLLECTION else 0

    def _worst_batches(self) -> list[Kept]:
        survey = self.survey
        if survey.is_complete:
            return self._evened(survey.costliest())
        with self._unobserved():
            for batch in self._reader():
                if not self._course.reads_on(self, survey.add(batch)):
                    break
            else:
                self.length = self.source.length = min(self.length, survey.count)
                self._read_other_shards()
            unlucky = (
                samples.unlucky_batch(self.loader, survey.leaders()) if survey.varies else None
            )
            if unlucky is not None:
                last = survey.last
                survey.add(unlucky)
                survey.count, survey.last = survey.count - 1, last
        # Its workers would go on loading.
        self._batches = None
        self._complete_survey()
        batches = self._course.worth_running(survey)
        # Only its second run meets the gradients or the graph that its first left behind.
        if survey.varies and (self._progress.accumulates() or not self.trains()):
            batches = batches[:1] + batches
        return self._evened(batches)

    def _read_other_shards(self) -> None:
        survey = self.survey
        count, elements, last = survey.count, survey.elements, survey.last
        indices = shards.of_other_ranks(self.loader) if self.shards > 1 else ()
        for batch in samples.batches_of(self.loader, indices):
            survey.has_all_shards = batch is not None
            if batch is None or not self._course.reads_on(self, survey.add(batch)):
                break
        survey.count, survey.elements, survey.last = count, elements, last

    def _evened(self, batches: list[Kept]) -> list[Kept]:
        """Ranks wait for each other at every step, so all must take the same number."""
        return (batches * 3)[:3] if rank_count() > 1 else batches

    def _complete_survey(self) -> None:
        survey = self.survey
        survey.is_complete = True
        if survey.varies:
            events.warn("variable_shapes", seen=survey.count, times_the_mean=survey.growth())

    def _end(self) -> None:
        progress = self._progress
        if progress.open_passes.pop(self, None) is None:
            return
        progress.phases.stretch.sources.discard(self.survey)
        progress.epochs += self.trains()
        self.source.has_an_unended_epoch = False
        if self.survey.count and not self.survey.is_complete and self._ran_a_model():
            self._complete_survey()
        is_shared = self._course.rehearses and world.has_absent_ranks() and self.survey.varies
        if is_shared and (self.trains() or self.shards > 1):
            ran_out = bool(self._queue) and self.given >= self.length
            if ran_out or not (self.survey.has_all_shards or events.has_unseen()):
                world.note_difference("batches differ in shape, and not every rank's were tried")
        self._course.pass_ends(self, left_out=self.left() if self.is_over else 0)
