"""LMDB opens its files from native code, and for writing even when the script only reads."""

from __future__ import annotations

import os
from typing import Any

from ..contain.files.overlay import is_too_large_to_copy
from ..contain.files.patches import for_mode
from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    overlay = adapter.overlay

    def open_database(original: Around, path: Any, *args: Any, **kwargs: Any) -> Any:
        path, is_folder = os.fsdecode(path), kwargs.get("subdir", True)
        data = os.path.join(path, "data.mdb") if is_folder else path
        if is_too_large_to_copy(data):
            kwargs.update(readonly=True, lock=False)
        if adapter.surroundings.isolation != "namespace":
            if kwargs.get("readonly"):
                kwargs["lock"] = False
            elif is_folder and not os.path.isdir(path):
                os.mkdir(path)
            data = for_mode(overlay, data, "r" if kwargs.get("readonly") else "r+")
            path = os.path.dirname(data) if is_folder else data
        return original(path, *args, **kwargs)

    adapter.wrap("lmdb", "open", open_database)
