"""What the probe asks of its worker, and waits for. `src/script/requests.rs` is the other side."""

from __future__ import annotations

import json
import os
import posix
import sys
import time
from typing import Any

from .patching import is_users


class Worker:
    def __init__(self, folder: str) -> None:
        self._folder = os.path.join(folder, "requests")
        self.has_made_up = False

    def before_making_up(self) -> None:
        """The script is about to get a value that its real run would not. What it has written so
        far is its prepared data, and nothing that it writes from now on is.
        """
        if self.has_made_up:
            return
        self.has_made_up = True
        frame: Any = sys._getframe()
        lines = []
        while frame:
            if is_users(frame.f_code.co_filename):
                lines.append(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")
            frame = frame.f_back
        self._ask("made_up", ascii(lines))

    def keep_download(self, files: list[str]) -> None:
        """Takes files and links that are finished, in the order in which they are to appear."""
        real = [os.path.join(os.path.realpath(at), name) for at, name in map(os.path.split, files)]
        if all(path.isprintable() for path in real):
            self._ask("downloaded", real)

    def _ask(self, kind: str, content: Any) -> None:
        path = os.path.join(self._folder, os.urandom(8).hex())
        file = posix.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        posix.write(file, json.dumps({kind: content}).encode())
        posix.close(file)
        while posix.access(path, os.F_OK):
            time.sleep(0.002)
