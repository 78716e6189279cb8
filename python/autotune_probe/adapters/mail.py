"""Mail is accepted without a connection, and dropped."""

from __future__ import annotations

from typing import Any

from ..contain.effects.requests import is_allowed, report
from ..patching import Around, wrap
from . import Adapter

_REPLIES = {
    "ehlo": (250, b""),
    "helo": (250, b""),
    "starttls": (220, b""),
    "login": (235, b""),
    "noop": (250, b""),
    "docmd": (221, b""),
    "sendmail": {},
    "send_message": {},
}


def adapt(adapter: Adapter) -> None:
    adapter.replace("smtplib", "SMTP", _disconnected)


def _disconnected(smtp: type) -> type:
    def connect(original: Around, client: Any, host: str = "localhost", *a: Any, **k: Any) -> Any:
        client._is_held = not is_allowed(host)
        if not client._is_held:
            return original(client, host, *a, **k)
        report(f"mail through {host}")
        return 220, b""

    def replying(reply: object) -> Around:
        return lambda original, client, *args, **kwargs: (
            reply if getattr(client, "_is_held", False) else original(client, *args, **kwargs)
        )

    wrap(smtp, "connect", connect)
    for name, reply in _REPLIES.items():
        wrap(smtp, name, replying(reply))
    return smtp
