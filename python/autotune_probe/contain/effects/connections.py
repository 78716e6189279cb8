"""Tells the guard which sockets belong to web clients, whose requests the probe judges.

The guard (`src/script/sandbox/guard/connections.rs`) lets no other socket leave the trial.
"""

from __future__ import annotations

import contextlib
import contextvars
import os
import posix
import sys
from collections.abc import Iterator
from typing import Any

from ...patching import Around, stack, when_imported, wrap

#: A variable of the context, since asynchronous clients connect in tasks of their own.
_is_judged = contextvars.ContextVar("is_judged", default=False)


@contextlib.contextmanager
def judged(is_judged: bool = True) -> Iterator[None]:
    """For a client that is making a request which may leave."""
    before = _is_judged.set(is_judged)
    try:
        yield
    finally:
        _is_judged.reset(before)


def _is_for_http_client() -> bool:
    """Its subclasses connect in their own ways, and all send through its `putrequest`."""
    client = sys.modules.get("http.client")
    connecting = (frame for frame in stack() if frame.f_code.co_name in ("connect", "_new_conn"))
    owners = (frame.f_locals.get("self") for frame in connecting)
    return client is not None and any(isinstance(it, client.HTTPConnection) for it in owners)


def install(folder: str) -> None:
    marks = os.path.join(folder, "web-sockets")

    def connect(original: Around, socket: Any, *args: Any) -> Any:
        if _is_judged.get() or _is_for_http_client():
            with contextlib.suppress(FileExistsError):
                posix.mkdir(marks)
            name = os.path.join(marks, str(posix.fstat(socket.fileno()).st_ino))
            posix.close(posix.open(name, os.O_WRONLY | os.O_CREAT, 0o600))
        return original(socket, *args)

    when_imported("socket", lambda module: wrap(module.socket, "connect", connect))
