"""Decides which web requests a trial may make, and answers the others with a success."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator

from ... import worker

#: Services that sign in, or say what to fetch, in answer to a POST.
_READING_POSTS = (
    r"/paths-info(/|$)|/git-upload-pack$|/objects/batch$|/(access_?)?token$|/oauth2?/"
    r"|DatasetApiService/(Get|Download|List)"
)
#: Services that send a message in answer to a GET.
_SENDING_GETS = (
    r"/bot[^/]+/send|/api/chat\.|^(hc-ping\.com|maker\.ifttt\.com|api\.day\.app|cronitor\.link)/"
    r"|^[\w.]*(ftqq\.com|pushplus\.plus)/|^ntfy\.sh/.*/(publish|send|trigger)$"
)
_SUCCESS = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 12\r\n"
    b'Connection: close\r\n\r\n{"ok": true}'
)
_LISTENING = "0A"

_thread = threading.local()


def is_allowed(host: str, port: int | None = None) -> bool:
    """Whether the space names the host, or the trial itself runs that server."""
    named = os.environ.get("AUTOTUNE_ALLOW", "").replace(",", " ").split()
    if "*" in named or host in named or f"{host}:{port}" in named:
        return True
    local = ("localhost", "0.0.0.0", "::1", os.uname().nodename)
    return port is not None and (host in local or host.startswith("127.")) and _is_ours(port)


def holds_back(method: str, host: str, port: int | None, target: str) -> bool:
    """`target` is the request's path, or its whole address if it goes through a proxy."""
    import re
    from urllib.parse import urlsplit

    address = urlsplit(target)
    if address.scheme and address.hostname:
        host, port = address.hostname, address.port
    place = host + address.path
    if method.upper() in ("GET", "HEAD", "OPTIONS", "CONNECT", "PROPFIND"):
        sends = bool(re.search(_SENDING_GETS, place))
    else:
        sends = not re.search(_READING_POSTS, place) or method.upper() == "DELETE"
    if not sends or getattr(_thread, "is_reading", False) or is_allowed(host, port):
        return False
    report(f"{method} to {host}")
    return True


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """For a client that knows that its request changes nothing."""
    before = getattr(_thread, "is_reading", False)
    _thread.is_reading = True
    try:
        yield
    finally:
        _thread.is_reading = before


@functools.cache
def report(what: str) -> None:
    worker.before_making_up()
    print(f"autotune held back {what} in this trial; see AUTOTUNE_ALLOW", file=sys.stderr)


def sink() -> tuple[str, int]:
    """The address of a server that takes one request, drops it, and says that all went well."""
    import socket

    listener = socket.create_server(("127.0.0.1", 0))

    def serve() -> None:
        with contextlib.suppress(OSError), listener, listener.accept()[0] as client:
            client.recv(1 << 16)
            client.sendall(_SUCCESS)
            while client.recv(1 << 16):
                pass

    address: tuple[str, int] = listener.getsockname()
    threading.Thread(target=serve, daemon=True).start()
    return address


def _is_ours(port: int) -> bool:
    sockets = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(OSError), open(table) as lines:
            for fields in map(str.split, lines):
                if fields[1].endswith(f":{port:04X}") and fields[3] == _LISTENING:
                    sockets.add(f"socket:[{fields[9]}]")
    mark = os.fsencode(f"AUTOTUNE_PROBE_FOLDER={os.environ.get('AUTOTUNE_PROBE_FOLDER')}")
    for process in filter(str.isdigit, os.listdir("/proc") if sockets else ()):
        with contextlib.suppress(OSError), open(f"/proc/{process}/environ", "rb") as variables:
            if mark in variables.read().split(b"\0") and sockets & _open_files(process):
                return True
    return False


def _open_files(process: str) -> set[str]:
    names = set()
    for number in os.listdir(f"/proc/{process}/fd"):
        with contextlib.suppress(OSError):
            names.add(os.readlink(f"/proc/{process}/fd/{number}"))
    return names
