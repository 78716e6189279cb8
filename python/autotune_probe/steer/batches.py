"""Finds the batches that may cost most, whatever containers they come in.

Their elements do not tell: attention is quadratic in length, detectors rescale images, scripts
trim padding, and a mask that hides something changes the attention kernel. So a survey keeps every
shape that no other contains, and the batch that leads by each of those measures.
"""

from __future__ import annotations

import contextlib
import copy
import math
import statistics
from collections.abc import Iterable, Iterator, MutableMapping
from itertools import zip_longest
from typing import Any

import torch

from .. import containers, events
from ..values import sizes
from ..values.blanks import Content, register
from . import sample_data
from .workers import Workers

#: The values of a larger tensor are not looked at, and it is shared rather than copied.
_SMALL = 1 << 18
_MOST_SHAPES, _MOST_ELEMENTS_KEPT = 64, 64 << 20
#: Of a loader that is too costly to read whole, this much shows that its shapes are constant.
ELEMENTS_READ = 100_000_000

#: Starts the name of a measure by which real values have decided a size.
_BY_VALUES = "by values: "
#: A size that differs this much between batches may be far larger in a rare one.
_UNEVEN, _FEW_ELEMENTS = 2, 1 << 10

Shape = tuple[int, ...]
#: For each field, the number of its arrays and then the shape that they are padded to.
Outline = dict[str, Shape]
#: With its field and its shape. The field of a text ends in `$`.
Array = tuple[str, Any, Shape]


def _is_array(value: Any) -> bool:
    shape = getattr(value, "shape", None)
    return isinstance(shape, tuple) and not getattr(value, "is_nested", False)


def arrays(batch: Any) -> Iterator[Array]:
    for path, leaf in containers.leaves(batch, _is_array):
        if (is_array := _is_array(leaf)) or isinstance(leaf, (str, bytes)):
            # The outermost sequence holds the batch's fields, and inner ones hold its samples.
            keys = ("*" if at and type(key) is int else str(key) for at, key in enumerate(path))
            field = "/" + "/".join(keys)
            yield (
                (field, leaf, tuple(leaf.shape)) if is_array else (f"{field}$", leaf, (len(leaf),))
            )


def _dense_bytes(leaf: Any) -> int:
    is_dense = getattr(leaf, "layout", torch.strided) == torch.strided
    return getattr(leaf, "nbytes", 0) if is_dense else 0


def outline(batch: Any) -> Outline:
    return _outline_of(arrays(batch))


def _outline_of(found: Iterable[Array]) -> Outline:
    """Text counts only where there are no arrays, since beside them it is file names."""
    fields: dict[str, list[Shape]] = {}
    for path, _, shape in found:
        fields.setdefault(path, []).append(shape)
    shaped = {path: shapes for path, shapes in fields.items() if not path.endswith("$")}
    only_labels = all(len(shape) < 2 for shapes in shaped.values() for shape in shapes)
    return {
        path: (len(shapes), *map(max, zip_longest(*shapes, fillvalue=1)))
        for path, shapes in (fields if only_labels else shaped).items()
    }


def elements(of: Outline) -> int:
    return sum(map(math.prod, of.values()))


def contains(outer: Outline, inner: Outline) -> bool:
    return all(
        len(outer.get(path, ())) == len(shape) and all(map(int.__ge__, outer[path], shape))
        for path, shape in inner.items()
    )


def measures(its_arrays: Iterable[Array], of: Outline) -> dict[str, float]:
    """The likeliest come first."""
    found: dict[str, float] = {"elements": elements(of)}
    found["squares"] = sum(math.prod(shape) * max(shape[2:], default=1) for shape in of.values())
    found.update({path: math.prod(shape) for path, shape in of.items()})
    for path, leaf, shape in its_arrays:
        is_readable = isinstance(leaf, torch.Tensor) and leaf.is_cpu and not _is_blank(leaf)
        own = _padding(leaf) if is_readable else {}
        if is_readable and leaf.layout == torch.strided and not _is_an_image(leaf):
            own.update({f"{_BY_VALUES}{name}": it for name, it in sizes.measures(leaf).items()})
        if len(shape) > 2 and 0 not in shape:
            own.update(wide=shape[-1] / shape[-2], tall=shape[-2] / shape[-1])
        for name, value in own.items():
            found[f"{path} {name}"] = max(found.get(f"{path} {name}", value), value)
        if "wide" in own:
            found[f"{path} mixed"] = found[f"{path} wide"] * found[f"{path} tall"]
    return found


