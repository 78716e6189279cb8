"""Keeps `torch.compile` from compiling the probe."""

from __future__ import annotations

from types import CodeType
from typing import Any

from ..patching import Around, is_ours
from . import Adapter


def adapt(adapter: Adapter) -> None:
    adapter.wrap("torch._dynamo.trace_rules", "check", _skips)


def _skips(original: Around, code: object, *args: Any, **kwargs: Any) -> Any:
    """Dynamo asks this of each frame that starts inside a compiled function."""
    is_probe = isinstance(code, CodeType) and is_ours(code.co_filename)
    return is_probe or original(code, *args, **kwargs)
