"""Keeps the bytecode that a trial compiles in autotune's cache.

Its place beside the source is thrown away with the trial, and an environment that uv installed
would be compiled anew each time. Python checks each file against its source as ever.
"""

from __future__ import annotations

import contextlib
import os
from importlib.machinery import SourceFileLoader
from typing import Any


def install(folder: str, scratch: str) -> None:
    read, write = SourceFileLoader.get_data, SourceFileLoader.set_data

    def get_data(loader: Any, path: Any) -> bytes:
        if str(path).endswith(".pyc"):
            with contextlib.suppress(OSError):
                return read(loader, f"{folder}/{path}")
        return read(loader, path)

    def set_data(loader: Any, path: Any, data: Any, **options: Any) -> None:
        # Trials write different sources at one path, and Python tells dates apart only by seconds.
        with contextlib.suppress(OSError):
            if os.stat(loader.path).st_ctime < os.stat(f"{scratch}/in-use").st_mtime:
                write(loader, f"{folder}/{path}", data, **options)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign,assignment]
    SourceFileLoader.set_data = set_data  # type: ignore[method-assign,assignment]
