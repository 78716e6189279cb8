"""Decides how much of a script a short trial runs. A rehearsal overrules most of it."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from .. import events
from ..plan import COASTING, FILLING, SHORT_EPOCHS, SHORT_VALIDATION, Plan
from ..record.phases import TRAIN_AGAIN
from ..trial import Trial
from . import early_validation
from .batches import Kept, Survey
from .coasting import Coaster
from .growth import ballast

if TYPE_CHECKING:
    from .passes import Pass

#: Reading ahead stops at whichever comes first. Shapes that vary earn more elements.
_FEWEST_READ, _MOST_READ = 8, 1000
_ELEMENTS_READ, _ELEMENTS_READ_IF_VARYING = 100_000_000, 1_000_000_000
#: Boxes and images peak in different batches, so more than one may be the worst.
_MOST_WORST_BATCHES = 4
MOST_RUNS = 4


class ShortTrial:
    rehearses = False

    def __init__(self, trial: Trial, plan: Plan) -> None:
        self.trial, self.progress, self.plan = trial, trial.progress, plan
        self.coaster = Coaster(trial, plan)
        is_long = self.rehearses or trial.whole_loaders or SHORT_VALIDATION in plan.withheld
        self.coaster.is_on = bool(is_long) and COASTING not in plan.withheld
        #: The shortcuts that this run has taken, latest last.
        self.shortcuts: dict[str, None] = {}
        self._calls_at_shortcut = 0
        #: Set by whoever ends trials. It takes no arguments, and does not return.
        self.stop: Callable[[], None]

    def took(self, shortcut: str) -> None:
        self.shortcuts.pop(shortcut, None)
        self.shortcuts[shortcut] = None
        self._calls_at_shortcut = self.coaster.calls

    def reads_all(self, batches: Pass) -> bool:
        """Whether the user asked for every one of the loader's own batches."""
        trains = batches.survey in self.progress.phases.training_sources
        return self.trial.whole_loaders in (("all",) if trains else ("all", "validation"))

    def read(self, batch: Kept | None, loader: Any) -> None:
        """Hears of each batch that is really loaded."""

    def reads_on(self, batches: Pass, latest: Kept) -> bool:
        survey = batches.survey
        most = _ELEMENTS_READ_IF_VARYING if survey.varies else _ELEMENTS_READ
        is_enough = survey.count >= _FEWEST_READ and survey.elements >= most
        return not is_enough and survey.count < min(_MOST_READ, batches.length + 1)

    def worth_running(self, survey: Survey) -> list[Kept]:
        return survey.leaders()[:_MOST_WORST_BATCHES]

    def pass_begins(self, batches: Pass, caller: FrameType) -> None:
        pass

    def between_steps(self, batches: Pass) -> None:
        if not batches.trains() and not batches.has_read_ahead():
            batches.levels.note(batches.given, self.progress.meter.level())

    def goes_on(self, batches: Pass) -> bool:
        """Whether the script has to be counted through more of a pass."""
        shortcut = SHORT_EPOCHS if batches.trains() else SHORT_VALIDATION
        if shortcut in self.plan.withheld and batches.left():
            return True
        return self._hold_what_the_rest_would(batches)

    def _hold_what_the_rest_would(self, batches: Pass) -> bool:
        """Validation that collects on the GPU fails late, so one more batch runs beside it all."""
        rise = 0 if batches.trains() or batches.ballast else batches.collected()
        if rise and batches.left() > 1:
            batches.ballast = ballast(rise, batches.left() - 1)
        return bool(rise)

    def pass_ends(self, batches: Pass, left_out: int) -> None:
        rise = 0 if batches.trains() else batches.collected()
        if rise:
            count = batches.given + left_out
            events.warn("validation_accumulates", bytes_a_batch=rise, batches=count)
        batches.ballast = []
        if left_out:
            self.took(SHORT_EPOCHS if batches.trains() else SHORT_VALIDATION)

    def optimizer_made(self) -> None:
        pass

    def called(self) -> None:
        """Hears of each call of a model."""

    def stepped(self) -> None:
        pass

    def has_seen_enough(self) -> bool:
        return self.progress.has_seen_enough()

    def conclude(self, *, at_the_end: bool) -> None:
        """Says what the trial did not see of a script that did not run out of memory."""
        progress = self.progress
        if at_the_end:
            return
        early_validation.repeat(progress)
        if progress.idle_datasets:
            events.warn("loader_not_read")
        if (progress.idle_datasets or progress.phases.validation_steps) and (
            TRAIN_AGAIN not in progress.phases.peaks
        ):
            events.warn("phase_not_seen", has_validated=progress.phases.validation_steps > 0)

    def ran_out(self) -> None:
        """Hears of an OOM."""

    def tries_again_after(self, failure: str) -> bool:
        """A script that fails may have tripped over a shortcut, so it runs again without."""
        plan, coasted = self.plan, [COASTING] * self.coaster.has_just_coasted()
        # The latest is the likeliest.
        taken = [*coasted, *self.shortcuts]
        if self.coaster.calls > self._calls_at_shortcut:
            taken += coasted
        withheld, cleared = plan.withheld, plan.cleared
        if failure == plan.failure:
            withheld, cleared = withheld[:-1], cleared + withheld[-1:]
        suspects = [FILLING] * events.has_warned("data_repeated") + taken
        # Whole epochs are costly, and too unlikely a cure for an error that nothing has moved.
        ruled_out = [*withheld, *cleared, *([SHORT_EPOCHS] if cleared else [])]
        suspects = [suspect for suspect in suspects if suspect not in ruled_out]
        if not suspects or plan.runs + 1 >= MOST_RUNS:
            return False
        changes = {"withheld": [*withheld, suspects[-1]], "cleared": cleared, "failure": failure}
        events.emit("again", plan.following(**changes, pass_lengths={}))
        return True
