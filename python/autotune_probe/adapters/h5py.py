"""h5py opens its files from native code."""

from __future__ import annotations

from typing import Any

from ..contain.files.patches import for_mode
from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    def open_file(
        original: Around, file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any
    ) -> Any:
        return original(file, for_mode(adapter.overlay, name, mode), mode, *args, **kwargs)

    if adapter.surroundings.isolation != "namespace":
        adapter.wrap("h5py", "File.__init__", open_file)
