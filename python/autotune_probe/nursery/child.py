"""Makes a fork of the nursery into the process that a cold trial would have been."""

from __future__ import annotations

import builtins
import ctypes
import importlib.machinery
import os
import posix
import runpy
import sys
import types
from collections.abc import MutableMapping
from typing import Any

from .. import events
from ..boot import Probe
from ..orders import Orders
from ..patching import stack
from ..surroundings import Surroundings
from ..warm import stub
from ..warm.recipe import watch_changes
from . import imports

#: The probe reads these only once the script has PyTorch. All else must be as in the nursery.
_ORDERS_OF_ONE_TRIAL = (
    *("budget_bytes", "context_bytes", "goes_past_oom", "has_cudnn_plans", "is_nursery"),
    *("learns_recipe", "plan", "rehearsal_seconds", "clock_seconds"),
)
#: The loader reads these where nothing can watch.
_LOADER_VARIABLES = {"LD_PRELOAD", "LD_LIBRARY_PATH"}
_CAPABILITIES_VERSION = 0x20080522


def enter(root: int, directory: int, *namespaces: int) -> bool:
    """Joins the stub's sandbox. Under Landlock the nursery's rules are already the trial's.

    Says whether the stub has process numbers of its own, which only a child of this one can have.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    others = {
        name: namespace
        for name, namespace in zip(stub.NAMESPACES, namespaces)
        if os.fstat(namespace).st_ino != posix.stat(f"/proc/self/ns/{name}").st_ino
    }
    for namespace in others.values():
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if "mnt" in others:
        os.fchdir(root)
        os.chroot(".")
    os.fchdir(directory)
    # Joining a user namespace grants every privilege in it.
    header = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0)
    if os.geteuid() and libc.capset(header, (ctypes.c_uint32 * 6)()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return "pid" in others


def _settings(variables: dict[str, str]) -> dict[str, Any]:
    """Those that a fork cannot change."""
    settings = Orders.read(variables)._asdict() | Surroundings.read(variables)._asdict()
    return {name: value for name, value in settings.items() if name not in _ORDERS_OF_ONE_TRIAL}


def _first_path(start: dict[str, Any]) -> str:
    target: str = start["target"]
    return os.getcwd() if start["is_module"] else os.path.dirname(os.path.realpath(target))


def _is_clearing_variables() -> bool:
    """accelerate clears them all for a moment, and then puts them back."""
    return any(frame.f_code is MutableMapping.clear.__code__ for frame in stack())


class Child:
    def __init__(self, probe: Probe, recipe: dict[str, Any]) -> None:
        """In the nursery, before its imports."""
        self._probe, self._recipe = probe, recipe
        self._settings = _settings(probe.variables)
        #: The probe sets these in every process, whatever they were.
        self._probes_own = probe.variables_set
        self._open_files = stub.open_files()
        self._before_imports = dict(os.environ)
        self._read_at_start = probe.reads.variables()

    def note_imports(self) -> None:
        """The scratch folder is emptied between trials, so each has to be given this again."""
        self._after_imports = dict(os.environ)
        self._read = self._probe.reads.variables()
        self._log = self._probe.reads.records()
        if not self._log:
            sys.exit("what its imports read could not be watched")
        self._folders = [folder for folder, _, _ in os.walk(self._probe.surroundings.folder)]

    def take_over(self, start: dict[str, Any], files: list[int]) -> str | None:
        """Gives the reason if this process cannot be as the stub's would have been."""
        os.setsid()
        refusal = self._difference(start)
        if refusal:
            return refusal
        for stream, file in enumerate(files[:3]):
            os.dup2(file, stream)
        for file in files:
            os.close(file)
        os.umask(start["umask"])
        self._set_variables(start["variables"])
        for folder in self._folders:
            os.makedirs(folder, exist_ok=True)
        self._probe.reads.append(self._log)
        self._probe.begin_again(Orders.read(start["variables"]))
        return None

    def _difference(self, start: dict[str, Any]) -> str | None:
        learnt = self._recipe["start"]
        for part in ("interpreter", "flags", "directory"):
            if start[part] != learnt[part]:
                return f"its Python starts with another {part.rstrip('s')} in each trial"
        if not start["open_files"] <= self._open_files:
            return "its launcher passes it open files"
        for name, value in _settings(start["variables"]).items():
            if value != self._settings[name]:
                return f"its trials differ in their {name.replace('_', ' ')}"
        stages = (self._probe.variables, self._before_imports, self._after_imports)
        for name in sorted((self._read | _LOADER_VARIABLES) - self._probes_own):
            if all(start["variables"].get(name) != stage.get(name) for stage in stages):
                return f"its imports read {name}, which differs between trials"
        folder = _first_path(start)
        for entry in os.listdir(folder):
            is_module = entry.endswith(".py") or os.path.isfile(f"{folder}/{entry}/__init__.py")
            if is_module and entry.removesuffix(".py") in sys.modules and entry != "__main__.py":
                return f"its own {entry} hides an installed module"
        return None

    def _set_variables(self, variables: dict[str, str]) -> None:
        at_start = self._probe.variables
        made = {
            name: value
            for name, value in self._after_imports.items()
            if value != at_start.get(name) or name in self._probes_own
        }
        wanted = {**variables, **made}
        for name in self._after_imports.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)

    def _guard_variables(self) -> None:
        """A script that sets a variable for its imports to read is too late for these."""
        names = self._read - self._read_at_start - set(self._recipe["set_late"])
        process = os.getpid()

        def changed(name: str, value: str | None) -> None:
            is_new = name in names and value != self._after_imports.get(name)
            if is_new and os.getpid() == process and not _is_clearing_variables():
                reason = (
                    f"it sets {name} for its imports to read; set that in the space's [env] too"
                )
                events.emit("too_late", reason)
                events.leave(1)

        watch_changes(changed)

    def run(self, start: dict[str, Any]) -> None:
        sys.executable, sys.argv[:] = start["executable"], start["argv"]
        vars(sys)["orig_argv"] = start["orig_argv"]
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, _first_path(start))
        self._probe.attach()
        target = start["target"]
        # A launcher's variables are meant for the processes that it starts.
        if target == self._recipe["start"]["target"]:
            self._guard_variables()
        imports.report_requests({*self._recipe["optional"]} & {*sys.modules})
        main = types.ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        # Some libraries have by now given `__main__` a second name.
        nursery = sys.modules["__main__"]
        sys.modules.update({name: main for name, each in sys.modules.items() if each is nursery})
        if start["is_module"]:
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
            return
        path = os.path.join(os.getcwd(), target)
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        exec(loader.source_to_code(loader.get_data(path), path), vars(main))
