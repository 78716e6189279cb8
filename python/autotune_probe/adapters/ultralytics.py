"""Ultralytics decides some things by its model's results, which in a trial mean nothing."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    # It stops when its model has not improved for a while.
    adapter.wrap("ultralytics.utils.torch_utils", "EarlyStopping.__call__", lambda *_: False)
    if adapter.surroundings.on_phantom:
        adapter.wrap("ultralytics.utils.checks", "check_amp", _without_comparing)


def _without_comparing(original: Around, *args: Any, **kwargs: Any) -> Any:
    """It drops AMP if that changes a downloaded model's results. Offline, it goes by the card."""

    def offline(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise ConnectionError

    package: Any = sys.modules["ultralytics"]
    model, package.YOLO = package.YOLO, offline
    try:
        return original(*args, **kwargs)
    finally:
        package.YOLO = model
