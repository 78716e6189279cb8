"""The course of a trial: it follows the script while its allowance lasts, and says what it left."""

from __future__ import annotations

from collections.abc import Callable

from .. import events, frames, host
from ..orders import Orders
from ..record.phases import TRAIN_AGAIN
from ..record.progress import STEADY_STEPS, Progress, rank_count
from ..surroundings import Surroundings
from ..values import dispatch
from ..values.bounds import bounds
from . import early_validation, saves
from .allowance import FOR_GROWTH, Allowance
from .branches import FIRST_DETOUR, Branches
from .coasting import Coaster
from .draws import Draws
from .growth import Margin
from .loops import Loops
from .precedent import Precedent
from .ranges import Ranges
from .shortcuts import COASTING, FORCING, SHORT_VALIDATION, Shortcuts
from .variety import Room
from .weight_loops import WeightLoops

#: Each epoch starts with a full step until this share is spent, and then ever fewer do.
_FOR_CHECKING_EPOCHS = 0.1
_CALLS_BETWEEN_CHECKS = 64
_STEPS_TO_END_AN_EPOCH = 16


class Course:
    def __init__(
        self,
        orders: Orders,
        surroundings: Surroundings,
        progress: Progress,
        allowance: Allowance,
        stop: Callable[[], None],
    ) -> None:
        """`stop` ends the trial, and does not return."""
        self._orders, self._surroundings, self._progress = orders, surroundings, progress
        self.allowance, self._stop = allowance, stop
        self.shortcuts = shortcuts = Shortcuts(orders.plan.withheld, lambda: progress.forwards)
        if orders.plan.keeps_all_values:
            dispatch.keep_all_values()
        is_long = (
            allowance.rehearses or orders.whole_loaders or not shortcuts.allow(SHORT_VALIDATION)
        )
        self.coaster = Coaster(
            progress,
            Margin(orders.budget_bytes, progress.meter.peak),
            # A short trial coasts only through validation.
            full_steps=frozenset(orders.plan.full_steps) if allowance.rehearses else None,
            is_on=bool(is_long) and shortcuts.allow(COASTING),
            on_phantom=surroundings.on_phantom,
        )
        self.precedent = Precedent(progress, orders.plan.precedent)
        self.loops = Loops(
            progress, self.coaster, allowance, shortcuts, orders.host_limit_bytes, self.precedent
        )
        allowance.knows_the_rest = self.precedent.knows_the_rest
        self.branches = Branches(self.loops.now, self.coaster)
        self.room = Room(progress.meter.pinned, lambda: orders.budget_bytes - progress.meter.peak())
        self.draws = Draws(
            lambda: progress.steps >= FIRST_DETOUR and self._may_force(),
            lambda: shortcuts.took(FORCING),
        )
        self._ranges = Ranges(progress, self.coaster, self.loops, self.branches, shortcuts)
        self._stop_reason: tuple[str, str, int] | None = None
        self._first_resident = self._passes = self._beats = 0
        #: The step up to which a rehearsal that is to stop goes on, to see a first validation.
        self._last_step = 0
        # What a later run needs to find the same steps again.
        self._pass_lengths: dict[str, int] = {}
        self._peak = self._worst_step = 0
        self._has_trained_again = False

    def pass_begins(self, *, is_an_epoch: bool) -> str:
        """Gives the name by which a plan knows the pass."""
        progress, meter = self._progress, self._progress.meter
        if is_an_epoch and self.allowance.rehearses:
            is_due = not progress.epochs % (1 + int(self.allowance.spent() / _FOR_CHECKING_EPOCHS))
            if in_full := is_due and self.precedent.wants_a_full_step():
                self.coaster.run_in_full(1)
            self.precedent.epoch_begins(in_full=in_full)
            self.branches.await_again(meter.level(), meter.peak())
        if is_an_epoch:
            self._last_step = min(self._last_step, progress.steps + STEADY_STEPS)
        self._passes += 1
        return str(self._passes)

    def note_length(self, name: str, batches: int) -> None:
        self._pass_lengths.setdefault(name, batches)

    def optimizer_made(self) -> None:
        # Its first step makes its state, and the second is the first to meet that.
        self.coaster.run_in_full(STEADY_STEPS)
        if self.allowance.rehearses and not self._progress.steps:
            self._ranges.catch()

    def called(self) -> None:
        """Hears of each call of a model."""
        self._count_a_call()
        if self._is_stopped() and rank_count() <= 1:
            self._stop()

    def is_stopping(self) -> bool:
        return bool(self._stop_reason)

    def _is_stopped(self) -> bool:
        is_spent = self._progress.steps >= self._last_step or self.allowance.spent() > 2
        return self.is_stopping() and is_spent

    def stepped(self) -> None:
        progress = self._progress
        if not self.allowance.rehearses:
            return
        if progress.steps == STEADY_STEPS:
            self._follow_the_script()
        # A card is taken through one validation, wherever the peak was.
        is_first_again = TRAIN_AGAIN in progress.phases.peaks and not self._has_trained_again
        if progress.meter.peak() > self._peak or is_first_again:
            self._peak, self._worst_step = progress.meter.peak(), progress.steps
            self._has_trained_again |= is_first_again
        self.precedent.stepped(self.coaster.kinds_known(), self.coaster.level)
        self._count_a_call()
        may_follow = self.allowance.spent_on_steps() < FOR_GROWTH
        self.branches.note_level(self.loops.stepped(), may_follow=may_follow)
        self._ranges.stepped()
        self.branches.stepped(progress.beats - self._beats)
        self._beats = progress.beats

    def _may_force(self) -> bool:
        return self.allowance.rehearses and self.shortcuts.allow(FORCING) and rank_count() <= 1

    def _follow_the_script(self) -> None:
        self._ranges.find_the_loop()
        saves.install(self.coaster.kinds_known)
        WeightLoops(self.coaster.is_between_coasting_calls, self._progress.meter.live).install()
        self._first_resident = host.resident_bytes()
        forced = (lambda: self.shortcuts.took(FORCING)) if self._may_force() else None
        self.branches.start(forced, self._progress.meter.level())
        if self._surroundings.isolation == "none":
            self.branches.after_the_loop(self._stop_unprotected)

    def _stop_unprotected(self, place: str) -> None:
        self._stop_reason = "files_unprotected", place, self._progress.real_steps()
        self._stop()

    def _count_a_call(self) -> None:
        self.allowance.count_a_call()
        if not self.allowance.calls % _CALLS_BETWEEN_CHECKS or not self._progress.is_coasting:
            self.check_limits()

    def check_limits(self) -> None:
        progress, spent = self._progress, self.allowance.spent()
        # However little is allowed, a rehearsal sees what a short trial would.
        is_due = self.allowance.rehearses and (progress.has_been_steady or spent > 2)
        if self._stop_reason or not is_due:
            return
        grown = host.resident_bytes() - self._first_resident
        limits = {
            "out_of_work": spent > 1,
            "out_of_time": self.allowance.is_late(),
            "out_of_ram": host.is_short(grown, self._orders.host_limit_bytes),
        }
        for name in filter(limits.__getitem__, limits):
            self._stop_reason = name, frames.script_line(), progress.real_steps()
        # A short trial would have ended the first epoch, and seen what follows it.
        is_in_the_first = progress.in_training_epoch() and not progress.epochs
        if self._stop_reason and is_in_the_first and not limits["out_of_ram"]:
            self._last_step = progress.steps + _STEPS_TO_END_AN_EPOCH

    def has_seen_enough(self) -> bool:
        progress, last = self._progress, self._orders.plan.last_step
        if not self.allowance.rehearses:
            return progress.is_steady()
        is_pointless = (last is not None and progress.steps >= last) or not progress.meter.peak()
        is_over = self._is_stopped() or self._ranges.is_endless
        return is_over or (is_pointless and progress.has_been_steady)

    def conclude(self, *, at_the_end: bool) -> None:
        """Says what the trial did not see of a script that did not run out of memory."""
        progress, coaster = self._progress, self.coaster
        if at_the_end:
            self.branches.check_the_tracer()
        at_the_end |= self._ranges.is_endless
        self.branches.stop()
        if self._stop_reason:
            reason, place, step = self._stop_reason
            events.unseen("rest", reason, place, step=step)
        elif self._ranges.is_endless or self._orders.plan.last_step is not None:
            events.skip("rest", "repeated")
        elif not at_the_end:
            events.skip("rest", "unknown")
        if not at_the_end:
            early_validation.repeat(progress)
            has_validated = progress.phases.validation_steps > 0
            if progress.idle_datasets:
                events.warn("loader_not_read")
            has_more = progress.idle_datasets or has_validated
            if has_more and TRAIN_AGAIN not in progress.phases.peaks:
                events.warn("phase_not_seen", has_validated=has_validated)
        self.branches.record_the_unreached(at_the_end=at_the_end)
        for place in progress.idle_datasets.values():
            events.unseen("loader", "loader_not_read", place)
        coaster.record_the_skipped()
        if self.allowance.rehearses:
            self.precedent.tell()
        bounds.report_idle_weights()
        self._report("new_steps", coaster.steps_to_measure())
        if self.allowance.rehearses and coaster.has_stopped_growing(at_the_end=at_the_end):
            events.emit("stopped_growing", True)
        # If the peak came after the steps, no step was the worst.
        self._tell_the_worst(None if progress.meter.peak() > self._peak else self._worst_step)

    def ran_out(self) -> None:
        """Hears of an OOM."""
        self.branches.stop()
        if self.coaster.may_hold_stale_gradients():
            self._report("stale_gradients", [self._progress.steps])
        self._tell_the_worst(self._progress.steps + 1)

    def _report(self, obstacle: str, steps: list[int]) -> None:
        if steps and self._surroundings.on_phantom:
            events.obstacle(obstacle, steps=steps, pass_lengths=self._pass_lengths)

    def _tell_the_worst(self, step: int | None) -> None:
        """For a run that coasts to that step."""
        if self.allowance.rehearses:
            events.emit("worst", {"step": step, "pass_lengths": self._pass_lengths})
