"""Follows each step that runs in full, and describes those that set a new peak."""

from __future__ import annotations

import collections
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .. import events
from ..patching import pause_tracing, resume_tracing
from ..record.meter import Meter
from ..values import dispatch
from . import history
from .history import Block, History
from .holdings import ACTIVATIONS, GRADIENTS, Holdings
from .owners import BACKWARD, EARLIER, SCRIPT, Marks, Owner

#: After these first records, a peak has to be this much higher to be described anew.
_FIRST_RECORDS, _NOTABLE_RISE = 8, 1.005
_POINTS_IN_A_STEP = 60
_MOST_MODULES = 24


class Recorder:
    def __init__(self, meter: Meter, is_on: bool) -> None:
        #: Set for a call that cannot raise the peak, whose layers need not be told apart.
        self.is_repeat = False
        self._meter, self._is_on = meter, is_on
        self._models: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        #: That of the first model. The others' memory is not described.
        self._card: int | None = None
        #: `None` while nothing is recorded.
        self._marks: Marks | None = None
        self._callers: list[Owner] = []
        self._peak = self._records = 0
        #: The gradients at the last reading, which the next step may free before it is read.
        self._gradients: dict[tuple[int, int], int | None] = {}

    def model_call(self, model: torch.nn.Module, call: Callable[[], Any]) -> Any:
        if self._is_on and self._marks is None and self._has_a_card(model):
            self._restart()
        if self._marks is None:
            return call()
        self._models.add(model)
        return self._marked(model, call, may_be_head=True)

    def tells_layers_apart(self) -> bool:
        return self._marks is not None and not self.is_repeat

    def layer_call(self, layer: torch.nn.Module, call: Callable[[], Any]) -> Any:
        has_weights = any(weight is not None for weight in layer._parameters.values())
        return self._marked(layer, call, may_be_head=has_weights)

    def backward(self, call: Callable[[], None]) -> None:
        if (marks := self._marks) is None:
            return call()
        marks.begin_backward(self._count())
        self._callers.append(BACKWARD)
        try:
            call()
        finally:
            self._callers.pop()
            marks.end_backward(self._count())

    def batch(self) -> None:
        if self._marks:
            self._marks.add(self._count(), SCRIPT)

    def pause(self) -> None:
        """A record that grew through coasting steps would look like a leak on the host."""
        if self._marks:
            self._marks = None
            history.stop()

    def step_ended(self, optimizers: Iterable[Any]) -> None:
        peak = self._meter.peak()
        rise = _NOTABLE_RISE if self._records >= _FIRST_RECORDS else 1
        if self._card is not None and peak > self._peak * rise:
            self._peak, self._records, tracer = peak, self._records + 1, pause_tracing()
            try:
                with dispatch.suspended(keeps_tracing=True):
                    self._describe(History(self._card), Holdings(self._models, optimizers))
            except Exception as error:  # The verdict does not need it.
                print(f"autotune: cannot tell where the memory goes: {error!r}", file=sys.stderr)
            resume_tracing(tracer)
        if self._marks:
            self._restart()

    def _has_a_card(self, model: torch.nn.Module) -> bool:
        if self._card is None and self._meter.is_native and torch.cuda.is_initialized():
            cards = (weight.device.index for weight in model.parameters() if weight.is_cuda)
            self._card = next(cards, torch.cuda.current_device())
        return self._card is not None

    def _restart(self) -> None:
        history.restart()
        self._marks = Marks()

    def _count(self) -> int:
        return history.allocations(self._card or 0)

    def _marked(self, module: Any, call: Callable[[], Any], *, may_be_head: bool) -> Any:
        if (marks := self._marks) is None:
            return call()
        marks.add(self._count(), id(module), may_be_head=may_be_head)
        self._callers.append(id(module))
        try:
            return call()
        finally:
            self._callers.pop()
            marks.add(self._count(), (self._callers or [SCRIPT])[-1])

    def _describe(self, past: History, holdings: Holdings) -> None:
        marks = self._marks or Marks()
        makers = marks.owners(past)
        gradients, self._gradients = self._gradients, {}
        labels: dict[Block, tuple[int, Owner | None]] = {}
        for block in past.at_start:
            if (block.address, block.bytes) in gradients:
                labels[block] = GRADIENTS, gradients[block.address, block.bytes]
        for address, block in past.live.items():
            if address in holdings.labels:
                kind, module = labels[block] = holdings.labels[address]
                if kind == GRADIENTS:
                    self._gradients[address, block.bytes] = module

        def label(block: Block) -> tuple[int, Owner | None]:
            return labels.get(block) or (ACTIVATIONS, makers.get(block, EARLIER))

        def name(owner: Owner | None) -> str:
            known = owner if isinstance(owner, str) else holdings.names.get(owner or 0)
            return f"{known} and the loss" if known and owner in marks.heads else known or "other"

        held: dict[str, list[int]] = collections.defaultdict(lambda: [0] * 4)
        for block in past.at_peak():
            kind, owner = label(block)
            held[name(owner)][kind] += block.bytes
        # The peak came while steps were coasting, so the script's own lines made the rest.
        missing = self._meter.cards.get(self._card or 0, (0, 0))[0] - sum(map(sum, held.values()))
        held[SCRIPT][ACTIVATIONS] += max(missing, 0)
        ranked = sorted(held.items(), key=lambda item: (-sum(item[1]), item[0]))
        layers = collections.Counter(map(name, holdings.names))
        modules = [
            {"name": name, "layers": layers[name], **_parts(amounts)}
            for name, amounts in ranked[:_MOST_MODULES]
            if any(amounts)
        ]
        figures = {
            "breakdown": _parts([sum(kind) for kind in zip(*held.values())]),
            "modules": modules,
            "step": [] if missing > 0 else _through_the_step(past, lambda it: label(it)[0]),
            "total_parameters": holdings.total_parameters,
            "trainable_parameters": holdings.trainable_parameters,
        }
        events.emit("anatomy", figures)


def _parts(amounts: list[int]) -> dict[str, int]:
    """As `Breakdown` in `src/record/anatomy.rs`."""
    names = ("weights_bytes", "gradients_bytes", "optimizer_bytes", "activations_bytes")
    return dict(zip(names, amounts))


def _through_the_step(past: History, kind_of: Callable[[Block], int]) -> list[list[int]]:
    """The amount of each kind at the highest point of each stretch of the step."""
    amounts = [0] * 4
    for block in past.at_start:
        amounts[kind_of(block)] += block.bytes
    points: dict[int, list[int]] = {}
    for position, (block, sign) in enumerate(past.changes):
        amounts[kind_of(block)] += sign * block.bytes
        stretch = position * _POINTS_IN_A_STEP // len(past.changes)
        if sum(amounts) > sum(points.get(stretch, ())):
            points[stretch] = list(amounts)
    return list(points.values())
