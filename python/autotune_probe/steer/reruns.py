"""Notes what a later run of the script needs to find the same steps again."""

from __future__ import annotations

from .. import events
from ..plan import Plan
from ..record.phases import TRAIN_AGAIN
from ..trial import Trial
from .course import MOST_RUNS


class Reruns:
    def __init__(self, trial: Trial, plan: Plan) -> None:
        self._trial, self._progress, self._plan = trial, trial.progress, plan
        self._lengths: dict[str, int] = {}
        self._peak = self._worst_step = 0
        self._has_trained_again = False

    def note_length(self, number: int, batches: int) -> None:
        self._lengths.setdefault(str(number), batches)

    def stepped(self) -> None:
        progress = self._progress
        # A card is taken through one validation, wherever the peak was.
        is_first_again = TRAIN_AGAIN in progress.phases.peaks and not self._has_trained_again
        if progress.meter.peak() > self._peak or is_first_again:
            self._peak, self._worst_step = progress.meter.peak(), progress.steps
            self._has_trained_again |= is_first_again

    def _with_full(self, steps: list[int]) -> dict[str, object]:
        """The step before each leaves the gradients and outputs that it meets."""
        full = {*self._plan.full_steps, *steps, *(step - 1 for step in steps)}
        return {"full_steps": sorted(full), "pass_lengths": self._lengths}

    def ask_for(self, steps: list[int]) -> bool:
        """Says whether another run will take these steps in full."""
        is_new = not set(steps) <= set(self._plan.full_steps)
        may = is_new and self._plan.runs + 1 < MOST_RUNS and self._trial.on_phantom
        if may:
            events.emit("again", self._plan.following(**self._with_full(steps)))
        return may

    def tell_the_worst(self, *, is_now: bool) -> None:
        """For a run that coasts to that step. If the peak came after the steps, it has no last."""
        step: int | None = self._progress.steps + 1 if is_now else self._worst_step
        if not is_now and self._progress.meter.peak() > self._peak:
            step = None
        full = self._with_full([step - 1] if step else [])
        events.emit("worst", self._plan.following(runs=0, last_step=step and step + 1, **full))
