"""What the probe asks of its worker, and waits for. `src/script/requests.rs` is the other side."""

from __future__ import annotations

import json
import os
import posix
import time
from typing import Any

from .patching import is_users, stack

_folder = ""
has_made_up = False


def begin(folder: str) -> None:
    global _folder, has_made_up
    _folder, has_made_up = os.path.join(folder, "requests"), False


def before_making_up() -> None:
    """The script is about to get a value that its real run would not. What it has written so far is
    its prepared data, and nothing that it writes from now on is.
    """
    global has_made_up
    if not has_made_up:
        has_made_up = True
        places = ((frame.f_code.co_filename, frame.f_lineno) for frame in stack())
        lines = [f"{os.path.basename(file)}:{line}" for file, line in places if is_users(file)]
        _ask("made_up", ascii(lines))


def keep_download(files: list[str]) -> None:
    """Takes files and links that are finished, in the order in which they are to appear."""
    real = [os.path.join(os.path.realpath(at), name) for at, name in map(os.path.split, files)]
    if all(path.isprintable() for path in real):
        _ask("downloaded", real)


def _ask(kind: str, content: Any) -> None:
    path = os.path.join(_folder, os.urandom(8).hex())
    file = posix.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    posix.write(file, json.dumps({kind: content}).encode())
    posix.close(file)
    while posix.access(path, os.F_OK):
        time.sleep(0.002)
