"""Finds the batches that may cost most, whatever containers they come in.

Their elements do not tell: attention is quadratic in length, detectors rescale images, scripts
trim padding, and a mask that hides something changes the attention kernel. So a survey keeps every
shape that no other contains, and the batch that leads by each of those measures.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, MutableMapping
from itertools import zip_longest
from typing import Any

import torch

_DEEPEST = 6
#: The values of a larger tensor are not looked at, and it is shared rather than copied.
_SMALL = 1 << 18
_MOST_SHAPES, _MOST_ELEMENTS_KEPT = 64, 64 << 20

Shape = tuple[int, ...]
#: For each field, the number of its arrays and then the shape that they are padded to.
Outline = dict[str, Shape]


def leaves(value: Any, path: str = "/", depth: int = 0) -> Iterator[tuple[str, Any, Shape]]:
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and not getattr(value, "is_nested", False):
        yield path, value, tuple(shape)
    elif isinstance(value, (str, bytes)):
        yield path + "$", value, (len(value),)
    elif depth >= _DEEPEST:
        return
    elif isinstance(value, (list, tuple)):
        # The outermost sequence holds the batch's fields, and inner ones hold its samples.
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}/{index if depth == 0 else '*'}", depth + 1)
    elif isinstance(value, Mapping) or hasattr(value, "__dict__"):
        for key, item in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from leaves(item, f"{path}/{key}", depth + 1)


def outline(batch: Any) -> Outline:
    """Text counts only where there are no arrays, since beside them it is file names."""
    fields: dict[str, list[Shape]] = {}
    for path, _, shape in leaves(batch):
        fields.setdefault(path, []).append(shape)
    arrays = {path: shapes for path, shapes in fields.items() if not path.endswith("$")}
    only_labels = all(len(shape) < 2 for shapes in arrays.values() for shape in shapes)
    return {
        path: (len(shapes), *map(max, zip_longest(*shapes, fillvalue=1)))
        for path, shapes in (fields if only_labels else arrays).items()
    }


def elements(of: Outline) -> int:
    return sum(map(math.prod, of.values()))


def contains(outer: Outline, inner: Outline) -> bool:
    return all(
        len(outer.get(path, ())) == len(shape) and all(map(int.__ge__, outer[path], shape))
        for path, shape in inner.items()
    )


def measures(batch: Any, of: Outline) -> dict[str, float]:
    """The likeliest come first."""
    found: dict[str, float] = {"elements": elements(of)}
    found["squares"] = sum(math.prod(shape) * max(shape[2:], default=1) for shape in of.values())
    found.update({path: math.prod(shape) for path, shape in of.items()})
    for path, leaf, shape in leaves(batch):
        own = _padding(leaf) if isinstance(leaf, torch.Tensor) else {}
        if len(shape) > 2 and 0 not in shape:
            own.update(wide=shape[-1] / shape[-2], tall=shape[-2] / shape[-1])
        for name, value in own.items():
            found[f"{path} {name}"] = max(found.get(f"{path} {name}", value), value)
        if "wide" in own:
            found[f"{path} mixed"] = found[f"{path} wide"] * found[f"{path} tall"]
    return found


def _padding(tensor: torch.Tensor) -> dict[str, float]:
    if tensor.is_cuda or not 0 < tensor.numel() <= _SMALL or tensor.layout != torch.strided:
        return {}
    if tensor.dim() == 1 and tensor.dtype in (torch.int32, torch.int64):
        return {"longest": int(tensor.max())}
    if tensor.dim() != 2:
        return {}
    filled = tensor.count_nonzero(1).tolist()
    # Rows end in their padding, and so the commonest last value is the likeliest pad.
    ends = tensor[:, -1].tolist()
    unpadded = (tensor != max(set(ends), key=ends.count)).count_nonzero(1).tolist()
    return {"masked": -min(filled), "longest": max(filled), "unpadded": max(unpadded)}


def detached(batch: Any, depth: int = 0) -> Any:
    """A copy that is safe from a script that changes its batch in place."""
    if type(batch) is torch.Tensor and not batch.is_cuda:
        return batch.clone() if batch.numel() <= _SMALL else batch.detach()
    if hasattr(batch, "shape") or depth >= _DEEPEST:
        return batch
    if type(batch) in (list, tuple):
        return type(batch)(detached(item, depth + 1) for item in batch)
    twin = copy.copy(batch)
    if isinstance(twin, MutableMapping):
        for key in list(twin):
            twin[key] = detached(twin[key], depth + 1)
    return twin


class Kept:
    """A batch that can be given again."""

    def __init__(self, batch: Any, of: Outline, position: int) -> None:
        self.batch, self.outline, self.position = batch, of, position
        self.elements = elements(of)
        #: What its step was measured to need.
        self.peak = 0

    def own(self) -> None:
        self.batch = detached(self.batch)


class Survey:
    """What is known of one loader's batches."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self.count = self.elements = 0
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
        new = Kept(batch, outline(batch), self.count)
        found = measures(batch, new.outline)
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
        new.own()
        return new

    def _add_shape(self, new: Kept) -> None:
        if any(contains(kept.outline, new.outline) for kept in self._shapes):
            return
        self._shapes = [kept for kept in self._shapes if not contains(new.outline, kept.outline)]
        self._shapes.append(new)
        self._shapes.sort(key=lambda kept: -kept.elements)
        held = sum(kept.elements for kept in self._shapes[1:])
        if len(self._shapes) > _MOST_SHAPES or held > _MOST_ELEMENTS_KEPT:
            self._shapes.pop()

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

    def growth(self) -> float:
        """The largest batch against the mean."""
        return self.leaders()[0].elements * self.count / max(self.elements, 1)
