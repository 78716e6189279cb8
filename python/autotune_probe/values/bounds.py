"""Takes the costly side wherever stand-in values would decide a size, and says so.

A selection passes everything that real values and shapes allow, since trained models do reach that.
A choice between experts goes to each in turn.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .. import events, frames
from ..tensors.host_view import on_host
from ..tensors.operations import tensors_in
from ..tensors.unpatched import is_in_backward
from . import contents, control
from .blanks import Content, register
from .feedback import Feedback

_SELECTIONS = ("index", "masked_select")
_COUNTS = ("any", "sum", "count_nonzero")
#: The indices of a larger selection are left blank.
_MOST_INDICES = 1 << 24
#: Of the trainable weights. Many models have a small head that they never use.
_NOTABLE_SHARE = 1 / 16


class Bounds:
    def __init__(self) -> None:
        #: False in a run that follows a failure, and inside what an adapter bounds itself.
        self.are_taken = True
        self.were_taken = False
        self.feedback = Feedback()
        self._is_withheld = self._has_chosen = False
        self._unknown: set[str] = set()
        #: By `id`, whether each trainable weight has had a gradient, and its shape.
        self._trained: dict[int, tuple[bool, torch.Size]] = {}

    def withhold(self) -> None:
        self.are_taken, self._is_withheld = False, True

    @contextlib.contextmanager
    def as_computed(self) -> Iterator[None]:
        before, self.are_taken = self.are_taken, False
        try:
            yield
        finally:
            self.are_taken = before

    def _is_open(self, value: Any) -> bool:
        return self.are_taken and _may_pass_anything(value)

    def filled(self, name: str, args: Any, is_for_a_mask: bool) -> Any:
        """An operation's arguments, with each mask that may pass anything doing so."""

        def fill(value: Any, is_a_selection: bool = False) -> Any:
            if isinstance(value, (list, tuple)):
                return [fill(item, is_a_selection) for item in value]
            if not (self.are_taken and _may_pass_anything(value, is_a_selection)):
                return value
            self.were_taken = True
            return torch.ones((), dtype=torch.bool, device="cpu").expand(value.shape)

        name, is_in_place = name.removesuffix("_"), name.endswith("_")
        if name in _SELECTIONS or (name == "index_put" and args[2].numel() > 1):
            return [args[0], fill(args[1], is_a_selection=True), *args[2:]]
        if name == "_to_copy":
            return fill(args)
        if name in contents.CONJUNCTIONS and is_for_a_mask and sum(map(self._is_open, args)) == 1:
            if not is_in_place or self._is_open(args[1]):
                return fill(args)
            on_host(args[0]).fill_(True)
        return args

    def fill_on_the_host(self, name: str, args: Any) -> None:
        """For masks that are on the host, whose indices PyTorch finds without the phantom."""
        is_selection = name in _SELECTIONS or (name == "index_put" and args[2].numel() > 1)
        for mask in tensors_in(args[1] if is_selection else args[0] if name == "nonzero" else ()):
            if mask.is_cpu and _may_pass_anything(mask, is_a_selection=True):
                self._largest(functools.partial(mask.fill_, True))

    def count(self, name: str, args: Any, output: Tensor) -> bool:
        """Answers `any` or `sum` of a mask that may pass anything. Says whether this was one."""
        if name not in _COUNTS or not output.numel() or not _may_pass_anything(args[0]):
            return False
        if self._is_withheld:
            self.note_unknown_size()
        mask, caller = args[0], frames.caller_of_pytorch()
        if not self.are_taken or control.raises_an_alarm(caller):
            return False
        self.were_taken = True
        passed = mask.numel() // output.numel()
        if name != "any" and not output.dim():
            passed = self.feedback.count(caller, mask)
        on_host(output).fill_(passed)
        register.mark_result(output, Content.BOUNDED)
        return True

    def spread(self, name: str, args: Any, kwargs: Any, outputs: list[Tensor]) -> None:
        """Rows of stand-in scores are alike, and would all choose the same expert."""
        scores, chosen = args[0], outputs[-1]
        position = 2 if name == "topk" else 1
        dim = args[position] if len(args) > position else kwargs.get("dim", -1)
        if not (self.are_taken and scores.dim() and chosen.numel() and isinstance(dim, int)):
            return
        rows = on_host(scores).movedim(dim, -1)
        has_values = contents.of(scores) is not Content.BLANK and scores.numel() <= _MOST_INDICES
        if has_values and not torch.equal(rows, rows[(0,) * (rows.dim() - 1)].expand_as(rows)):
            return
        places = on_host(chosen)
        places = places.movedim(dim, -1) if places.dim() == rows.dim() else places
        if places.numel() > (places.shape[-1] if name == "topk" else 1):
            places.copy_(torch.arange(places.numel(), device="cpu").view(places.shape))
            places.remainder_(rows.shape[-1])
        # Scripts also tell the chosen from the others by their gates.
        if name == "topk" and contents.of(scores) is Content.BLANK:
            on_host(outputs[0]).fill_(1 / rows.shape[-1])
            register.mark_result(outputs[0], Content.DERIVED)

    def select(self, name: str, args: Any, kwargs: Any, sources: list[Tensor]) -> Any:
        """For an operation whose values decide its result's shape. Gives that result at its
        largest, on the host, or `None` if it is to be computed from the values as they are.
        """
        found = set(map(contents.of, sources)) - {None}
        if not found or not sources[0].numel():
            return None
        source, content = sources[0], contents.of(sources[0])
        if found <= {Content.CHOICE, Content.ROUTED} and name != "nms":
            self._tell("routing")
            return None
        is_free = content in (Content.OPEN, Content.MATCHED) or not contents.is_exact(source)
        is_free &= content is not Content.BOUNDED
        if name == "repeat_interleave" and (is_free or content is Content.BLANK):
            self.note_unknown_size()
        elif name == "nms":
            return self._largest(lambda: torch.arange(len(source), device="cpu"))
        elif name == "nonzero" and (is_free or content is Content.BLANK):
            return self._largest(lambda: _every_index(source.shape))
        elif name.startswith("unique") and is_free and source.dtype != torch.bool:
            return self._largest(lambda: _all_distinct(name, source, args, kwargs))
        elif content is Content.BOUNDED:
            self._tell("selection")
        return None

    def _largest(self, make: Any) -> Any:
        self._tell("selection")
        self.were_taken |= self.are_taken
        return make() if self.are_taken and not control.has_given_up() else None

    def _tell(self, assumption: str) -> None:
        self._has_chosen = True
        if is_in_backward():
            return  # The backward pass only repeats a selection.
        if self._is_withheld and assumption == "selection":
            self.note_unknown_size()
        elif self.are_taken:
            events.assume(assumption, frames.script_line())
            if assumption == "selection":
                events.warn("data_dependent_shapes")

    def note_unknown_size(self) -> None:
        if (place := frames.script_line()) not in self._unknown:
            self._unknown.add(place)
            events.unseen("values", "size_unknown", place)

    def note_a_read(self, tensor: Tensor) -> None:
        """Of values that go to the host, where the script may pick a module by them."""
        self._has_chosen |= contents.of(tensor) is Content.CHOICE

    def note_gradients(self, weights: list[Tensor]) -> None:
        for weight in weights:
            if weight.requires_grad and not self._trained.get(id(weight), (False,))[0]:
                self._trained[id(weight)] = weight.grad is not None, weight.shape

    def report_idle_weights(self) -> None:
        """Real values may send work to them, and they then get gradients and optimizer state."""
        weights = self._trained.values()
        # One expert has the shapes of the next, and a frozen backbone has not those of its head.
        in_use = {shape for has_trained, shape in weights if has_trained}
        idle = sum(it.numel() for has_trained, it in weights if not has_trained and it in in_use)
        trainable = sum(shape.numel() for _, shape in weights)
        if self._has_chosen and idle > trainable * _NOTABLE_SHARE:
            events.unseen("values", "idle_weights", idle=idle, trainable=trainable)


def _may_pass_anything(value: Any, is_a_selection: bool = False) -> bool:
    is_mask = isinstance(value, Tensor) and value.dtype == torch.bool
    content = contents.of(value) if is_mask else None
    return content is Content.OPEN or (is_a_selection and content is Content.MATCHED)


def _every_index(shape: torch.Size) -> Tensor:
    if math.prod(shape) * len(shape) > _MOST_INDICES:
        return torch.empty(math.prod(shape), len(shape), dtype=torch.int64, device="meta")
    return torch.ones(shape, dtype=torch.bool, device="cpu").nonzero()


def _all_distinct(name: str, source: Tensor, args: Any, kwargs: Any) -> Any:
    """As `unique` gives them: the values, where each element is among them, and their counts."""
    has_dim = "dim" in name
    count = source.shape[args[1]] if has_dim else source.numel()
    order = torch.arange(count, device="cpu")
    values = on_host(source) if has_dim else order.to(source.dtype)
    return values, order if has_dim else order.view(source.shape), torch.ones_like(order)


bounds = Bounds()
