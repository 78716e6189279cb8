"""Shows the tally the operations of a backward pass.

Under a dispatch mode autograd stops adding gradients in place, which would change the peak. It does
not mind a fallback on a spare dispatch key.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ..patching import pause_tracing, resume_tracing
from ..tensors.operations import as_tensors, is_composite
from .work import work

#: PyTorch keeps this key for modes in its own tests, and registers nothing for it.
_KEY_NAME = "TESTING_ONLY_GenericMode"
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_library = (
    torch.library.Library("_", "IMPL") if hasattr(torch.library.Library, "fallback") else None
)
_key: Any = None


def install() -> None:
    """Before PyTorch 2.5 Python cannot register a fallback, so there is no estimate."""
    global _key
    if _library:
        with contextlib.suppress(RuntimeError):
            _key = torch._C._dispatch_key_parse(_KEY_NAME)
            _library.fallback(_fallback, _KEY_NAME)
            work.make_possible()


@contextlib.contextmanager
def watched(is_watched: bool) -> Iterator[None]:
    """Autograd's threads inherit this from the one that calls it."""
    if not work.is_possible:
        yield
        return
    before = torch._C._dispatch_tls_is_dispatch_key_included(_key)
    torch._C._dispatch_tls_set_dispatch_key_included(_key, is_watched and work.is_on)
    try:
        yield
    finally:
        torch._C._dispatch_tls_set_dispatch_key_included(_key, before)


def _fallback(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer = pause_tracing()
    try:
        args = as_tensors(operation, args)
        if is_composite(operation):
            # Its parts come back here.
            return operation._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_key)):
            result = operation(*args, **kwargs)
            if torch._C._get_dispatch_mode(_FAKE) is None:
                work.note(operation, args, kwargs, result)
        return result
    finally:
        resume_tracing(tracer)
