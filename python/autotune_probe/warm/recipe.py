"""Learns, in a cold trial, how a nursery is to start and what it is to import."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .. import events
from ..inputs import Log
from ..patching import Around, is_installed, stack, wrap
from ..surroundings import Surroundings
from . import stub


def watch_changes(changed: Callable[[str, str | None], None]) -> None:
    """Tells of each variable that Python sets or removes."""

    def around(original: Around, name: Any, *value: Any) -> None:
        changed(os.fsdecode(name), os.fsdecode(value[0]) if value else None)
        original(name, *value)

    wrap(os, "putenv", around)
    wrap(os, "unsetenv", around)


def _is_installed(name: str) -> bool:
    """The user's own modules are imported anew, since they may do anything as they are."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    file = getattr(spec, "origin", None)
    return isinstance(file, str) and is_installed(file) and not getattr(spec, "_initializing", 0)


def _is_inside_an_import() -> bool:
    """Whether an installed module is being imported, and so is the cause of this import."""
    codes = (frame.f_code for frame in stack() if frame.f_globals.get("__name__") != "__main__")
    return any(code.co_name == "<module>" and is_installed(code.co_filename) for code in codes)


def _is_in_every_trial(name: str) -> bool:
    """These import their own parts as they need them, and change nothing by that."""
    package = name.partition(".")[0]
    standard = getattr(sys, "stdlib_module_names", ())
    return package in ("torch", "autotune_probe") or package in standard


class Recipe:
    def __init__(self, surroundings: Surroundings, reads: Log) -> None:
        self._surroundings, self._reads, self._start = surroundings, reads, stub.describe()
        #: In the order in which their imports began, which is one that works.
        self._modules: dict[str, None] = {}
        #: Those among them that the script asked for, and that another configuration might not.
        self._optional: list[str] = []
        self._is_leaving_out = self._has_called_a_model = False
        #: For each variable that was set: whether that came too late for the imports to see.
        self._is_late: dict[str, bool] = {}
        sys.meta_path.insert(0, self)

    def watch_variables(self) -> None:
        """Once the probe has set its own, since only the script's first change of each counts."""
        watch_changes(self._changed)

    def note_a_model_call(self) -> None:
        self._has_called_a_model = True

    def find_spec(self, name: str, *_where: object, **_target: object) -> None:
        if not _is_inside_an_import():
            is_optional = not _is_in_every_trial(name)
            # A trial that stops sooner than this one would not have it.
            self._is_leaving_out = is_optional and self._has_called_a_model
            if is_optional:
                self._optional.append(name)
        if not self._is_leaving_out:
            self._modules[name] = None

    def _changed(self, name: str, _value: str | None) -> None:
        if name not in self._is_late:
            has_torch = "torch" in sys.modules
            self._is_late[name] = has_torch and name in self._reads.variables()

    def tell(self) -> None:
        if self._start is None:
            return
        modules = [*filter(_is_installed, list(self._modules))]
        steps = {
            "start": self._start,
            "folder": self._surroundings.folder,
            "shadow": self._surroundings.shadow,
            "modules": modules,
            "optional": sorted({*self._optional} & {*modules}),
            "set_late": [name for name, is_late in self._is_late.items() if is_late],
        }
        # As text, since a variable need not be valid Unicode.
        events.emit("recipe", {"python": sys.executable, "steps": ascii(steps)})
