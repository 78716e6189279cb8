"""Traces the script's own lines, to learn which of its branches have yet to run.

A branch that waits for a step keeps the rehearsal counting. One that waits for a better loss, the
clock or chance would never come, so the script is sent into it.
"""

from __future__ import annotations

import ast
import collections
import math
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import events, frames
from ..patching import is_users
from . import source
from .conditions import Condition, Moment, Wait

Tracer = Callable[[FrameType, str, Any], Any]

#: A test is sampled at its first passes in each epoch, and from then on this rarely.
_FIRST_SAMPLES, _SAMPLED_EVERY = 3, 16


class Branch:
    def __init__(self, file: str, arm: source.Arm) -> None:
        self.arm, self.place = arm, frames.place(file, arm.lines[0])
        self.condition = Condition(arm.test, arm.wanted, arm.definitions)
        self.is_reached = self.was_reached = self.was_cut_off = False
        self.passes = 0
        self.last_passed = Moment(-2, -2, -1, 0)
        self.mentions = {ast.unparse(node) for node in ast.walk(arm.test) if hasattr(node, "ctx")}

    def is_a_record(self) -> bool:
        """As in `if loss < best: best = loss`. A model that learns takes it again and again."""
        condition, arm = self.condition, self.arm
        is_by_chance = any(leaf.is_by_chance for leaf in condition.leaves)
        keeps_score = bool(self.mentions & arm.assigns) or (condition.is_named and arm.wanted)
        return keeps_score and not is_by_chance

    def waits_for(self, since: int, batches_left: int, affordable: float) -> bool:
        if self.is_reached or self.last_passed.batches <= since:
            return False
        outlook = self.condition.outlook()
        is_near = outlook.batches <= (affordable if outlook.lags else batches_left)
        return outlook.wait is Wait.STEPS and is_near


