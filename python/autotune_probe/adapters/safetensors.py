"""safetensors opens its files from native code."""

from __future__ import annotations

from typing import Any

from ..contain.files.patches import redirecting
from . import Adapter


def adapt(adapter: Adapter) -> None:
    adapter.wrap("safetensors.torch", "save_file", _save_with_holes)
    if adapter.surroundings.isolation == "namespace":
        return
    overlay = adapter.overlay
    reading = redirecting(overlay, overlay.for_reading, 0, "filename")

    def redirected(native: Any) -> type:
        class SafeOpen:
            """Still a class, because libraries name it in annotations and unions."""

            def __new__(cls, *args: Any, **kwargs: Any) -> Any:
                return reading(native, *args, **kwargs)

        return SafeOpen

    saving = redirecting(overlay, overlay.for_replacing, 1, "filename")
    adapter.wrap("safetensors", "serialize_file", saving)
    adapter.replace("safetensors", "safe_open", redirected)


def _save_with_holes(*args: Any, **kwargs: Any) -> Any:
    from ..values.weights.checkpoints import save_safetensors

    return save_safetensors(*args, **kwargs)
