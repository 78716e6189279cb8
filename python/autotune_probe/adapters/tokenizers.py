"""tokenizers saves from native code."""

from __future__ import annotations

import os
from typing import Any

from ..contain.files.patches import redirecting
from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    overlay = adapter.overlay

    def save_vocabulary(save: Around, model: Any, folder: Any, *args: Any, **kwargs: Any) -> Any:
        shadow = overlay.for_changing(overlay.name(os.fspath(folder)))
        saved = save(model, shadow, *args, **kwargs)
        return [os.path.join(folder, os.path.basename(path)) for path in saved]

    if adapter.surroundings.isolation != "namespace":
        saving = redirecting(overlay, overlay.for_replacing, 1)
        adapter.wrap("tokenizers", "Tokenizer.save", saving)
        adapter.wrap("tokenizers", "models.Model.save", save_vocabulary)
