"""Walks whatever a script keeps its tensors in: sequences, mappings and plain objects."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import ModuleType
from typing import Any

#: The keys, positions and attribute names that lead to a value.
Path = tuple[Any, ...]
Test = Callable[[Any], bool]


def is_code(value: Any) -> bool:
    """Such as a model or a tokenizer. A batch may pass for it too, as those of PyG do."""
    return callable(value) and not isinstance(value, Mapping)


def parts(value: Any, mapping: Any = Mapping) -> list[tuple[Any, Any]] | None:
    """`None` for what holds no data, such as a number or a class."""
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, mapping):
        return list(value.items())
    is_data = hasattr(value, "__dict__") and not isinstance(value, (type, enum.Enum, ModuleType))
    return list(vars(value).items()) if is_data else None


def leaves(value: Any, is_leaf: Test, depth: int = 6, at: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What has no parts is a leaf too, and so is whatever lies at `depth`."""
    inner = None if len(at) == depth or is_leaf(value) else parts(value)
    if inner is None:
        yield at, value
    for key, item in inner or ():
        yield from leaves(item, is_leaf, depth, (*at, key))


def mapped(value: Any, is_leaf: Test, change: Callable[[Any], Any], depth: int = 9) -> Any:
    """A copy of the containers, with each of their `leaves` changed."""
    inner = None if not depth or is_leaf(value) else parts(value, MutableMapping)
    if inner is None:
        return change(value)
    items = {key: mapped(item, is_leaf, change, depth - 1) for key, item in inner}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(list(items.values()))
    twin = copy.copy(value)
    # One by one, since the outputs of Transformers refuse `update`.
    for key, item in items.items():
        (twin if isinstance(twin, MutableMapping) else vars(twin))[key] = item
    return twin
