"""Sends Python's file functions, and PyTorch's, through the overlay."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ...patching import Around, when_imported, wrap_if_there
from ...surroundings import Surroundings
from . import mounts
from .overlay import Overlay

_OPEN_FLAGS = {
    "w": os.O_WRONLY | os.O_TRUNC,
    "a": os.O_WRONLY | os.O_APPEND,
    "x": os.O_CREAT | os.O_EXCL,
    "+": os.O_RDWR,
}


class _Replacement:
    """Stands for a built-in function. Like one, it does not bind when a class holds it."""

    def __init__(self, module: Any, name: str, around: Around) -> None:
        original = getattr(module, name)
        functools.update_wrapper(self, original)
        self._call = functools.partial(around, original)
        self.__module__, self._name = module.__name__, name
        for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in functions:
                functions.add(self)
        setattr(module, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name


def _name(overlay: Overlay, path: Any, dir_fd: int | None = None) -> str | None:
    """None for descriptors and file objects."""
    if not isinstance(path, (str, bytes, os.PathLike)) or not os.fspath(path):
        return None
    text = os.fsdecode(path)
    if dir_fd is not None:
        text = os.path.join(os.readlink(f"/proc/self/fd/{dir_fd}"), text)
    return overlay.name(text)


def _redirect(
    overlay: Overlay, path: Any, locate: Callable[[str], str], dir_fd: int | None = None
) -> Any:
    name = _name(overlay, path, dir_fd)
    if name is None or not overlay.protects(name):
        return path
    place = locate(name)
    # The script's own spelling stays where it can: `..` after a link means what the kernel says.
    # But the kernel cannot come back out of a folder that is only in the shadow.
    text = os.fsdecode(path)
    way, goes_up, _ = text.rpartition("/../")
    is_stuck = goes_up and overlay.entry(overlay.name(way)) != overlay.name(way)
    return path if place == os.path.abspath(text) and not is_stuck else place


def redirecting(
    overlay: Overlay, locate: Callable[[str], str], position: int = 0, keyword: str = "path"
) -> Around:
    def around(original: Around, *args: Any, **kwargs: Any) -> Any:
        dir_fd = kwargs.get("dir_fd")
        if len(args) > position:
            place = _redirect(overlay, args[position], locate, dir_fd)
            args = (*args[:position], place, *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = _redirect(overlay, kwargs[keyword], locate, dir_fd)
        return original(*args, **kwargs)

    return around


def _looking(overlay: Overlay, locate: Callable[[str], str]) -> Around:
    """For a function that changes nothing. Importing PyTorch makes thousands of such calls."""
    redirected = redirecting(overlay, locate)

    def around(original: Around, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is str and overlay.is_untouched(args[0]):
            return original(*args, **kwargs)
        return redirected(original, *args, **kwargs)

    return around


def for_mode(overlay: Overlay, path: Any, mode: str) -> Any:
    """Where to open `path` with a mode such as `r+`."""
    flags = sum(_OPEN_FLAGS.get(letter, 0) for letter in set(mode))
    return _redirect(overlay, path, lambda name: overlay.for_opening(name, flags))


def _open(
    overlay: Overlay, original: Around, file: Any, mode: str = "r", *args: Any, **kwargs: Any
) -> Any:
    # An opener goes through `os.open` itself, and may be given a folder.
    if kwargs.get("opener") is None:
        file = for_mode(overlay, file, mode)
    return original(file, mode, *args, **kwargs)


def _os_open(
    overlay: Overlay, original: Around, path: Any, flags: int, *args: Any, **kwargs: Any
) -> Any:
    path = _redirect(
        overlay, path, lambda name: overlay.for_opening(name, flags), kwargs.get("dir_fd")
    )
    return original(path, flags, *args, **kwargs)


def _remove(overlay: Overlay, original: Around, path: Any, *args: Any, **kwargs: Any) -> None:
    name = _name(overlay, path, kwargs.get("dir_fd"))
    if name is None or not overlay.protects(name):
        original(path, *args, **kwargs)
    elif original.__name__ == "rmdir" and os.listdir(name):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), name)
    elif original.__name__ != "rmtree" or os.path.lexists(name):
        overlay.remove(name)
    else:
        # It alone knows whether the caller wants to hear that the folder is missing.
        original(path, *args, **kwargs)


def _move(overlay: Overlay, original: Around, src: Any, dst: Any, **kwargs: Any) -> None:
    source, target = (
        _name(overlay, src, kwargs.get("src_dir_fd")),
        _name(overlay, dst, kwargs.get("dst_dir_fd")),
    )
    if source and target and (overlay.protects(source) or overlay.protects(target)):
        overlay.move(source, target)
    else:
        # Before Linux 5.19, Landlock allows no rename from one folder to another.
        mounts.move_across_mounts(original, src, dst, **kwargs)


def _link(overlay: Overlay, original: Around, src: Any, dst: Any, **kwargs: Any) -> None:
    # A write through a hard link would reach the user's file.
    if overlay.protects(_name(overlay, src) or "") or overlay.protects(_name(overlay, dst) or ""):
        shutil.copyfile(src, dst)
    else:
        original(src, dst, **kwargs)


def _listing(overlay: Overlay, path: Any) -> list[os.DirEntry[str]] | None:
    name = None if isinstance(path, bytes) else _name(overlay, path)
    return overlay.listing(name) if name and overlay.protects(name) else None


def _listdir(overlay: Overlay, original: Around, path: Any = ".") -> Any:
    entries = _listing(overlay, path)
    if entries is None:
        return original(_redirect(overlay, path, overlay.for_reading))
    return [entry.name for entry in entries]


class _Scan(contextlib.AbstractContextManager):  # type: ignore[type-arg]
    """What `os.scandir` returns, over a list."""

    def __init__(self, entries: list[os.DirEntry[str]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[os.DirEntry[str]]:
        return self

    def __next__(self) -> os.DirEntry[str]:
        return next(self._entries)

    def close(self, *_error: object) -> None:
        self._entries = iter(())

    __exit__ = close


def _scandir(overlay: Overlay, original: Around, path: Any = ".") -> Any:
    entries = _listing(overlay, path)
    return (
        original(_redirect(overlay, path, overlay.for_reading))
        if entries is None
        else _Scan(entries)
    )


def _patch_torch(overlay: Overlay, torch: Any) -> None:
    scripted = getattr(torch.jit, "RecursiveScriptModule", None)
    for owner in (torch, torch.serialization, torch.jit, scripted):
        wrap_if_there(owner, "save", redirecting(overlay, overlay.for_replacing, 1, "f"))
        wrap_if_there(owner, "load", redirecting(overlay, overlay.for_reading, 0, "f"))
    wrap_if_there(torch._C.ScriptModule, "save", redirecting(overlay, overlay.for_replacing, 1))
    for name, locate in (("Writer", overlay.for_replacing), ("Reader", overlay.for_reading)):
        archive = getattr(torch._C, f"PyTorchFile{name}", None)
        wrap_if_there(archive, "__init__", redirecting(overlay, locate, 1))


def _update_pathlib() -> None:
    """Before Python 3.11 it keeps `os`'s functions, and a `.pth` file may have imported it."""
    accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
    for name, held in list(vars(accessor).items()) if accessor else ():
        for module in (os, io):
            replacement = getattr(module, getattr(held, "__name__", ""), None)
            if getattr(replacement, "__wrapped__", None) is held:
                setattr(accessor, name, replacement)


