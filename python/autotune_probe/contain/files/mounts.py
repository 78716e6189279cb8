"""Hides from a script that the kernel's view of its files is made of mounts."""

from __future__ import annotations

import errno
import os
import shutil
from typing import Any

from ...patching import Around


def workarounds() -> dict[str, Around]:
    """For functions of `os`."""
    emptied: set[str] = set()

    def remove_folder(original: Around, path: Any, **kwargs: Any) -> None:
        try:
            original(path, **kwargs)
        except OSError as error:
            # Each folder beside a mount point is one itself, and can only be emptied.
            if error.errno != errno.EBUSY or any(kwargs.values()) or os.listdir(path):
                raise
            emptied.add(os.path.abspath(path))

    def make_folder(original: Around, path: Any, *args: Any, **kwargs: Any) -> None:
        if emptied and os.path.abspath(path) in emptied:
            emptied.remove(os.path.abspath(path))
        else:
            original(path, *args, **kwargs)

    moves = dict.fromkeys(("rename", "replace"), move_across_mounts)
    return {**moves, "rmdir": remove_folder, "mkdir": make_folder}


def move_across_mounts(original: Around, src: Any, dst: Any, **kwargs: Any) -> None:
    """The view has more mounts than the real tree, and cannot rename a folder that existed."""
    try:
        original(src, dst, **kwargs)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EBUSY) or any(kwargs.values()):
            raise
        if os.path.isdir(src) and not os.path.islink(src):
            if os.path.lexists(dst):
                os.rmdir(dst)
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)
        else:
            if os.path.lexists(dst):
                os.unlink(dst)
            shutil.copy2(src, dst, follow_symlinks=False)
            os.unlink(src)