def _is_blank(tensor: torch.Tensor) -> bool:
    is_stored = torch._C._has_storage(tensor)
    return is_stored and register.of_storage(tensor.untyped_storage()) is Content.BATCH


def _is_an_image(tensor: torch.Tensor) -> bool:
    return tensor.dim() > 3 and tensor.numel() > _SMALL and tensor.shape[1] > 1


def _padding(tensor: torch.Tensor) -> dict[str, float]:
    if not 0 < tensor.numel() <= _SMALL or tensor.layout != torch.strided:
        return {}
    if tensor.dim() == 1 and tensor.dtype in (torch.int32, torch.int64):
        return {"longest": int(tensor.max())}
    if tensor.dim() != 2:
        return {}
    filled = _true_in_each_row(tensor.bool())
    # Rows end in their padding, and so the commonest last value is the likeliest pad.
    pad = statistics.mode(tensor.select(1, -1).tolist())
    unpadded = _true_in_each_row(tensor != pad) if pad else filled
    return {"masked": -min(filled), "longest": max(filled), "unpadded": max(unpadded)}


def _true_in_each_row(mask: torch.Tensor) -> list[int]:
    # `count_nonzero` would first widen every element to eight bytes.
    return mask.sum(1, dtype=torch.int32).tolist()


def detached(batch: Any) -> Any:
    """A batch to give again. In the real run it is a new one, which takes RAM if it is kept."""
    again = _copy(batch)
    register.note_given([leaf for _, leaf, _ in arrays(again) if _is_shared(leaf)])
    return again


def _is_shared(leaf: Any) -> bool:
    if type(leaf) is torch.Tensor:
        return leaf.is_cpu and leaf.numel() > _SMALL and leaf.layout == torch.strided
    return _is_numpy(leaf)


def _is_numpy(leaf: Any) -> bool:
    return type(leaf).__name__ == "ndarray"


def _copy(batch: Any) -> Any:
    """One that is safe from a script that changes its batch in place."""

    def is_leaf(value: Any) -> bool:
        is_plain = type(value) in (list, tuple) or isinstance(value, MutableMapping)
        return not is_plain or hasattr(value, "shape")

    def own(leaf: Any) -> Any:
        if type(leaf) is torch.Tensor and not leaf.is_cuda:
            return leaf.clone() if leaf.numel() <= _SMALL else leaf.detach()
        if _is_numpy(leaf):
            return leaf.view()
        return leaf if hasattr(leaf, "shape") else copy.copy(leaf)

    return containers.mapped(batch, is_leaf, own)


class Kept:
    """A batch that can be given again."""

    def __init__(self, batch: Any, of: Outline, position: int) -> None:
        self.batch, self.outline, self.position = batch, of, position
        self.elements = elements(of)
        #: What its step was measured to need.
        self.peak = 0

    def needed(self, peak: int) -> None:
        self.peak = max(self.peak, peak)