class Branches:
    def __init__(self, now: Callable[[], Moment], reached: Callable[[], None]) -> None:
        self._now, self._reached = now, reached
        #: The step at which a branch last ran for the first time.
        self.reached_at = 0
        self._forced: Callable[[], None] | None = None
        self._tracers: dict[str, Tracer | None] = {}
        #: Those whose test has run.
        self._passed: dict[Branch, None] = {}
        #: The last part of each name that is set where a loss decides.
        self._scores: set[str] = set()

    def start(self, forced: Callable[[], None] | None) -> None:
        """`forced` hears when the script is sent into a branch. Without it, it never is."""
        self._forced = forced
        for frame in frames.script_frames():
            frame.f_trace = self._on_call(frame, "call", None)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        if self._tracers:
            sys.settrace(None)

    def after_the_loop(self, then: Callable[[str], None]) -> None:
        """Calls `then` before the script runs a line that follows its outermost loop."""

        def guard(inside: range, tracer: Tracer | None) -> Tracer:
            def on_line(frame: FrameType, event: str, value: Any) -> Tracer:
                if event == "line" and frame.f_lineno not in inside:
                    then(frames.script_line(frame))
                if tracer:
                    tracer(frame, event, value)
                return on_line

            return on_line

        for frame in reversed(list(frames.script_frames())):
            loops = source.read(frame.f_code.co_filename).loops_around(frame.f_lineno)
            inside = range(loops[0].lineno, (loops[0].end_lineno or 0) + 1) if loops else range(0)
            frame.f_trace = guard(inside, frame.f_trace)
            if loops:
                break

    def _on_call(self, frame: FrameType, _event: str, _value: Any) -> Tracer | None:
        try:
            return self._tracers[frame.f_code.co_filename]
        except KeyError:
            file = frame.f_code.co_filename
            self._tracers[file] = self._tracer(file) if is_users(file) else None
            return self._tracers[file]

    def _tracer(self, file: str) -> Tracer | None:
        tests, bodies = collections.defaultdict(list), collections.defaultdict(list)
        for arm in source.read(file).arms:
            if not arm.only_reports or arm.leaves:
                branch = Branch(file, arm)
                tests[arm.test_line].append(branch)
                for line in () if arm.is_inline else arm.lines:
                    bodies[line].append(branch)
        tests, bodies = dict(tests), dict(bodies)  # type: ignore[assignment]

        def on_line(frame: FrameType, event: str, _value: Any) -> Tracer:
            line = frame.f_lineno
            if event == "line":
                for branch in bodies.get(line, ()):
                    if not branch.is_reached:
                        self._reach(branch)
                for branch in tests.get(line, ()):
                    if self._pass(branch, frame):
                        break
            return on_line

        return on_line if tests else None

    def _reach(self, branch: Branch) -> None:
        branch.is_reached = branch.was_reached = True
        self.reached_at = self._now().steps
        self._reached()
        names = {text.rpartition(".")[2] for text in branch.mentions}
        is_by_value = branch.condition.outlook().wait is Wait.VALUES or names & self._scores
        is_by_chance = any(leaf.is_by_chance for leaf in branch.condition.leaves)
        if branch.arm.breaks and is_by_value and not is_by_chance:
            events.unseen("rest", "stopped_early", branch.place)

    def _pass(self, branch: Branch, frame: FrameType) -> bool:
        """Called as the test is about to run. Says whether the script was sent past it."""
        is_settled = branch.is_reached and not branch.mentions & branch.arm.either_assigns
        if is_settled and not branch.condition.is_named:
            return False
        now, before = self._now(), branch.last_passed
        branch.passes = branch.passes + 1 if now.epochs == before.epochs else 1
        branch.last_passed = now
        is_rare = now.batches > before.batches + 1
        is_due = branch.passes <= _FIRST_SAMPLES or not branch.passes % _SAMPLED_EVERY
        if not (is_due or is_rare or (branch.arm.is_inline and not branch.is_reached)):
            return False
        self._passed[branch] = None
        with frames.variables(frame, in_trace=True) as names:
            branch.condition.sample(names, frame.f_globals, now)
        if branch.arm.is_inline and branch.condition.is_met() and not branch.is_reached:
            self._reach(branch)
        if branch.condition.outlook().wait is not Wait.VALUES:
            return False
        self._scores |= {text.rpartition(".")[2] for text in branch.arm.either_assigns}
        is_wanted = not branch.is_reached or (is_rare and branch.is_a_record())
        return is_wanted and self._send_into(branch, frame)

    def _send_into(self, branch: Branch, frame: FrameType) -> bool:
        if not self._forced or branch.arm.leaves or branch.arm.is_inline:
            return False
        try:
            frame.f_lineno = branch.arm.lines[0]  # type: ignore[misc]
        except ValueError:
            return False
        if not branch.is_reached:
            self._reach(branch)
        self._forced()
        return True

    def await_again(self) -> None:
        """What comes round again has to be seen beside the memory that is held now."""
        for branch in self._passed:
            if branch.is_reached:
                branch.is_reached = False
                branch.condition = Condition(
                    branch.arm.test, branch.arm.wanted, branch.arm.definitions
                )

    def wait_for(self, since: int, batches_left: int, affordable: float) -> bool:
        return any(branch.waits_for(since, batches_left, affordable) for branch in self._passed)

    def cut(self, since: int, batches_left: int) -> None:
        for branch in self._passed:
            branch.was_cut_off |= branch.waits_for(since, batches_left, batches_left)

    def nearest(self, since: int) -> float:
        """The batches that can be left out before any test that was passed lately could change."""
        waiting = (each for each in self._passed if each.waits_for(since, sys.maxsize, sys.maxsize))
        outlooks = (branch.condition.outlook() for branch in waiting)
        return min((0 if each.lags else each.batches for each in outlooks), default=math.inf)

    def record_the_unreached(self, *, at_the_end: bool) -> None:
        for branch in self._passed:
            if branch.was_reached or branch.arm.only_reports:
                continue
            wait, _, lags = branch.condition.outlook()
            is_counting = wait in (Wait.STEPS, Wait.EPOCHS)
            is_ahead = is_counting and (lags or not at_the_end)
            if is_ahead or branch.was_cut_off or (wait is Wait.VALUES and not branch.arm.leaves):
                events.unseen("branch", "not_reached", branch.place)
            elif branch.condition.is_unknown() or not (is_counting or wait is Wait.NEVER):
                events.skip("branch", "unknown", branch.place)
            else:
                events.skip("branch", "extrapolated" if is_counting else "constant", branch.place)
