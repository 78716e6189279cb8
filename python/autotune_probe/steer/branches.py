"""Traces the script's own lines, to learn which of its branches have yet to run.

A branch that waits for a step keeps the rehearsal counting. One that waits for a better loss, the
clock or chance would never come, so the script is sent into it.
"""

from __future__ import annotations

import ast
import contextlib
import math
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from .. import events, frames
from ..patching import is_followed, is_users
from . import source
from .branch import Branch, Calls
from .conditions import RARE, Moment, Outlook, Wait
from .growth import NOTABLE_BYTES
from .plateaus import Plateaus, ends_the_run
from .reading import Reading, code_of
from .sites import Answers, Site, Sites, Tracer, branch_around
from .source import Arm, Form, last_parts

#: A test is sampled at its first passes in each stretch, when it is nearly due, and this rarely.
#: The last is a prime, so that it meets each phase of the script's short cycles.
_FIRST_SAMPLES, _NEARLY_DUE, _SAMPLED_EVERY = 3, 2, 17
#: A test that is passed several times in a step, as by each of a list of callbacks, is several.
_MOST_TURNS = 8
#: The steps before this one are timed and compared, so they keep to their usual way.
FIRST_DETOUR = 8
#: What a branch keeps is not carried through skipped steps before it has done so this often.
_FEWEST_KEEPS = 3
_SMALL_TENSOR = 1 << 16


