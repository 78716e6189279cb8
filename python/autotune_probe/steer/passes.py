"""One iteration over a loader, which ends as soon as it has nothing more to show.

`len(loader)` does not change, so schedules and logging intervals stay as they are.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .. import events, frames
from ..orders import Orders
from ..patching import is_users, stack
from ..ranks import world
from ..record.progress import Progress, rank_count
from ..values import dispatch
from . import source
from .allowance import FOR_COUNTING, FOR_GROWTH
from .batches import Kept
from .course import Course
from .feed import Feed, Stock
from .growth import NEGLIGIBLE_BYTES, NOTABLE_BYTES
from .loops import Round
from .shortcuts import SHORT_EPOCHS, SHORT_VALIDATION
from .variety import Variety

_ORDINARY_STEPS = 3
#: With fewer in a step, none would coast.
_MANY_MICRO_BATCHES = 4
#: Validation's memory has to rise over this many batches before it counts as collecting.
_RISING_BATCHES = 8


class Pass:
    def __init__(
        self,
        loader: Any,
        start: Callable[[], Any],
        stock: Stock,
        orders: Orders,
        progress: Progress,
        course: Course,
    ) -> None:
        self._loader, self._stock, self._survey = loader, stock, stock.survey
        self._plan, self._progress, self._course = orders.plan, progress, course
        self._rehearses, self._kinds = course.allowance.rehearses, course.coaster.kinds_known()
        self._given = self._decided_at = self._steps_seen = self._forwards_seen = 0
        self._steps_before = self._backwards_before = self._forwards_before = self._beats_before = 0
        self._name = self._place = self._index_use = ""
        #: A loop over steps that takes batches as it needs them is no shorter for a short pass.
        self._must_run_on = False
        self._may_end_early, self._is_the_scripts, self._is_over = True, False, False
        #: Where it goes on once it has nothing more to show, and the batches skipped to get there.
        self._stops: list[int] | None = None
        self._late: dict[int, Kept] | None = None
        self._left_out = self._record_before = 0

        def is_wanted_whole() -> bool:
            trains = stock.survey in progress.phases.training_sources
            return orders.whole_loaders in (("all",) if trains else ("all", "validation"))

        self._feed = Feed(loader, start, stock, course.allowance, is_wanted_whole)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_feed" not in self.__dict__:
            raise AttributeError(name)
        return getattr(self._feed.reader(), name)

    def trains(self) -> bool:
        return self._progress.backwards > self._backwards_before

    def is_an_epoch(self) -> bool:
        """Unlike `trains`, not of a validation that was left open as training went on."""
        return self._survey in self._progress.phases.training_sources

    def _now(self) -> Round:
        loop = self._course.loops.of(self._stock, self.trains())
        return Round(loop, self._place, self._given, self._progress.steps - self._steps_before)

    def _has_a_length(self) -> bool:
        return self._feed.length < sys.maxsize

    def _left(self) -> int:
        length = self._feed.length if self._has_a_length() else self._survey.count
        return max(length - self._position(), 0)

    def _position(self) -> int:
        return self._given + self._left_out

    def _batches_in_a_step(self) -> int:
        return max(round(self._given / max(self._now().steps, 1)), 1) if self.trains() else 1

    def _variety(self) -> Variety | None:
        variety = self._stock.variety
        return variety if variety and variety.is_open and self.trains() else None

    def may_be_strided(self) -> bool:
        return self._must_run_on and not self._variety()

    def __next__(self) -> Any:
        progress, feed = self._progress, self._feed
        is_the_main_thread = threading.current_thread() is threading.main_thread()
        for other in list(progress.open_passes) if is_the_main_thread else ():
            if other is not self and other._is_a_finished_validation():
                other._end()
        if not self._given:
            self._begin(sys._getframe(1))
        # A thread that prefetches says nothing about where the step is.
        if is_the_main_thread:
            progress.batch_asked_for(self._survey, self._loader, self.trains())
        feed.note_peak(progress.phases.batch_peak)
        if self._given and self._is_between_steps():
            with dispatch.suspended():
                self._note_a_step()
        try:
            batch = self._choose()
        except StopIteration:
            self._end()
            raise
        self._given += 1
        self._course.coaster.hold(feed.gives_a_rival_by_values())
        progress.batch_given(self._survey, self.trains(), is_last=self._position() == feed.length)
        self._steps_seen, self._forwards_seen = progress.steps, progress.forwards
        return batch

    def _is_a_finished_validation(self) -> bool:
        """A library that counts its batches takes the last, and never asks for another."""
        is_used_up = self._position() >= self._feed.length
        has_run = self._progress.forwards > self._forwards_seen
        return is_used_up and has_run and not (self.trains() or self.is_an_epoch())

    def _begin(self, caller: FrameType) -> None:
        progress = self._progress
        self._steps_before, self._backwards_before = progress.steps, progress.backwards
        self._forwards_before, self._beats_before = progress.forwards, progress.beats
        self._may_end_early = frames.expects_an_end(caller)
        if self in progress.open_passes:
            return
        progress.pass_begins(self, self._survey)
        self._name = self._course.pass_begins(is_an_epoch=self.is_an_epoch())
        for trains in (True, False):
            loop = self._course.loops.of(self._stock, trains)
            loop.growth.begin()
            loop.counters.begin()
        taker, self._place = frames.consumer(caller), frames.script_line()
        file = taker.f_code.co_filename
        is_cycled = self._stock.has_the_same_taker((id(caller), taker.f_lasti))
        is_cycled &= caller is not taker and caller.f_code.co_name != "__iter__"
        self._is_the_scripts = is_users(file)
        self._must_run_on = self._rehearses and _is_started_over(caller, taker)
        if self._is_the_scripts and self._rehearses:
            self._must_run_on |= is_cycled or not frames.is_looping(taker)
            loops = source.read(file).loops_around(taker.f_lineno)
            line = source.index_use(loops[-1]) if loops else None
            self._index_use = frames.place(file, line) if line else ""

    def _is_between_steps(self) -> bool:
        progress = self._progress
        return not self.trains() or progress.steps > self._steps_seen or not progress.steps

    def _note_a_step(self) -> None:
        now, course, is_repeating = self._now(), self._course, self._feed.is_repeating()
        course.loops.note_inputs(are_the_scripts=is_repeating and self._stops is None)
        if is_repeating:
            self._record_the_unread()
        if self._stops is not None:
            return
        is_first_validation = not now.loop.trains and self._feed.queue is None
        if is_repeating or is_first_validation or not self._survey.varies:
            # At an optimizer's step the gradients are always there, whether it coasted or not.
            level = course.coaster.level if now.steps else self._progress.meter.level()
            level -= course.branches.kept_bytes * bool(now.steps)
            now.loop.growth.note(self._given, level, course.coaster.kinds_known())
        if self._rehearses and now.loop.trains and now.steps:
            now.loop.counters.note(self._given)
        if variety := self._variety():
            self._follow(variety)

    def _record_the_unread(self) -> None:
        has_cost_more = self._course.coaster.last_record > self._record_before
        self._feed.record_the_unread(self._place, has_cost_more=has_cost_more)

    def _follow(self, variety: Variety) -> None:
        course, allowance = self._course, self._course.allowance
        variety.note(course.coaster.level, is_typical=self._feed.gave_the_typical())
        is_affordable = allowance.spent() <= FOR_COUNTING and (
            variety.is_rising() or allowance.spent_on_steps() < FOR_GROWTH
        )
        if variety.wants_its_own() and not is_affordable:
            if variety.is_rising():
                events.unseen("shapes", "varied_batches", self._place)
            variety.close()
        if variety.wants_its_own():
            self._now().loop.growth.forget_the_readings()
            if variety.fragments:
                course.coaster.run_in_full(1)

    def _choose(self) -> Any:
        feed = self._feed
        if feed.queue is None:
            is_time = self._has_given_enough() or self._has_given_many_micro_batches()
            if self._given >= feed.length or feed.is_whole() or not is_time:
                has_fed = self._survey in self._progress.phases.used_sources
                return feed.read(is_first=not self._given, has_fed_a_model=has_fed)
            self._turn_to_the_worst()
        if self.is_spent():
            raise StopIteration
        if not feed.queue and (variety := self._variety()) and variety.wants_its_own():
            return feed.another()
        if not feed.queue and (late := self._late_batches().get(self._position())):
            feed.queue = [late]
        return feed.again(is_last=self._position() >= feed.length - 1)

    def _has_given_many_micro_batches(self) -> bool:
        """Each of a new shape has to run, so the other ordinary steps repeat the typical one."""
        if not (self._rehearses and self._survey.varies and self.trains() and rank_count() <= 1):
            return False
        has_stepped = self._now().steps > 0 and all(self._progress.optimizers.values())
        # The worst batches have to come within this pass.
        has_room = self._feed.length > 4 * _ORDINARY_STEPS * self._batches_in_a_step()
        is_many = self._batches_in_a_step() >= _MANY_MICRO_BATCHES
        return has_stepped and is_many and has_room and self._is_between_steps()

    def _turn_to_the_worst(self) -> None:
        is_new = not self._survey.is_complete
        follows_variety = is_new and self._rehearses and self.trains() and rank_count() <= 1
        self._record_before = self._course.coaster.last_record
        typical_steps = max(_ORDINARY_STEPS - self._now().steps, 1) * follows_variety
        self._feed.turn_to_the_worst(
            self._place,
            twice=self._progress.accumulates() or not self.trains(),
            typical_first=self._batches_in_a_step() * typical_steps,
        )
        if follows_variety and self._survey.varies:
            self._stock.variety = Variety(self._course.room)

    def _ran_a_model(self) -> bool:
        return self._progress.forwards > self._forwards_before

    def _has_given_enough(self) -> bool:
        queue = self._feed.queue
        if self.trains():
            wanted = 1 if self._survey.is_complete and queue == [] else _ORDINARY_STEPS
            return self._now().steps >= wanted and self._progress.optimizers_are_steady()
        # A pass that runs no model computes statistics or fills a cache, and needs every batch.
        if not self._ran_a_model() or self._given < _ORDINARY_STEPS:
            return False
        return queue is not None or not self._collected() or self._given >= _RISING_BATCHES

    def _collected(self) -> int:
        """What each batch adds to live memory, if the sum will matter."""
        rise = self._now().loop.growth.on_card()
        return rise if rise * (self._position() + self._left()) >= NOTABLE_BYTES else 0

    def is_spent(self) -> bool:
        """Whether the next batch that is asked for will not come."""
        if self._position() >= self._feed.length:
            return True
        if self._course.coaster.kinds_known() > self._kinds or rank_count() > 1:
            self._feed.note_a_changed_model()
        if self._feed.queue == [] and self._may_end_early and self._decided_at != self._given:
            self._decided_at = self._given
            if self._stops is None and self._is_between_steps() and self._has_given_enough():
                self._stops = None if self._goes_on(self._now()) else self._last_stops()
            self._is_over = self._stops is not None and not self._goes_to_a_stop(self._stops)
        return self._is_over

    def _goes_on(self, now: Round) -> bool:
        course, left, planned = self._course, self._left(), self._plan.pass_lengths.get(self._name)
        is_cut = course.shortcuts.allow(SHORT_EPOCHS if now.loop.trains else SHORT_VALIDATION)
        if self._must_run_on or (not is_cut and (left or self._rehearses)):
            return True
        # Ranks must all take the same number of steps.
        may_choose = planned is None and self._rehearses and rank_count() <= 1
        if self._has_more_to_show(now) if may_choose else self._given < (planned or 0):
            return True
        course.note_length(self._name, self._given)
        return False

    def _has_a_finale(self) -> bool:
        """Whether its last steps run. A library's counts would not follow a skip within a pass."""
        is_own = self._is_the_scripts and self._rehearses and rank_count() <= 1
        return is_own and self.trains() and self._has_a_length() and not self._course.is_stopping()

    def _finale(self) -> int:
        """Where it begins. It has two steps, since the last batch is often a short one."""
        return self._feed.length - 2 * self._batches_in_a_step()

    def _late_batches(self) -> dict[int, Kept]:
        if self._late is None and self._has_a_finale() and self._is_between_steps():
            # Only the later batches of a step meet gradients.
            places = range(self._finale(), self._finale() + min(self._batches_in_a_step(), 3))
            self._late = self._feed.late_batches(places)
        return self._late or {}

    def _last_stops(self) -> list[int]:
        """Memory that grows fails late, and so does a size that rises with the script's counter."""
        loop, last = self._now().loop, self._position() + self._left() - 1
        grows = self._course.loops.carries_growth(loop) and (
            loop.growth.on_card() * self._left() > NEGLIGIBLE_BYTES
        )
        if not self._has_a_finale():
            return [last] * grows
        # Its first steps might have come to the last batch, which splits the cache in another way.
        is_owed = self._course.precedent.is_followed and not self._progress.epochs
        if not (grows or is_owed or loop.counters.exist()):
            return []
        run_up = self._batches_in_a_step() > 1
        early = (at for at in self._late_batches() if at < self._finale())
        return sorted({self._finale(), last}.union(*({at - run_up, at} for at in early)))

    def _goes_to_a_stop(self, stops: list[int]) -> bool:
        """Says whether another batch comes. No skip begins in the middle of a step."""
        while stops and stops[0] < self._position():
            stops.pop(0)
        gap = stops[0] - self._position() if stops else 0
        if gap >= 2 * self._batches_in_a_step() and self._is_between_steps():
            self._course.loops.note_a_gap(self)
            self._skip(gap)
        return bool(stops)

    def _has_more_to_show(self, now: Round) -> bool:
        course, spent = self._course, self._course.allowance.spent()
        if course.is_stopping():
            return False
        if self._variety() or course.loops.has_more_to_show(now, self._left()):
            return True
        affordable = (FOR_COUNTING - spent) / spent * self._progress.beats
        left = self._left() if self._has_a_length() else int(affordable)
        return spent <= FOR_COUNTING and (
            bool(self._index_use and not now.loop.growth.rounds)
            or (now.loop.trains and course.branches.need_a_step())
            or course.branches.wait_for(self._beats_before, left, affordable)
        )

    def _end(self) -> None:
        if self not in self._progress.open_passes:
            return
        now, course, survey = self._now(), self._course, self._survey
        self._progress.pass_ends(self, now.loop.trains)
        if survey.count and not survey.is_complete and self._ran_a_model():
            survey.complete()
        is_shared = self._rehearses and world.has_absent_ranks() and survey.varies
        if is_shared and (now.loop.trains or self._feed.shards > 1):
            ran_out = bool(self._feed.queue) and self._given >= self._feed.length
            if ran_out or not (survey.has_all_shards or events.has_unseen()):
                world.note_difference("batches differ in shape, and not every rank's were tried")
        course.coaster.free_gradients()
        course.note_length(self._name, self._given)
        self._record_the_unread()
        if self._stops is not None and not self._has_a_length():
            events.unseen("reading", "unknown_length", self._place, batches=self._given)
        rest = self._left() if self._is_over else 0
        if not now.loop.trains and (rise := self._collected()):
            count = self._position() + rest
            events.warn("validation_accumulates", bytes_a_batch=rise, batches=count)
        if rest:
            self._skip(rest)
        growth = now.loop.growth
        if not now.loop.trains:
            # Outputs may be collected to be joined, and that is a copy of them all.
            growth.ballast_for(self._left_out * self._rehearses, self._progress.beats)
        growth.end(is_whole=not self._left_out)
        if not now.loop.trains:
            growth.end_a_validation(course.coaster.level * self._rehearses)
        course.loops.pass_ends(self)
        course.check_limits()

    def _skip(self, batches: int) -> None:
        now, course, reasons = self._now(), self._course, list[events.Reason]()
        if self._index_use and not now.loop.growth.rounds:
            reasons.append(
                {"name": "index_in_use", "place": self._index_use, "batches": now.batches}
            )
        if not self._left_out:
            course.branches.cut(self._beats_before, self._left())
        course.shortcuts.took(SHORT_EPOCHS if now.loop.trains else SHORT_VALIDATION)
        epoch = "epoch" if self._is_the_scripts else "library_epoch"
        kept = (
            course.branches.kept_in(self._beats_before, now.steps_in(batches)) if now.steps else 0
        )
        course.loops.skip(epoch if now.loop.trains else "validation", now, batches, kept, reasons)
        self._left_out += batches


def _is_started_over(caller: FrameType, taker: FrameType) -> bool:
    """Whether something between the loader and its loop hides each end, by beginning again."""
    for frame in stack(caller):
        code, line = frame.f_code, frame.f_lineno
        if "StopIteration" in code.co_names and source.read(code.co_filename).starts_over(line):
            return True
        if frame is taker:
            break
        is_a_generator = code.co_flags & inspect.CO_GENERATOR
        loops = source.read(code.co_filename).loops_around(line) if is_a_generator else []
        if any(map(source.is_endless, loops)):
            return True
    return False