class Survey:
    """What is known of one loader's batches."""

    def __init__(self) -> None:
        self.data_size: sample_data.DataSize | None = None
        self._workers: Workers | None = None
        self.restart()

    def begin(self, loader: Any) -> None:
        """For each pass."""
        self.data_size, self._workers = sample_data.measure(loader), Workers(loader)

    def restart(self) -> None:
        #: Whether batches of one shape differ in the sizes that their values decide.
        self.is_sized_by_values = False
        self._least: dict[str, float] = {}
        self.count = self.elements = self.shapes_dropped = 0
        self.varies = self.values_vary = self.is_complete = False
        #: Whether the batches of the ranks that do not run could be read too.
        self.has_all_shards = False
        #: The nearest to the mean size, which stands for all that are not run.
        self.typical: Kept | None = None
        self.last: Kept | None = None
        self._first: dict[str, float] = {}
        self._first_outline: Outline = {}
        self._differed = False
        self._leaders: dict[str, tuple[float, Kept]] = {}
        self._shapes: list[Kept] = []

    def add(self, batch: Any) -> Kept:
        its_arrays = list(arrays(batch))
        new = Kept(_copy(batch), _outline_of(its_arrays), self.count)
        found, leaves = measures(its_arrays, new.outline), [it for _, it, _ in its_arrays]
        register.note_given([it for it in leaves if type(it) is torch.Tensor and _is_blank(it)])
        if self._workers:
            is_brief = not (self.varies or self.values_vary) and new.elements
            batches_read = ELEMENTS_READ / new.elements if is_brief else math.inf
            self._workers.note_a_batch(sum(map(_dense_bytes, leaves)), batches_read)
        self._compare_values(found)
        self.count += 1
        self.elements += new.elements
        self._first, self._first_outline = self._first or found, self._first_outline or new.outline
        # One smaller batch proves nothing until another follows, since the last is often short.
        self.varies |= self._differed or not contains(self._first_outline, new.outline)
        self._differed = new.outline != self._first_outline
        self.values_vary |= any(
            name.endswith("masked") and value != self._first.get(name)
            for name, value in found.items()
        )
        for name, value in found.items():
            if name not in self._leaders or value > self._leaders[name][0]:
                self._leaders[name] = (value, new)
        self._add_shape(new)
        mean = self.elements / self.count
        self.typical = min(self.typical or new, new, key=lambda kept: abs(kept.elements - mean))
        self.last = new
        return new

    def _compare_values(self, found: dict[str, float]) -> None:
        for name, value in found.items():
            _, is_by_values, way = name.partition(_BY_VALUES)
            if is_by_values:
                least = self._least[name] = min(self._least.get(name, value), value)
                most = max(self._leaders.get(name, (value,))[0], value)
                self.is_sized_by_values |= most > least
                is_uneven = way != "largest" and most > _UNEVEN * least + _FEW_ELEMENTS
                self.values_vary |= is_uneven or way == sizes.UNBOUNDED

    def _add_shape(self, new: Kept) -> None:
        if any(contains(kept.outline, new.outline) for kept in self._shapes):
            return
        self._shapes = [kept for kept in self._shapes if not contains(new.outline, kept.outline)]
        self._shapes.append(new)
        self._shapes.sort(key=lambda kept: -kept.elements)
        held = sum(kept.elements for kept in self._shapes[1:])
        if len(self._shapes) > _MOST_SHAPES or held > _MOST_ELEMENTS_KEPT:
            self._shapes.pop()
            self.shapes_dropped += 1

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For batches that may be the worst, but are not among the loader's own."""
        before = self.count, self.elements, self.last
        yield
        self.count, self.elements, self.last = before

    def is_uneven(self) -> bool:
        return self.varies or self.is_sized_by_values

    def end_with(self, last: Kept) -> None:
        self.last = last

    def complete(self, has_all_shards: bool = False) -> None:
        self.is_complete, self.has_all_shards = True, has_all_shards
        if self._workers:
            self._workers.conclude()
        if self.varies:
            times = self.leaders()[0].elements * self.count / max(self.elements, 1)
            events.warn("variable_shapes", seen=self.count, times_the_mean=times)

    def leaders(self) -> list[Kept]:
        """The batch with the most elements comes first."""
        leaders = self._leaders.items()
        ahead = (
            kept
            for name, (value, kept) in leaders
            if name == "elements" or value > self._first.get(name, 0)
        )
        return list(dict.fromkeys(ahead))

    def candidates(self) -> list[Kept]:
        return list(dict.fromkeys(self.leaders() + self._shapes))

    def costliest(self) -> list[Kept]:
        """Of those that have run. Two, because a change to the model may change their order."""
        by_peak = sorted(self.candidates(), key=lambda kept: -kept.peak)
        return list(dict.fromkeys(by_peak[:2] + self.leaders()[:1])) if self.varies else by_peak[:1]
