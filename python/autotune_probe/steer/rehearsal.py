"""The course of a rehearsal: every epoch, the steps that hold something new, and the end."""

from __future__ import annotations

import collections
import math
import time
from types import FrameType
from typing import Any

from .. import events, frames
from ..patching import is_users
from ..plan import FORCING, LEAPING, SHORT_EPOCHS, SHORT_VALIDATION, Plan
from ..record.progress import STEADY_STEPS, rank_count
from ..trial import Trial
from . import checkpoints, source, strides, trends, work
from .batches import Kept, Survey
from .branches import Branches
from .conditions import Moment
from .counters import Counters
from .course import ShortTrial
from .passes import Pass
from .reruns import Reruns

#: Counted through whatever the script's source says, for what libraries schedule.
_FIRST_STEPS, _FIRST_VALIDATION_BATCHES = 1000, 200
# Shares of the work that is allowed. Counting leaves enough to reach the script's end.
_FOR_FIRST_STEPS, _FOR_GROWTH, _FOR_COUNTING = 0.03, 0.05, 0.6
_FOR_A_LOADER, _FOR_A_VARYING_LOADER = 0.03, 0.25
#: Of a loader that is too costly to read whole, this much shows that its shapes are constant.
_FEWEST_READ, _ELEMENTS_READ = 8, 100_000_000
#: Each epoch starts with a full step until this share is spent, and then ever fewer do.
_FOR_CHECKING_EPOCHS = 0.1
_STEPS_BETWEEN_STRIDES, _STEPS_INTO_A_ROUND = 32, 4
_MOST_PLACES = 8


