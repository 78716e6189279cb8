"""Learns, in a cold trial, how a nursery is to start and what it is to import."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .. import events, inputs
from ..patching import Around, is_ours, wrap
from ..trial import Trial
from . import stub


def watch_changes(changed: Callable[[str, str | None], None]) -> None:
    """Tells of each variable that Python sets or removes."""

    def around(original: Around, name: Any, *value: Any) -> None:
        changed(os.fsdecode(name), os.fsdecode(value[0]) if value else None)
        original(name, *value)

    wrap(os, "putenv", around)
    wrap(os, "unsetenv", around)


def _is_installed(name: str, standard: str) -> bool:
    """The user's own modules are imported anew, since they may do anything as they are."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    file = getattr(spec, "origin", None)
    if not isinstance(file, str) or getattr(spec, "_initializing", False):
        return False
    return "-packages/" in file or file.startswith(standard) or is_ours(file)


class Recipe:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._start = trial, stub.describe()
        #: In the order in which their imports began, which is one that works.
        self._modules: dict[str, None] = {}
        #: For each variable that was set: whether that came too late for the imports to see.
        self._is_late: dict[str, bool] = {}
        sys.meta_path.insert(0, self)

    def watch_variables(self) -> None:
        """Once the probe has set its own, since only the script's first change of each counts."""
        watch_changes(self._changed)

    def find_spec(self, name: str, *_where: object, **_target: object) -> None:
        self._modules[name] = None

    def _changed(self, name: str, _value: str | None) -> None:
        if name not in self._is_late:
            has_torch = "torch" in sys.modules
            self._is_late[name] = has_torch and name in inputs.variables(self._trial.reads_log)

    def tell(self) -> None:
        if self._start is None:
            return
        standard = os.path.dirname(os.__file__)
        steps = {
            "start": self._start,
            "folder": self._trial.folder,
            "modules": [name for name in list(self._modules) if _is_installed(name, standard)],
            "set_late": [name for name, is_late in self._is_late.items() if is_late],
        }
        # As text, since a variable need not be valid Unicode.
        events.emit("recipe", {"python": sys.executable, "steps": ascii(steps)})
