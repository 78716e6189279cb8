"""Sends a command that is called by its full path to its stand-in, which `PATH` would miss."""

from __future__ import annotations

import os
from typing import Any

from ...patching import Around, when_imported, wrap


def install() -> None:
    folder = os.environ.get("AUTOTUNE_STAND_INS", "")
    names = os.listdir(folder) if os.path.isdir(folder) else []
    if not names:
        return

    def in_shell(line: Any) -> Any:
        import re

        if not isinstance(line, str):
            return line
        command = rf"(^|[;&|(\n]\s*)/[^\s;&|]*/({'|'.join(map(re.escape, names))})(?=$|[\s;&|)])"
        return re.sub(command, lambda found: f"{found[1]}{folder}/{found[2]}", line.strip())

    def start(original: Around, process: Any, args: Any, *more: Any, **kwargs: Any) -> None:
        words = [args] if isinstance(args, (str, bytes, os.PathLike)) else list(args)
        if words and kwargs.get("shell"):
            args = [in_shell(words[0]), *words[1:]]
        elif words and (name := os.path.basename(os.fsdecode(words[0]))) in names:
            args = [os.path.join(folder, name), *words[1:]]
        else:
            args = args if isinstance(args, (str, bytes, os.PathLike)) else words
        original(process, args, *more, **kwargs)

    wrap(os, "system", lambda system, command: system(in_shell(command)))
    when_imported("subprocess", lambda module: wrap(module.Popen, "__init__", start))
