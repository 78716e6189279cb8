"""A copy-on-write view of the user's files, in Python.

It serves where the kernel gives no overlay. Writes go to a shadow tree, and the script reads them
back from there.

`os` and `open` are patched to come here, so this module goes to `posix` and `_io` beneath them.
"""

from __future__ import annotations

import _io
import contextlib
import errno
import os
import posix
import shutil
import stat

from ...surroundings import Surroundings

#: A larger file that is opened for update is taken for a dataset.
_LARGEST_COPY = 256 << 20


def is_too_large_to_copy(path: object) -> bool:
    is_file = isinstance(path, (str, os.PathLike)) and os.path.isfile(path)
    return is_file and os.path.getsize(path) > _LARGEST_COPY  # type: ignore[arg-type]


def _mode(path: str) -> int:
    """Zero for what does not exist."""
    try:
        return posix.lstat(path).st_mode
    except (OSError, ValueError):
        return 0


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        try:
            posix.mkdir(path)
        except FileExistsError:
            return


class Overlay:
    def __init__(self, surroundings: Surroundings) -> None:
        self._shadow = os.path.realpath(surroundings.shadow)
        self._list_of_removed = os.path.join(surroundings.folder, "removed")
        self.start_trial()
        # The deepest folder decides.
        rules = {"/dev/shm": True}
        real = ["/dev", "/proc", "/sys", surroundings.folder, *surroundings.real_folders]
        rules.update(dict.fromkeys(real, False))
        self._is_idle = surroundings.isolation == "namespace"
        if self._is_idle:
            rules = {"/": False}
        self._rules = sorted(rules.items(), key=lambda rule: -len(rule[0]))

    def start_trial(self) -> None:
        """Takes up the removals of the trial's earlier processes, and of its prepared data."""
        self._removed: set[str] = set()
        #: Real folders that are no links. Imports alone look up thousands of paths through them.
        self._plain_folders: set[str] = set()
        with contextlib.suppress(OSError), _io.open(self._list_of_removed, "rb") as names:
            self._removed.update(map(os.fsdecode, names.read().split(b"\0")[:-1]))

    def name(self, path: str) -> str:
        """The absolute path by which the script knows a file."""
        if self._is_idle:
            return os.path.abspath(path)
        folder, last = os.path.split(self._outside_shadow(path))
        return os.path.normpath(os.path.join(self._follow(folder), last))

    def _outside_shadow(self, path: str) -> str:
        path = os.path.abspath(path)
        return path[len(self._shadow) :] or "/" if _within(path, self._shadow) else path

    def is_untouched(self, path: str) -> bool:
        """Whether `path` is real and no link. It is quick, and says no where it cannot tell."""
        folder, _, last = path.rpartition("/")
        return path in self._plain_folders or (
            folder in self._plain_folders
            and last not in ("", ".", "..")
            and path not in self._removed
            and not posix.access(self._shadow + path, os.F_OK, follow_symlinks=False)
            and not stat.S_ISLNK(_mode(path))
        )

    def protects(self, name: str) -> bool:
        return next((rule for folder, rule in self._rules if _within(name, folder)), True)

    def _is_removed(self, name: str) -> bool:
        while self._removed and name not in self._removed and name != os.path.dirname(name):
            name = os.path.dirname(name)
        return name in self._removed

    def _real_mode(self, name: str) -> int:
        return 0 if self._is_removed(name) else _mode(name)

    def _follow(self, name: str, links_left: int = 16) -> str:
        """Follows links, so that each file has one name and one shadow."""
        if name in self._plain_folders or name.startswith(("/proc/", "/dev/std", "/dev/fd/")):
            return name
        so_far = ""
        for part in name.split("/")[1:] if links_left else ():
            so_far += "/" + part
            if so_far in self._plain_folders:
                continue
            link = self.entry(so_far)
            mode = _mode(link)
            if stat.S_ISDIR(mode) and link == so_far:
                self._plain_folders.add(so_far)
            elif stat.S_ISLNK(mode):
                target = os.path.join(os.path.dirname(so_far), posix.readlink(link))
                rest = name[len(so_far) :]
                return self._follow(self._outside_shadow(target + rest), links_left - 1)
        return name

    def entry(self, name: str) -> str:
        """Where `name` itself is now, be it a link or not."""
        if name in self._plain_folders:
            return name
        copy = _mode(self._shadow + name)
        if stat.S_ISDIR(copy) and self._real_mode(name):
            return name
        return self._shadow + name if copy or self._is_removed(name) else name

    def for_reading(self, name: str) -> str:
        return self.entry(self._follow(name))

    def for_writing(self, name: str, *, keep_contents: bool) -> str:
        name = self._follow(name)
        copy, real = self._shadow + name, self._real_mode(name)
        if not self.protects(name):
            return name
        if _mode(copy):
            return copy
        if stat.S_ISFIFO(real):
            return name
        parent = os.path.dirname(name)
        if _mode(self.for_reading(parent)):
            _make_folders(os.path.dirname(copy))
        if real:
            self._copy(name if keep_contents else os.devnull, copy)
        return copy

    def for_changing(self, name: str) -> str:
        return self.for_writing(name, keep_contents=True)

    def for_replacing(self, name: str) -> str:
        return self.for_writing(name, keep_contents=False)

    def for_opening(self, name: str, flags: int) -> str:
        if flags & os.O_EXCL and flags & os.O_CREAT:
            return self.for_creating(name)
        found = self.for_reading(name)
        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            return found
        return self.for_writing(name, keep_contents=not flags & os.O_TRUNC)

    def _copy(self, source: str, target: str) -> None:
        if os.path.isdir(source):
            _make_folders(target)
            return
        with _io.open(source, "rb") as reader, _io.open(target, "wb") as writer:
            shutil.copyfileobj(reader, writer)

    def for_creating(self, name: str) -> str:
        """As `for_writing`, for what must not exist yet."""
        if _mode(self.entry(name)):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)
        if any(not rule and _within(folder, name) for folder, rule in self._rules):
            return name
        return self.for_writing(name, keep_contents=False)

    def listing(self, name: str) -> list[os.DirEntry[str]] | None:
        """The folder's entries, or None where the script has changed nothing in it."""
        name = self._follow(name)
        shadowed = stat.S_ISDIR(_mode(self._shadow + name))
        if not shadowed and not self._removed:
            return None
        entries = {}
        if not shadowed or self._real_mode(name):
            real = posix.scandir(self.entry(name))
            entries = {entry.name: entry for entry in real if not self._is_removed(entry.path)}
        if shadowed:
            entries.update({entry.name: entry for entry in posix.scandir(self._shadow + name)})
        return list(entries.values())

    def remove(self, name: str) -> None:
        """Removes a file, or a folder with all that is in it."""
        folder = stat.S_ISDIR(posix.lstat(self.entry(name)).st_mode)
        for child in os.listdir(name) if folder else ():
            inner = os.path.join(name, child)
            # The mark on the folder hides the user's own files, however many they are.
            if _mode(self._shadow + inner):
                self.remove(inner)
        self._remove_entry(name)

    def _remove_entry(self, name: str) -> None:
        copy = self._shadow + name
        with contextlib.suppress(OSError):
            (posix.rmdir if stat.S_ISDIR(_mode(copy)) else posix.unlink)(copy)
        if self._real_mode(name):
            self._removed.add(name)
            self._plain_folders.clear()
            with _io.open(self._list_of_removed, "ab") as names:
                names.write(os.fsencode(name) + b"\0")

    def move(self, source: str, target: str) -> None:
        found = self.entry(source)
        mode = posix.lstat(found).st_mode
        if source == target:
            return
        if stat.S_ISDIR(mode):
            os.makedirs(target, exist_ok=True)
            for child in os.listdir(source):
                self.move(os.path.join(source, child), os.path.join(target, child))
        else:
            if self.protects(target) and _mode(self.entry(target)):
                self._remove_entry(target)
            is_copy = found != source
            place = self.for_writing(target, keep_contents=False)
            if is_copy or not self.protects(source):
                try:
                    posix.replace(found, place)
                except OSError:
                    self._copy(found, place)
            else:
                self._copy(found, place)
        if self.protects(source):
            self._remove_entry(source)
        elif _mode(source):
            (posix.rmdir if stat.S_ISDIR(mode) else posix.unlink)(source)
