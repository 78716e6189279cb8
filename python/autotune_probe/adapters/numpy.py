"""`numpy.memmap` opens for writing by default, for which a trial would copy the whole dataset."""

from __future__ import annotations

from typing import Any

from ..contain.files.overlay import is_too_large_to_copy
from ..patching import Around, when_imported, wrap
from . import Adapter


def adapt(_adapter: Adapter) -> None:
    # Every script imports NumPy, so this is not worth a line in its log.
    when_imported("numpy", lambda numpy: wrap(numpy.memmap, "__new__", _map_privately))


def _map_privately(
    new: Around, cls: type, filename: Any, dtype: Any = "uint8", mode: str = "r+", *a: Any, **k: Any
) -> Any:
    if mode in ("r+", "readwrite") and is_too_large_to_copy(filename):
        mode = "c"
    return new(cls, filename, dtype, mode, *a, **k)
