"""Ends a trial: at an out-of-memory error, when enough has been seen, or with the script."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .. import events, frames
from ..patching import Around, is_ours, is_users, wrap
from ..ranks import world
from ..record.progress import Progress, rank_count
from ..surroundings import Surroundings
from ..tensors import pages
from ..values import architectures, blank_batches
from ..values.blanks import register
from . import sample_data
from .course import Course

_SECONDS_FOR_OTHER_RANKS = 120


class Ending:
    def __init__(
        self,
        surroundings: Surroundings,
        progress: Progress,
        course: Course,
        before_the_end: Callable[[], None],
    ) -> None:
        self._surroundings, self._progress, self._course = surroundings, progress, course
        self._before_the_end = before_the_end
        self._failure: tuple[BaseException | None, str] | None = None
        #: A link whose target is the step at which every rank stops. Making one is atomic.
        self._last_step = os.path.join(surroundings.folder, "last-step")
        self._lock = threading.RLock()
        self._ranks = 0
        self._ended = False
        self._place: dict[str, object] | None = None
        self._has_overdrawn = False
        # Only errors that reach Python are made, so one that cuDNN recovers from does not count.
        torch.cuda.OutOfMemoryError.__init__ = self._error_maker()  # type: ignore[method-assign]
        atexit.register(self._with_the_script)
        wrap(os, "_exit", self._before_hard_exit)
        wrap(sys, "exit", self._before_exit)

    def check(self) -> None:
        """Called between steps."""
        progress = self._progress
        if progress.is_coasting and not self._course.has_seen_enough():
            return
        # TorchScript and C++ can catch the error where Python never sees it.
        if self._surroundings.on_phantom and progress.meter.has_run_out():
            self._out_of_memory("CUDA out of memory, caught outside Python")
        self._ranks = rank_count() or self._ranks
        if self._ranks_have_seen_enough() if self._ranks > 1 else self._course.has_seen_enough():
            self.stop_early()
        self.note_place()

    def note_place(self) -> None:
        """Leaves word of where the script is, in case it is killed there."""
        self.note_overdraft()
        place = self._progress.place()
        if place != self._place:
            self._place = place
            self._tell_progress()

    def note_overdraft(self) -> None:
        """Tells of an OOM that the script is running on past, as soon after it as we are called."""
        size = self._progress.meter.overdraft.value
        if size and not self._has_overdrawn:
            self._has_overdrawn = True
            line, place = frames.script_line() or None, self._place or self._progress.place()
            events.emit(
                "overdraft", {"kind": "device", "requested_bytes": size, "line": line, **place}
            )
            where = f" by {line}" if line else ""
            print(f"autotune: out of memory{where}; running on to find the peak", file=sys.stderr)

    def _tell_progress(self) -> None:
        progress, meter = self._progress, self._progress.meter
        if not torch.cuda.is_initialized():
            return
        cards = [
            {"tensor_bytes": tensors, "reserved_bytes": reserved}
            for tensors, reserved in meter.cards.values()
        ]
        figures = {
            "cards": cards,
            "place": progress.place(),
            "parameters": sum(tensor.numel() for tensor in progress.parameters()) or None,
            "workspace_bytes": meter.workspace_bytes,
            "is_steady": progress.has_been_steady,
            "start_up_bytes": meter.start_up_bytes,
            **progress.totals(),
        }
        events.emit("progress", figures)

    def _conclude(self, end: Any, *, interrupted: bool = False) -> None:
        blank_batches.require_all_unread()
        progress = self._progress
        self._ended = True
        self.note_overdraft()
        progress.phases.close(interrupted)
        if progress.phases.validation_built_graph and progress.phases.has_trained:
            events.warn("validation_keeps_graph")
        if not interrupted and not all(progress.optimizers.values()):
            events.warn("optimizer_not_stepped")
        if not interrupted and progress.has_met_a_last_batch and progress.has_optimizer:
            sources = (getattr(it, "data_size", None) for it in progress.phases.training_sources)
            sample_data.ask_for_more(list(sources), progress.steps)
        register.note_pinned(pages.untouched_pinned_bytes())
        progress.anatomy.end()
        progress.phases.validations.report()
        self._tell_progress()
        self._before_the_end()
        if not interrupted:
            architectures.compare()
        events.emit("end", end)
        if self._ranks:
            self._surroundings.subfolder(f"ended-ranks/{os.getpid()}")

    def _error_maker(self) -> Any:
        def make(error: BaseException, *args: object) -> None:
            BaseException.__init__(error, *args)
            if self._progress.meter.may_have_refused() and not self._ended:
                self._out_of_memory(str(error))

        return make

    def _out_of_memory(self, message: str) -> NoReturn:
        """Stops at once: a script that catches the error and skips the batch does not fit."""
        with self._lock:
            size = self._progress.meter.refused_bytes
            stack = [frame for frame in traceback.extract_stack() if not is_ours(frame.filename)]
            lines = ["Traceback (most recent call last):\n", *traceback.format_list(stack)]
            print(*lines, f"torch.OutOfMemoryError: {message}", sep="", file=sys.stderr)
            oom = {"requested_bytes": size, "line": frames.script_line() or None}
            self._course.ran_out()
            self._conclude(
                {"oom": {"kind": "device", **oom, **self._progress.place()}}, interrupted=True
            )
            events.leave(1)

    def _ranks_have_seen_enough(self) -> bool:
        """Often one rank alone validates, and the others are by then a step ahead."""
        steps = self._progress.steps
        if self._course.has_seen_enough():
            with contextlib.suppress(FileExistsError):
                os.symlink(str(steps + 2), self._last_step)
        return os.path.lexists(self._last_step) and steps >= int(os.readlink(self._last_step))

    def stop_early(self) -> NoReturn:
        if not any(reserved for _, reserved in self._progress.meter.cards.values()):
            events.leave(0)
        self._course.conclude(at_the_end=False)
        self._conclude("finished")
        if "ipykernel.kernelapp" in sys.modules:
            events.emit("stopped_kernel", True)
        print(f"autotune: stopped the script after {self._progress.steps} steps", file=sys.stderr)
        # A rank that left now would make the others fail.
        local_ranks = len(world.present()) or int(os.environ.get("LOCAL_WORLD_SIZE", self._ranks))
        deadline = time.monotonic() + _SECONDS_FOR_OTHER_RANKS
        ended = self._surroundings.subfolder("ended-ranks")
        while self._ranks and len(os.listdir(ended)) < local_ranks and time.monotonic() < deadline:
            time.sleep(0.05)
        events.leave(0)

    def _before_hard_exit(self, original: Around, code: int) -> None:
        if code == 0:
            self._with_the_script()
        original(code)

    def _before_exit(self, original: Around, code: object = None) -> None:
        """Hydra and others catch the script's error, print it and exit."""
        if code and threading.current_thread() is threading.main_thread():
            self._failure = sys.exc_info()[1] or SystemExit(code), frames.script_line()
        original(code)

    def _with_the_script(self) -> None:
        progress = self._progress
        if self._ended or not torch.cuda.is_initialized():
            return
        self.note_overdraft()
        error, place = self._failure or (getattr(sys, "last_value", None), "")
        if error:
            self._after_failure(error, place)
        elif self._surroundings.on_phantom and progress.meter.has_run_out():
            self._out_of_memory("CUDA out of memory, caught outside Python")
        elif progress.has_optimizer and not progress.steps:
            self._conclude({"incomplete": "the script ended before its optimizer took a step"})
        else:
            if progress.steps == 1:
                events.warn("one_step")
            progress.phases.cut()
            progress.meter.read()
            self._course.conclude(at_the_end=True)
            self._conclude("finished")

    def _after_failure(self, error: BaseException, place: str) -> None:
        blank_batches.require_all_unread()
        frames_and_lines = list(traceback.walk_tb(error.__traceback__))
        own = [each for each in frames_and_lines if is_users(each[0].f_code.co_filename)]
        place = frames.place(own[-1][0].f_code.co_filename, own[-1][1]) if own else place
        summary = "".join(traceback.format_exception_only(type(error), error)).strip()
        summary = summary.splitlines()[0][:200]
        progress, course = self._progress, self._course
        # No shortcut explains a failed upload or a missing package.
        if not isinstance(error, (OSError, ImportError)):
            suspects = course.shortcuts.suspects(course.coaster.has_just_coasted())
            events.obstacle("script_failed", failure=f"{place} {summary}", suspects=suspects)
        # A short trial would have met an error in the first validation too.
        is_late = progress.has_been_steady and (progress.epochs != 1 or progress.phases.validated)
        if course.allowance.rehearses and is_late:
            events.unseen("rest", "script_failed", place, error=summary)
            course.conclude(at_the_end=False)
            self._conclude("gave_up")
        else:
            progress.meter.lap()
            self._tell_progress()
            events.emit("end", {"raised": {"misses_a_file": "No such file" in str(error)}})
