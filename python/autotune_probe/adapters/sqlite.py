"""SQLite opens its files from native code."""

from __future__ import annotations

import os
from typing import Any

from ..contain.files.patches import for_mode
from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    overlay = adapter.overlay

    def connect(original: Around, database: Any, *args: Any, **kwargs: Any) -> Any:
        name = os.fsdecode(database)
        if name not in ("", ":memory:") and not name.startswith("file:"):
            # Committed rows may still be in the write-ahead log.
            if os.path.exists(f"{name}-wal"):
                for_mode(overlay, f"{name}-wal", "r+")
            database = for_mode(overlay, name, "r+")
        return original(database, *args, **kwargs)

    if adapter.surroundings.isolation != "namespace":
        adapter.wrap("sqlite3.dbapi2", "connect", connect)