class Branches:
    def __init__(self, now: Callable[[], Moment], calls: Calls) -> None:
        self._now, self._calls = now, calls
        #: The step at which a branch last ran for the first time.
        self.reached_at = 0
        self._forced: Callable[[], None] | None = None
        self._thread: int | None = None
        self._awaited_at = self._level = self._rise = 0
        #: What rare branches have kept, which is no part of the steps' own growth.
        self.kept_bytes = 0
        self._rare_runs: list[Branch] = []
        self._sites = Sites(self)
        #: Those whose test has run.
        self._passed: list[Branch] = []
        self._ran: set[Arm] = set()
        #: The last part of each name that is set where a loss decides.
        self._scores: set[str] = set()
        self._plateaus = Plateaus()

    def start(self, forced: Callable[[], None] | None, level: int) -> None:
        """`forced` hears when the script is sent into a branch. Without it, it never is."""
        self._forced, self._thread, self._awaited_at = forced, threading.get_ident(), level
        for frame in frames.followed_frames():
            frame.f_trace = self._sites.on_call(frame, "call", None)
        sys.settrace(self._sites.on_call)

    def stop(self) -> None:
        if self._thread:
            sys.settrace(None)

    def check_the_tracer(self) -> None:
        """A debugger or a coverage tool may take its place, and Python drops one that fails."""
        if self._thread == threading.get_ident() and sys.gettrace() != self._sites.on_call:
            events.unseen("branch", "not_traced")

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

    def runs(self, arm: Arm, branch: Branch | None) -> None:
        """Called before each of its lines. It has no branch if its test ran before any tracing."""
        if not branch:
            self._ran.add(arm)
            return
        now, condition = branch.last_passed, branch.condition
        if branch.last_run is not now:
            branch.note_a_run(now)
            if arm.form is Form.BLOCK and not branch.is_quiet and branch.period() >= RARE:
                self._rare_runs.append(branch)
        if branch.is_reached:
            return
        # Calls that were measured before it ran say nothing of those that come now.
        if (
            branch.is_in_a_call
            and branch.has_waited
            and not (branch.was_reached or branch.is_quiet)
        ):
            self._calls.forget_the_model()
        branch.is_reached = branch.was_reached = True
        self._ran.add(arm)
        if branch.is_quiet:
            return
        self.reached_at = now.steps
        # New code may have changed a model in a way that no description of a call shows.
        self._calls.run_in_full(1)
        names = last_parts(arm.mentions)
        is_by_value = condition.outlook(now).wait is Wait.VALUES or names & self._scores
        if arm.ends_in(ast.Break) and is_by_value and not condition.is_by_chance():
            events.unseen("rest", "stopped_early", branch.place)

    def _branch(self, site: Site, arm: Arm, frame: FrameType, now: Moment) -> Branch:
        batch, turn = site.latest.get(arm, (-1, 0))
        turn = min(turn + 1, _MOST_TURNS - 1) if batch == now.batches and arm.may_count else 0
        turns, code = site.turns[arm], site.code
        if turn == len(turns):
            branch = Branch(code.co_filename, arm, Answers(code, self._sites), self._calls)
            matters = arm.leaves or not arm.only_reports or _does_more(arm, frame)
            branch.is_quiet = not (matters and is_followed(code.co_filename))
            turns.append(branch)
            if not branch.is_quiet:
                self._passed.append(branch)
                outer = branch_around(frame)
                if outer:
                    branch.has_an_outer = True
                    outer.inner.append(branch)
        site.latest[arm] = now.batches, turn
        return turns[turn]

    def passes(self, site: Site, arm: Arm, frame: FrameType) -> bool:
        """Called as its test is about to run. Says whether the script was sent past that."""
        now = self._now()
        branch = self._branch(site, arm, frame, now)
        condition, before, sampled = branch.condition, branch.last_passed, branch.last_sampled
        branch.last_passed, branch.vain_steps = now, 0
        branch.has_waited |= 0 <= before.steps < now.steps
        if now.stretch == before.stretch:
            branch.gap = max(branch.gap, now.batches - before.batches)
        is_settled = branch.is_quiet or (
            branch.is_reached
            and not (branch.inner or condition.is_named or arm.mentions & arm.either_assigns)
            and not branch.may_go_further()
        )
        if is_settled and not (site.is_asked and arm.answers):
            return False
        is_new = (now.stretch, now.epochs) != (sampled.stretch, sampled.epochs)
        branch.samples = 0 if is_new else branch.samples
        is_rare = now.batches > before.batches + 1
        is_due = branch.samples < _FIRST_SAMPLES or now.batches >= branch.next_sample or is_rare
        if not (is_due or (arm.form is Form.INLINE and not branch.is_reached)):
            return False
        with frames.variables(frame, in_trace=True) as names:
            condition.sample((names, frame.f_globals), now, has_held=branch.has_just_run)
        branch.last_sampled, branch.has_just_run = now, False
        branch.samples += 1
        if arm.form is not Form.BLOCK and condition.is_met():
            self.runs(arm, branch)
        outlook = condition.outlook(now)
        soon = outlook.distance - _NEARLY_DUE if outlook.wait is Wait.STEPS else math.inf
        branch.next_sample = now.batches + min(soon, _SAMPLED_EVERY)
        if branch.is_quiet:
            return False
        is_wanted = arm not in self._ran or (branch.was_reached and not branch.is_reached)
        if arm.ends_in(ast.Continue) and is_wanted:
            may_come = outlook.wait is Wait.VALUES or condition.is_met_in_a_failure()
            return may_come and self._skip_a_batch(branch, frame, now)
        if outlook.wait is not Wait.VALUES:
            if arm in self._ran or condition.is_met() or not self._plateaus.lead_to_work(branch):
                return False
            branch.awaits_a_plateau = True
            # A flag may stop the run in a way that no test shows.
            return not arm.flags and self._send_into(branch, frame)
        self._scores |= last_parts(arm.either_assigns)
        self._plateaus.note_a_score(branch)
        is_wanted |= (is_rare and branch.is_a_record()) or (
            branch.is_reached and branch.due_in(now) == 0
        )
        return is_wanted and not arm.leaves and self._send_into(branch, frame)

    def _skip_a_batch(self, branch: Branch, frame: FrameType, now: Moment) -> bool:
        """One that is skipped before its backward pass keeps its graph through the next batch."""
        coasted = self._calls.graphs()
        if not coasted or not self._forced or now.steps < FIRST_DETOUR:
            branch.next_sample = 0 if coasted and self._forced else branch.next_sample
            return False
        if True in coasted:
            branch.next_sample = 0
            self._calls.run_in_full(1)
            return False
        return self._send_into(branch, frame)

    def _send_into(self, branch: Branch, frame: FrameType) -> bool:
        if not self._forced or branch.arm.form is not Form.BLOCK:
            return False
        try:
            # From Python 3.12 a jump warns of locals that are not yet bound.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                frame.f_lineno = branch.arm.lines()[0]  # type: ignore[misc]
        except ValueError:
            return False
        self.runs(branch.arm, branch)
        self._forced()
        # Real draws show how often chance leads here. Nothing shows how often values do.
        if not branch.condition.is_by_chance():
            branch.was_forced = True
            self._rare_runs.append(branch)
        events.assume("branch_taken", branch.place)
        return True

    def stepped(self, batches: int) -> None:
        """Hears of a step of so many batches. A test in a model is passed only in full ones."""
        now = self._now()
        for branch in (each for each in self._passed if each.is_in_a_call and each.is_passed()):
            if branch.is_reached and not branch.inner:
                continue
            if (due := branch.due_in(now)) == math.inf:
                continue
            wait, _, lag = branch.condition.outlook(now)
            # It is looked at half way, in case its counter's speed was misjudged.
            age = now.batches - branch.last_sampled.batches
            is_due = lag or due <= max(age, 2 * batches + _NEARLY_DUE)
            if now.epochs > branch.last_sampled.epochs if wait is Wait.EPOCHS else is_due:
                branch.vain_steps += 1
                branch.next_sample = 0
                self._calls.run_in_full(1)

    def note_level(self, level: int, *, may_follow: bool) -> None:
        """Of each step. A rare branch that keeps memory is awaited again, in case it goes on."""
        before, self._level = self._level, level
        # Where several ran in one step, the rarest is taken to have kept it all.
        runs, self._rare_runs = self._rare_runs, []
        if not (runs and before):
            self._rise = max(level - before, 0) if before else 0
            return
        keeper, now = max(runs, key=Branch.period), self._now()
        keeper.keeping.note(now.steps + now.steps_left_out, before + self._rise, level)
        self.kept_bytes += keeper.keeping.bytes
        if keeper.keeping.times and (may_follow or keeper.keeping.times < _FEWEST_KEEPS):
            keeper.is_reached, keeper.next_sample = False, 0

    def kept_in(self, since: int, steps: int) -> int:
        """What rare branches would keep in so many steps, which are to be skipped."""
        now = self._now()
        keepers = (it for it in self._passed if it.keeping.bytes and it.is_on_the_way(now, since))
        return sum(it.keeping.take_until(now.steps + now.steps_left_out + steps) for it in keepers)

    def await_again(self, level: int, peak: int) -> None:
        """What comes round again has to be seen beside the memory that is held now."""
        if level > self._awaited_at + max(peak // 32, NOTABLE_BYTES):
            self._awaited_at = level
            for branch in self._passed:
                branch.is_reached = False

    def _awaited(self, since: int) -> Iterator[tuple[Branch, Outlook]]:
        now = self._now()
        return ((it, outlook) for it in self._passed if (outlook := it.awaited_in(now, since)))

    def wait_for(self, since: int, batches_left: int, affordable: float) -> bool:
        outlooks = (outlook for _, outlook in self._awaited(since))
        return any(it.distance <= (affordable if it.lag else batches_left) for it in outlooks)

    def need_a_step(self) -> bool:
        """Only the next one shows what a rare branch has kept."""
        return bool(self._rare_runs)

    def cut(self, since: int, batches: int) -> None:
        """Hears that a loop, whose latest round began after the batch `since`, skips some."""
        for branch in self._passed:
            branch.was_skipped |= branch.last_passed.batches > since
        for branch, outlook in self._awaited(since):
            if outlook.distance <= batches:
                branch.cut_off(self._now(), batches)

    def nearest(self, since: int) -> float:
        """The batches that can be left out before any test that was passed lately could change."""
        outlooks = (outlook for _, outlook in self._awaited(since))
        return min((0 if it.lag else it.distance for it in outlooks), default=math.inf)

    def record_the_unreached(self, *, at_the_end: bool) -> None:
        now = self._now()
        grounds: dict[str, events.Ground | None] = {}
        for branch in self._passed:
            if (
                branch.was_forced
                and branch.keeping.times >= _FEWEST_KEEPS
                and 0 < branch.gap < RARE
            ):
                events.unseen("branch", "keeps_each_time", branch.place)
            # Its test never came again, so what it called may have stopped the run.
            if branch.awaits_a_plateau and branch.last_run is branch.last_passed:
                events.unseen("rest", "stopped_early", branch.place)
            if branch.was_reached or (branch.arm.only_reports and branch.arm.leaves):
                continue
            ground = self._ground(branch, now, at_the_end)
            if grounds.get(branch.place, "constant") == "constant" or not ground:
                grounds[branch.place] = ground
        for place, ground in grounds.items():
            if ground is None:
                events.unseen("branch", "not_reached", place)
            elif ground == "unknown":
                events.unseen("branch", "unreadable_test", place)
            elif place not in {it.place for it in self._passed if it.arm in self._ran}:
                events.skip("branch", ground, place)

    def _ground(self, branch: Branch, now: Moment, at_the_end: bool) -> events.Ground | None:
        """`None` for a branch that the real run may well reach."""
        arm, (wait, distance, lag) = branch.arm, branch.condition.outlook(now)
        is_counting = wait in (Wait.STEPS, Wait.EPOCHS)
        if branch.was_cut_off or (is_counting and (distance < lag or not at_the_end)):
            return None
        # The test that such a result goes to answers for it.
        if arm not in self._ran and arm.form is not Form.RESULT:
            if wait is Wait.VALUES and not arm.leaves:
                return None
            if branch.awaits_a_plateau and not ends_the_run(branch, self._passed):
                return None
            if branch.condition.is_unknown(now) and (branch.was_skipped or not at_the_end):
                return "unknown"
        return "extrapolated" if is_counting else "constant"


def _does_more(arm: Arm, frame: FrameType) -> bool:
    """Whether a call with a harmless name is the script's own, or is given a model or its data."""
    with frames.variables(frame, in_trace=True) as names:
        for call in arm.calls():
            reading = Reading((names, frame.f_globals), {})
            with contextlib.suppress(Exception):
                callee = reading.form(call.func)
                code = code_of(callee)
                if code and is_users(code.co_filename):
                    return True
                if source.called_name(call) not in ("len", "print", "format", "str", "repr"):
                    parts = [*call.args, *(keyword.value for keyword in call.keywords)]
                    if _is_heavy(getattr(callee, "__self__", None)):
                        return True
                    if any(_is_heavy(reading.form(part)) for part in parts):
                        return True
    return False


def _is_heavy(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_cuda and value.numel() > _SMALL_TENSOR
    return isinstance(value, torch.nn.Module)
