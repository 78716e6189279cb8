"""Lets a step that holds nothing new coast: stand-ins replace its model calls, and its update is
skipped. The script's own lines all run, so whatever they keep really grows.

Gradients stay as the last full step left them, and `zero_grad` waits until something runs in full.
Inside a step that runs in full, micro-batches that repeat an earlier one coast too.
A call that follows one that coasted runs beside ballast, for what that one's graph would keep.
A step that turns out to be new in more than its shapes is noted, and another run takes it in full.
"""

from __future__ import annotations

import collections
import contextlib
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

import torch

from .. import events
from ..record.phases import VALIDATION
from ..record.progress import STEADY_STEPS, Progress, rank_count
from ..speed.work import work
from ..values import dispatch
from .calls import Call, ModelStates
from .growth import NEGLIGIBLE_BYTES, Margin, allocate, in_pieces
from .kinds import CallKind, Saved, Step
from .micro_batches import MicroBatches

#: The second step is the first with the optimizer's state, and the third is timed.
_FIRST_FULL_STEPS = 4
#: A step that keeps more than the script's own lines explain is tried coasting this often.
_GROWING_STEPS = 16
#: Sizes that are drawn at random go on setting records, by ever less.
_NOTABLE_RISE = 1.02


class Coaster:
    def __init__(
        self,
        progress: Progress,
        margin: Margin,
        *,
        full_steps: Collection[int] | None,
        is_on: bool,
        on_phantom: bool,
    ) -> None:
        """`full_steps` are those that must not coast, and `None` if none may."""
        self.is_on, self.is_in_a_call = is_on, False
        self._is_held = False
        self._calls = self._coasted_calls = 0
        #: The number of calls before the latest one that needed notably more than any other.
        self.last_record = 0
        #: Steps that were new but did not run in full, by their numbers.
        self._unmeasured: dict[int, Step] = {}
        self.states = ModelStates()
        self._progress, self._meter, self._margin = progress, progress.meter, margin
        self._full_steps, self._on_phantom = full_steps, on_phantom
        self._kinds: dict[Hashable, CallKind] = collections.defaultdict(CallKind)
        self._last_kind: CallKind | None = None
        self._greatest_cost: dict[Hashable, int] = {}
        self._largest: dict[Hashable, tuple[int, int]] = {}
        self._measured: dict[Hashable, list[Step]] = collections.defaultdict(list)
        self._outlines: set[Hashable] = set()
        self._states_met: set[Hashable] = set()
        #: Of the calls that coasted since the last backward pass.
        self._saved: list[weakref.ref[Saved]] = []
        self._step, self._previous = Step(), Step()
        self._full_steps_due = _FIRST_FULL_STEPS
        #: The rise of live memory over the latest step.
        self.rise = 0
        self._highest = self._highest_at = 0
        #: Live memory at the end of the latest step.
        self.level = self._visible_rise = self._full_rise = self._growing_steps = 0
        self._graphs: set[bool] = set()
        self._backward_coasted = self._has_gradients = False
        self._zeroings: dict[int, Callable[[], None]] = {}
        self._bytes_seen = 0
        #: As a step's, for the present backward pass and for the greatest that ran in full.
        self._bytes_beside = self._most_beside = 0
        self._micro_batches = MicroBatches()

    def run_in_full(self, steps: int) -> None:
        self._full_steps_due = max(self._full_steps_due, steps + self._step.coasted)

    def hold(self, is_held: bool) -> None:
        """While the batch may need more than its shapes show. A trainer may fetch it well ahead."""
        self._is_held = is_held
        self._step.has_a_held_batch |= is_held

    def forget_the_model(self) -> None:
        self.states.switches += 1

    def graphs(self) -> set[bool]:
        """Whether the calls that await a backward pass coasted."""
        return self._graphs

    def kinds_known(self) -> int:
        return len(self._kinds)

    def has_just_coasted(self) -> bool:
        steps = self._step, self._previous
        return self._progress.is_coasting or any(
            step.coasted or step.repeats_micro_batches for step in steps
        )

    def is_between_coasting_calls(self) -> bool:
        return self._progress.is_coasting and not self.is_in_a_call

    def may_hold_stale_gradients(self) -> bool:
        return bool(self._zeroings)

    @contextlib.contextmanager
    def _apart(self) -> Iterator[None]:
        """Keeps what a call allocates apart from what the script's own lines do."""
        if self._graphs:
            self._step.bytes_beside += dispatch.tally.bytes - self._bytes_seen
            self._bytes_beside += dispatch.tally.bytes - self._bytes_seen
        try:
            yield
        finally:
            self._bytes_seen = dispatch.tally.bytes

    @contextlib.contextmanager
    def in_a_call(self) -> Iterator[None]:
        """For code that a step which coasts leaves out: a model's, or an optimizer's."""
        before, self.is_in_a_call = self.is_in_a_call, True
        try:
            yield
        finally:
            self.is_in_a_call = before

    def call(self, model: torch.nn.Module, inputs: Any, run: Callable[[], Any]) -> Any:
        self._calls += 1
        if not self.is_on:
            return run()
        with self._apart():
            with dispatch.suspended():
                call, state = Call(inputs, self._on_phantom), self.states.of(model)
                kind = self._kinds[state, call.inputs]
                numbers = (*call.numbers, self.states.numbers)
                kind.calls += 1
                level = self._meter.level()
                # Gradients that the script has freed are still here, and may have raised the peak.
                if self._zeroings and self._meter.peak_rise > NEGLIGIBLE_BYTES:
                    self._step.is_doubtful = True
                is_known = kind.stand_in is not None and kind.knows(numbers)
                is_repeat = is_known and self._repeats_a_micro_batch(kind, level)
                coasts = is_known and self._may_coast(kind, level, is_repeat)
                self._last_kind = kind
                dispatch.tally.be_thrifty(coasts)
                if kind.stand_in and coasts:
                    self._coasted_calls += 1
                    if is_repeat:
                        self._progress.forward(model, inputs)
                        work.add(kind.watched.kernels or ())
                    else:
                        self._progress.coast(model)
                    self._add_to_step(kind, state, level, coasted=True, is_repeat=is_repeat)
                    saved = Saved(kind.saved_bytes * kind.stand_in.builds_graph)
                    self._saved.append(weakref.ref(saved))
                    return kind.stand_in.make(call.tensors, saved)
            is_smaller = self._is_smaller(state, call, level)
            output = self._measure(kind, call, inputs, run, level, is_known, is_smaller)
            kind.numbers.add(numbers)
            cost = max(kind.costs)
            if cost > self._greatest_cost.setdefault(state, cost) * _NOTABLE_RISE:
                self._greatest_cost[state], self.last_record = cost, self._calls
            self._add_to_step(kind, state, level, coasted=False, is_repeat=False)
            return output

    def _is_smaller(self, state: Hashable, call: Call, level: int) -> bool:
        """Than the model's largest call so far, beside no more memory."""
        elements = sum(tensor.numel() for tensor in call.tensors if not tensor.is_nested)
        most, beside = self._largest.get(state, (0, 0))
        if elements < most and level <= beside + self._meter.peak() // 256:
            return True
        self._largest[state] = max(elements, most), max(level, beside)
        return False

    def _repeats_a_micro_batch(self, kind: CallKind, level: int) -> bool:
        # What the script counts inside its model has to move evenly, for its rate to be learnt.
        may_count = self._progress.steps >= STEADY_STEPS and kind.watched.enters_the_script
        is_whole = may_count or self._is_listed() or self._step.has_a_held_batch
        return not is_whole and self._micro_batches.may_repeat(kind, level)

    def _may_coast(self, kind: CallKind, level: int, is_repeat: bool) -> bool:
        assert kind.stand_in
        # Only a call that runs shows whether its work belongs to the step that is being tallied.
        if work.is_on and self._progress.phases.current() != VALIDATION and not is_repeat:
            return False
        # Ever more rarely, in case something that the description lacks has changed.
        is_recheck = kind.calls > 16 and not kind.calls & (kind.calls - 1)
        # Outside a loop of such calls, what comes next may have to run beside that cache.
        if kind.fills_a_cache and (kind is not self._last_kind or self._graphs):
            return False
        # Ranks wait for each other inside their calls.
        if is_recheck or self._is_held or rank_count() > 1:
            return False
        is_spared = is_repeat or (self._has_gradients and not self._must_run())
        may = is_spared or not kind.stand_in.builds_graph
        return may and not self._margin.is_passed_by(level - self._level_of(kind))

    def _level_of(self, kind: CallKind) -> int:
        return kind.levels.get("backward" in self._step.parts, 0)

    def _is_listed(self) -> bool:
        return self._full_steps is None or self._progress.steps in self._full_steps

    def _must_run(self) -> bool:
        return self._step.ran_in_full or self._full_steps_due > 0 or self._is_listed()

    def _measure(
        self,
        kind: CallKind,
        call: Call,
        inputs: object,
        run: Callable[[], Any],
        level: int,
        is_known: bool,
        is_smaller: bool,
    ) -> Any:
        self.free_gradients()
        states, meter, on_phantom = self.states, self._meter, self._on_phantom
        level_before, is_late = meter.level(), "backward" in self._step.parts
        self._allocate_the_saved()
        live = sum(meter.live())
        effects = states.numbers, self._progress.backwards, call.inputs
        is_quick = is_known and kind.watched.may_repeat()
        is_repeat = is_known and level <= self._level_of(kind)
        self._progress.anatomy.note_repeat(is_repeat or is_smaller)
        with self.in_a_call():
            output = kind.run_again(run) if is_quick else kind.run(run, on_phantom)
        if stand_in := kind.stand_in:
            level = level if stand_in.builds_graph else level_before
            kind.levels[is_late] = max(kind.levels.get(is_late, 0), level)
            kind.levels.setdefault(not is_late, level)
            with dispatch.suspended():
                now = states.numbers, self._progress.backwards, Call(inputs, on_phantom).inputs
            kept = max(sum(meter.live()) - live - stand_in.bytes, 0)
            keeps, kind.saved_bytes = kept and not stand_in.builds_graph, kept
            was_freed = torch.is_autocast_enabled() and level_before <= kind.last_level
            kind.fills_a_cache, kind.last_level = bool(keeps and was_freed), level_before
            # No stand-in could do what it did to its model or to its inputs.
            if (keeps and not was_freed) or now != effects:
                kind.stand_in = None
        return output

    def _still_saved(self) -> list[Saved]:
        return [saved for each in self._saved if (saved := each())]

    def _allocate_the_saved(self) -> None:
        still_saved = self._still_saved()
        self._saved = [*map(weakref.ref, still_saved)]
        for saved in still_saved:
            if saved.missing_bytes and self._on_phantom:
                saved.ballast, saved.missing_bytes = in_pieces(saved.missing_bytes, allocate), 0

    def _add_to_step(
        self, kind: CallKind, state: Hashable, level: int, *, coasted: bool, is_repeat: bool
    ) -> None:
        step = self._step
        step.states[kind] = state
        if kind.stand_in.builds_graph if kind.stand_in else torch.is_grad_enabled():
            self._micro_batches.called(kind, level, is_repeat=is_repeat)
            step.parts[kind] += 1
            self._graphs.add(coasted)
            step.repeats_micro_batches |= is_repeat
            step.coasted |= coasted and not is_repeat
            step.ran_in_full |= not coasted
        elif self._graphs:
            step.parts[kind] = 1

    def backward(
        self, in_full: Callable[[], None], coasting: Callable[[], None], *, is_inside_a_call: bool
    ) -> None:
        """`coasting` goes through the script's own operations alone."""
        with self._apart():
            self._backward_coasted = self.has_only_stand_ins() and not is_inside_a_call
            self._step.parts["backward"] += 1
            micro_batches = self._micro_batches
            if micro_batches.is_repeat and self._graphs:
                self._end_a_repeat()
            if self._backward_coasted:
                self._zeroings.clear()
                coasting()
                self._step.lacks_ballast |= (
                    self._bytes_beside > self._most_beside + NEGLIGIBLE_BYTES
                )
            else:
                self.free_gradients()
                with work.recording() as kernels:
                    in_full()
                self._has_gradients = True
                self._most_beside = max(self._most_beside, self._bytes_beside)
                if self._graphs == {False} and not is_inside_a_call:
                    micro_batches.ran_in_full(self._bytes_beside, kernels or ())
            micro_batches.backward_ended()
            self._drop_the_graphs()

    def _end_a_repeat(self) -> None:
        self._progress.phases.backward()
        kernels = self._micro_batches.repeated_kernels(self._bytes_beside)
        if kernels is None:
            self._count_the_repeat_as_coasting()
        else:
            work.add(kernels)

    def _count_the_repeat_as_coasting(self) -> None:
        """The step is then judged like any that coasted, and is run again if it was new."""
        self._step.coasted = self._step.lacks_ballast = True
        work.give_up("its micro-batches are not those of the step before")

    def _drop_the_graphs(self) -> None:
        self._graphs.clear()
        self._bytes_beside = 0
        for saved in self._still_saved():
            saved.ballast = []
        self._saved = []

    def gradients(self, in_full: Callable[[], Any], inputs: Any, keeps_graph: bool) -> Any:
        """For `torch.autograd.grad`, which may ask for what a stand-in is not joined to."""
        self._step.parts["grad", keeps_graph] += 1
        with self._apart():
            if True not in self._graphs:
                return in_full()
            tensors = [inputs] if isinstance(inputs, torch.Tensor) else inputs
            return tuple(torch.zeros_like(each).requires_grad_(keeps_graph) for each in tensors)

    def has_only_stand_ins(self) -> bool:
        """Whether every call since the last backward pass has coasted."""
        return self._graphs == {True}

    def skips(self) -> bool:
        """Whether to leave out something that only works on gradients."""
        return self._backward_coasted

    def updates(self, optimizer: Hashable) -> bool:
        self._step.parts[optimizer] = 1
        if self._micro_batches.is_repeat:
            self._count_the_repeat_as_coasting()
        self._micro_batches.updated()
        return not self._backward_coasted

    def zero_gradients(self, owner: object, zero: Callable[[], None]) -> None:
        self._zeroings[id(owner)] = zero
        self._micro_batches.gradients_change()
        if not self.is_on or self._must_run():
            self.free_gradients()

    def free_gradients(self) -> None:
        """Those that the script has asked to be freed."""
        while self._zeroings:
            self._has_gradients = False
            self._zeroings.popitem()[1]()

    def stepped(self) -> None:
        level = self._meter.level()
        self.rise, self.level = level - self.level, level
        if level > self._highest:
            self._highest, self._highest_at = level, self._progress.steps
        if not self.is_on:
            return
        step = self._previous = self._step
        self._step = Step()
        self._step.has_a_held_batch = self._is_held
        self._micro_batches.stepped()
        self._drop_the_graphs()
        dispatch.tally.be_thrifty(self._progress.steps > _FIRST_FULL_STEPS)
        self._full_steps_due = max(self._full_steps_due - 1, 0)
        # A script that builds a model for each step would be found out only once one had coasted.
        if not self._states_met.issuperset(step.states.values()):
            self._states_met.update(step.states.values())
            self.run_in_full(1)
        if not self._is_measured(step):
            has_ballast = step.ran_in_full and self._on_phantom and step.outline() in self._outlines
            if not step.coasted or (has_ballast and not step.lacks_ballast):
                self._outlines.add(step.outline())
                for part in step.parts:
                    self._measured[part].append(step)
        if step.is_doubtful or (step.coasted and not self._is_measured(step)):
            self._unmeasured[self._progress.steps - 1] = step
            self.run_in_full(2)
        self._watch_for_hidden_growth(step)

    def _is_measured(self, step: Step) -> bool:
        alike = min((self._measured[part] for part in step.parts), key=len, default=[step])
        return any(map(step.is_within, alike))

    def has_stopped_growing(self, *, at_the_end: bool) -> bool:
        """At the script's end a store may have filled up since the last step."""
        if not at_the_end:
            return self._progress.steps - self._highest_at > _GROWING_STEPS
        has_turned_over = dispatch.tally.bytes - self._bytes_seen > self.rise
        return self.rise <= 0 or (
            has_turned_over and self._meter.level() <= self.level + self.rise // 16
        )

    def _watch_for_hidden_growth(self, step: Step) -> None:
        """What a model keeps inside itself grows only in steps that run in full."""
        rise = self.rise
        if not step.ran_in_full:
            self._visible_rise = max(rise, 0)
            if self._growing_steps and self._full_rise > self._visible_rise:
                self.run_in_full(1)
            return
        self._full_rise = rise
        self._growing_steps = self._growing_steps + 1 if rise > self._visible_rise else 0
        if self._growing_steps % _GROWING_STEPS:
            self.run_in_full(1)

    def record_the_skipped(self) -> None:
        if self._coasted_calls:
            events.skip("call", "repeated", count=self._coasted_calls)
        # Those that are only doubtful can only overstate the peak.
        new = [number for number, step in self._unmeasured.items() if not self._is_measured(step)]
        if new:
            events.unseen("call", "step_not_measured", step=new[0] + 1)

    def steps_to_measure(self) -> list[int]:
        """The first of each kind of new step that no later step has measured."""
        chosen: dict[int, Step] = {}
        for number, step in self._unmeasured.items():
            is_covered = self._is_measured(step) or any(map(step.is_within, chosen.values()))
            if step.is_doubtful or not is_covered:
                chosen[number] = step
        return list(chosen)