def install(surroundings: Surroundings, overlay: Overlay) -> None:
    def on_overlay(around: Around) -> Around:
        return functools.partial(around, overlay)

    os.environ["TMPDIR"] = surroundings.subfolder("tmp")
    if surroundings.isolation == "namespace":
        for name, around in mounts.workarounds().items():
            _Replacement(os, name, around)
        _update_pathlib()
        return
    replacements: dict[Around, tuple[str, ...]] = {
        _looking(overlay, overlay.for_reading): ("stat", "access", "chdir", "statvfs"),
        _looking(overlay, overlay.for_reading): ("listxattr", "getxattr"),
        _looking(overlay, overlay.entry): ("lstat", "readlink"),
        redirecting(overlay, overlay.for_changing): (
            "chmod",
            "chown",
            "utime",
            "truncate",
            "setxattr",
        ),
        redirecting(overlay, overlay.for_creating): ("mkdir",),
        redirecting(overlay, overlay.for_creating, 1, "dst"): ("symlink",),
        on_overlay(_remove): ("remove", "unlink", "rmdir"),
        on_overlay(_move): ("rename", "replace"),
        on_overlay(_link): ("link",),
        on_overlay(_os_open): ("open",),
        on_overlay(_listdir): ("listdir",),
        on_overlay(_scandir): ("scandir",),
    }
    for around, names in replacements.items():
        for name in filter(functools.partial(hasattr, os), names):
            _Replacement(os, name, around)
    builtins.open = _Replacement(io, "open", on_overlay(_open))
    _Replacement(shutil, "rmtree", on_overlay(_remove))
    _update_pathlib()
    when_imported("torch", functools.partial(_patch_torch, overlay))
