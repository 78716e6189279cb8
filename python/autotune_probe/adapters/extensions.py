"""An extension can take minutes to compile, so trials share their builds in autotune's cache."""

from __future__ import annotations

import os
from typing import Any

from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    def build_directory(original: Around, name: str, *args: Any, **kwargs: Any) -> Any:
        usual = original(name, *args, **kwargs)
        is_built = os.path.exists(os.path.join(usual, f"{name}.so"))
        # Only an overlay lets the compiler bring the user's own build up to date.
        if is_built and adapter.surroundings.isolation == "namespace":
            return usual
        own = f"{adapter.surroundings.extensions}/{os.path.abspath(usual)}"
        os.makedirs(own, exist_ok=True)
        return own

    if adapter.surroundings.extensions:
        adapter.wrap("torch.utils.cpp_extension", "_get_build_directory", build_directory)
        adapter.wrap("torch.utils.file_baton", "FileBaton.try_acquire", _acquire)
        adapter.wrap("torch.utils.file_baton", "FileBaton.release", _release)


def _acquire(_original: Around, baton: Any) -> bool:
    """PyTorch's lock is a file, for which every trial would wait once its maker was killed."""
    import fcntl

    baton.fd = os.open(f"{baton.lock_file_path}.held", os.O_WRONLY | os.O_CREAT)
    fcntl.flock(baton.fd, fcntl.LOCK_EX)
    return True


def _release(_original: Around, baton: Any) -> None:
    os.close(baton.fd)