class Rehearsal(ShortTrial):
    rehearses = True

    def __init__(self, trial: Trial, plan: Plan) -> None:
        super().__init__(trial, plan)
        self._work = work.Work(trial.rehearsal_seconds)
        self._deadline = time.monotonic() + trial.seconds_by_the_clock
        self._branches = Branches(
            self._now, self._reached, None if FORCING in plan.withheld else self._forced
        )
        self._trends: dict[object, trends.Trend] = collections.defaultdict(self._new_trend)
        self._counters: dict[object, Counters] = collections.defaultdict(Counters)
        self._reruns = Reruns(trial, plan)
        self._passes = self._cuts = self._awaited_at = 0
        #: When the script last made a larger input of its own accord.
        self._last_draw = self._last_record = 0
        self._strides = strides.Strides()
        self._stores = trends.Stores()
        self._run_trend = trends.RunTrend(self.progress.meter, self._stores)
        self._stride_count = self._last_stride = self._reached_at = 0
        self._rounds = self._next_stride = 0
        self._is_endless = False
        self._first_resident = self._host_growth = 0
        self._stop_reason: tuple[str, dict[str, object]] | None = None
        self._is_led_by_a_library = False

    def _new_trend(self) -> trends.Trend:
        return trends.Trend(self.progress.meter, self._stores)

    def _trend(self, batches: Pass) -> trends.Trend:
        return self._trends[batches.source, batches.trains()]

    def _now(self) -> Moment:
        progress = self.progress
        stretches = progress.epochs + self._stride_count + self._strides.rounds
        return Moment(progress.beats, progress.steps, stretches, self._cuts)

    def _reached(self) -> None:
        """New code may have changed a model in a way that no description of a call shows."""
        self.coaster.run_in_full(1)
        self._reached_at = self.progress.steps

    def _forced(self) -> None:
        self.took(FORCING)

    def read(self, batch: Kept | None, loader: Any) -> None:
        if batch:
            self._work.loading += work.of_loading(batch.elements, loader.batch_size or 1)

    def reads_on(self, batches: Pass, latest: Kept) -> bool:
        survey, samples = batches.survey, batches.loader.batch_size or 1
        self.read(latest, batches.loader)
        length = batches.length * batches.shards
        if survey.count > batches.length and batches.shards == 1:
            return False
        share = work.of_loading(survey.elements // survey.count, samples) / self._work.allowed
        if survey.count < _FEWEST_READ or share * length <= _FOR_A_LOADER:
            return True
        if not (survey.varies or survey.values_vary):
            return survey.elements < _ELEMENTS_READ and share * survey.count < _FOR_A_LOADER
        if share * survey.count < _FOR_A_VARYING_LOADER and time.monotonic() < self._deadline:
            return True
        if survey.varies and survey.count < length:
            events.unseen("worst_batch", place=batches.place, read=survey.count)
        return False

    def worth_running(self, survey: Survey) -> list[Kept]:
        return survey.candidates()

    def pass_begins(self, batches: Pass, caller: FrameType) -> None:
        self._passes += 1
        batches.number, batches.batches_before = self._passes, self.progress.beats
        taker = frames.consumer(caller)
        is_own = is_users(taker.f_code.co_filename)
        # A loop over steps that takes batches as it needs them is no shorter for a short pass.
        is_cycled = caller is not taker and id(caller) == batches.source.generator
        is_cycled = (
            is_cycled
            and taker.f_lasti == batches.source.taken_at
            and caller.f_code.co_name != "__iter__"
        )
        batches.source.generator, batches.source.taken_at = id(caller), taker.f_lasti
        batches.must_run_on = is_own and (is_cycled or not frames.is_looping(taker))
        if is_own:
            loops = source.read(taker.f_code.co_filename).loops_around(taker.f_lineno)
            line = source.index_use(loops[-1]) if loops else None
            batches.index_use = frames.place(taker.f_code.co_filename, line) if line else ""
        batches.is_own, batches.place = is_own, frames.script_line()
        if batches.survey in self.progress.phases.training_sources:
            self._trends[batches.source, True].begin()
            epoch, level = self.progress.epochs, self.progress.meter.level()
            if not epoch % (1 + int(self._work.spent() / _FOR_CHECKING_EPOCHS)):
                self.coaster.run_in_full(1)
            if level > self._awaited_at > 0:
                events.no_replay("steered_by_budget")
            if level > self._awaited_at + self.trial.budget_bytes // 32:
                self._awaited_at = level
                self._branches.await_again()
        self._trends[batches.source, False].begin()

    def between_steps(self, batches: Pass) -> None:
        if self.coaster.last_record != self._last_record:
            self._last_record = self.coaster.last_record
            if batches.is_repeating():
                self._last_draw = self.progress.beats
        if batches.is_repeating() or not batches.survey.varies:
            self._trend(batches).note(batches, self.coaster.kinds_known())
        if batches.trains() and batches.steps():
            self._counters[batches.source].note(batches.given)

    def goes_on(self, batches: Pass) -> bool:
        planned = self.plan.pass_lengths.get(str(batches.number))
        shortcut = SHORT_EPOCHS if batches.trains() else SHORT_VALIDATION
        if shortcut in self.plan.withheld or batches.must_run_on:
            return True
        if planned is not None and batches.given < planned:
            return True
        # Ranks must all take the same number of steps.
        if rank_count() > 1:
            return False
        if planned is None and self._has_more_to_show(batches):
            return True
        self._reruns.note_length(batches.number, batches.given)
        return self._trend(batches).hold_the_rest(batches)

    def _has_more_to_show(self, batches: Pass) -> bool:
        spent, trend = self._work.spent(), self._trend(batches)
        first = self.progress.steps < _FIRST_STEPS
        if not batches.trains():
            first = not trend.passes and batches.given < _FIRST_VALIDATION_BATCHES
        if first and (self._work.spent_on_steps() < _FOR_FIRST_STEPS or self.progress.is_coasting):
            return True
        if spent > _FOR_COUNTING:
            return False
        affordable = (_FOR_COUNTING - spent) / spent * self.progress.beats
        left = batches.left() if batches.has_a_length() else int(affordable)
        return (
            self._is_drawing(batches)
            or bool(batches.index_use and not trend.passes)
            or self._branches.wait_for(batches.batches_before, left, affordable)
            or trend.is_unclear(batches, has_risen=batches.trains() and self.coaster.rise > 0)
            or (
                self._work.spent_on_steps() < _FOR_GROWTH
                and trend.is_open(batches, self.trial.host_limit_bytes)
            )
        )

    def _is_drawing(self, batches: Pass) -> bool:
        """Whether a larger input has come too lately to be taken for the largest."""
        return batches.trains() and self._last_draw * 4 > self.progress.beats

    def pass_ends(self, batches: Pass, left_out: int) -> None:
        progress, trend = self.progress, self._trend(batches)
        self.coaster.settle()
        self._reruns.note_length(batches.number, batches.given)
        if batches.is_over and not batches.has_a_length():
            events.unseen("unknown_length", place=batches.place, batches=batches.given)
        if left_out:
            self._branches.cut(batches.batches_before, left_out)
            if self._is_drawing(batches):
                events.unseen("growing_inputs", place=batches.place)
            if batches.index_use and not trend.passes:
                events.unseen("index_in_use", place=batches.index_use, batches=batches.given)
        trend.end(batches, left_out)
        super().pass_ends(batches, left_out)
        if left_out and batches.trains():
            self._cuts += 1
            self._is_led_by_a_library |= not batches.is_own
            progress.steps_left_out += left_out * batches.steps() // batches.given
            may_leap = LEAPING not in self.plan.withheld
            if may_leap and self._counters[batches.source].leap(batches.given, left_out):
                self.took(LEAPING)
        self._tell_host_growth()
        self._check_limits()

    def _tell_host_growth(self) -> None:
        growth = sum(trend.host_left_out for trend in self._trends.values())
        growth += self._run_trend.host_left_out
        if growth > self._host_growth:
            self._host_growth = growth
            events.emit("host_growth", growth)

    def optimizer_made(self) -> None:
        if not self.progress.steps and LEAPING not in self.plan.withheld:
            self._strides.catch_ranges()

    def _count_a_call(self) -> None:
        self._work.calls += 1
        if not self._work.calls % 64 or not self.progress.is_coasting:
            self._check_limits()

    def called(self) -> None:
        self._count_a_call()
        if self._stop_reason and rank_count() <= 1:
            self.stop()

    def stepped(self) -> None:
        progress = self.progress
        if progress.steps == STEADY_STEPS:
            self._strides.find_the_loop()
            checkpoints.install(self.coaster.kinds_known)
            self._first_resident, self._awaited_at = trends.resident_bytes(), progress.meter.level()
            if rank_count() > 1:
                self._branches.stop_forcing()
            self._branches.start()
            if not self.trial.files_are_protected:
                self._branches.after_the_loop(self._stop_unprotected)
        self._reruns.stepped()
        self._count_a_call()
        self._run_trend.note_step(progress.beats, self.coaster.level)
        self._strides.note(progress.beats)
        if self._strides.rounds != self._rounds:
            self._rounds = self._strides.rounds
            self._next_stride = progress.steps + _STEPS_INTO_A_ROUND
            self._last_stride = progress.beats - 1
            self.coaster.run_in_full(1)
        if progress.steps >= self._next_stride:
            self._next_stride = progress.steps + _STEPS_BETWEEN_STRIDES
            if self._may_stride():
                self._stride()

    def _may_stride(self) -> bool:
        progress, spent = self.progress, self._work.spent()
        if rank_count() > 1 or not all(batches.must_run_on for batches in progress.open_passes):
            return False
        if self.coaster.last_record != self._last_record:
            self._last_record, self._last_draw = self.coaster.last_record, self.progress.beats
        is_drawing = self._last_draw * 4 > self.progress.beats and spent < _FOR_COUNTING
        is_growing = any(self._run_trend.rises()) and self._work.spent_on_steps() < _FOR_GROWTH
        is_early = progress.steps < _FIRST_STEPS and (
            progress.is_coasting or self._work.spent_on_steps() < _FOR_FIRST_STEPS
        )
        is_new = progress.steps - self._reached_at < _STEPS_BETWEEN_STRIDES
        is_unclear = (
            self.coaster.rise > 0
            and not self._run_trend.rises()[0]
            and self._work.spent_on_steps() < _FOR_GROWTH
        )
        return not (is_drawing or is_growing or is_early or is_new or is_unclear)

    def _stride(self) -> None:
        progress, counted = self.progress, self.progress.beats
        nearest, self._last_stride = self._branches.nearest(self._last_stride), counted
        left_out = 0 if LEAPING in self.plan.withheld else self._strides.take(counted, nearest)
        if left_out:
            self.took(LEAPING)
            self._stride_count += 1
            self._cuts += 1
            progress.steps_left_out += left_out * progress.steps // counted
            self._run_trend.hold(left_out, counted)
            self._tell_host_growth()
            self.coaster.run_in_full(1)
        elif nearest == math.inf and not any(self._run_trend.rises()):
            self._is_endless = strides.is_endless()

    def _stop_unprotected(self, place: str) -> None:
        self._stop_reason = "files_unprotected", {"place": place}
        self.stop()

    def _check_limits(self) -> None:
        progress, resident = self.progress, trends.resident_bytes()
        self._run_trend.note(progress.beats)
        # However little is allowed, a rehearsal sees what a short trial would.
        if self._stop_reason or not (progress.has_been_steady or self._work.spent() > 2):
            return
        grown = resident - self._first_resident
        limits = {
            "out_of_work": self._work.spent() > 1,
            "out_of_time": time.monotonic() > self._deadline,
            "out_of_ram": trends.ram_is_short(grown, self.trial.host_limit_bytes),
        }
        for name in filter(limits.__getitem__, limits):
            self._stop_reason = name, {"place": frames.script_line(), "step": progress.real_steps()}

    def has_seen_enough(self) -> bool:
        progress, last = self.progress, self.plan.last_step
        is_past_the_worst = last is not None and progress.steps >= last
        is_pointless = is_past_the_worst or not progress.meter.peak()
        return bool(self._stop_reason or self._is_endless) or (
            is_pointless and progress.has_been_steady
        )

    def conclude(self, *, at_the_end: bool) -> None:
        progress = self.progress
        at_the_end |= self._is_endless
        self._branches.stop()
        if self._stop_reason:
            events.unseen(self._stop_reason[0], **self._stop_reason[1])
        if not at_the_end:
            super().conclude(at_the_end=False)
        for place in list(self._branches.unreached(at_the_end=at_the_end))[:_MOST_PLACES]:
            events.unseen("not_reached", place=place)
        if self._is_led_by_a_library or events.has_unseen():
            for place in progress.idle_datasets.values():
                events.unseen("loader_not_read", place=place)
        steps, first = self.coaster.steps_to_measure(), self.coaster.first_unmeasured()
        if steps and not self._reruns.ask_for(steps) and first is not None:
            events.unseen("step_not_measured", step=first + 1)
        if at_the_end and self.coaster.has_settled():
            events.emit("settled", True)
        self._reruns.tell_the_worst(is_now=False)

    def ran_out(self) -> None:
        self._branches.stop()
        if self.coaster.may_hold_stale_gradients():
            self._reruns.ask_for([self.progress.steps])
        self._reruns.tell_the_worst(is_now=True)
