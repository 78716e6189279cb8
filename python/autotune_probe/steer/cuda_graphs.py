"""Counts the replays of a CUDA graph that holds an optimizer's step, which call no hook."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from ..patching import Around, wrap
from ..record.progress import Progress
from ..speed.work import work
from .coasting import Coaster


class CudaGraphs:
    def __init__(
        self, progress: Progress, coaster: Coaster, after_step: Callable[[object], None]
    ) -> None:
        self._progress, self._coaster, self._after_step = progress, coaster, after_step
        self._steps_before: dict[object, int] = {}
        self._captured: weakref.WeakKeyDictionary[Any, list[object]] = weakref.WeakKeyDictionary()
        wrap(torch.cuda.CUDAGraph, "capture_begin", self._begin)
        wrap(torch.cuda.CUDAGraph, "capture_end", self._end)
        wrap(torch.cuda.CUDAGraph, "replay", self._replay)

    def _begin(self, original: Around, /, *args: Any, **kwargs: Any) -> None:
        # A step that coasted would leave the graph, and its pool, empty.
        self._coaster.run_in_full(1)
        work.note_a_capture()
        self._steps_before = dict(self._progress.optimizers)
        original(*args, **kwargs)

    def _end(self, original: Around, graph: Any) -> None:
        original(graph)
        before, self._steps_before = self._steps_before, {}
        now = self._progress.optimizers.items()
        self._captured[graph] = [each for each, steps in now if steps > before.get(each, 0)]

    def _replay(self, original: Around, graph: Any) -> None:
        original(graph)
        if not work.is_graphed:
            work.give_up("it replays a CUDA graph from an earlier step")
        for optimizer in self._captured.get(graph, ()):
            self._after_step(optimizer)
