"""Changes other people's modules, as soon as they are imported."""

from __future__ import annotations

import functools
import os
import posix
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

#: Takes the original function, and then its arguments.
Around = Callable[..., Any]

#: For each function, the modules that hold it and their names for it.
_aliases: dict[int, list[tuple[dict[str, Any], str]]] = {}
_started = time.time()


def wrap(owner: Any, name: str, around: Around) -> None:
    """Sends calls of a module's function or a class's method through `around`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)
    if isinstance(owner, ModuleType) and id(original) in _aliases:
        _aliases[id(wrapper)] = places = _aliases.pop(id(original))
        for names, alias in places:
            if names.get(alias) is original:
                names[alias] = wrapper


def note_aliases(modules: Iterable[str]) -> None:
    """Has `wrap` reach what these took with `from ... import`, as if they were imported later."""
    for module in (sys.modules[name] for name in modules if not name.startswith(__package__)):
        names = vars(module) if issubclass(type(module), ModuleType) else {}
        for alias, value in names.items():
            if type(value) in (FunctionType, BuiltinFunctionType):
                _aliases.setdefault(id(value), []).append((names, alias))


def wrap_if_there(owner: Any, name: str, around: Around) -> None:
    """For what only some releases of a library have."""
    if hasattr(owner, name):
        wrap(owner, name, around)


def pause_tracing() -> Any:
    """Before Python 3.12 a trace function slows all code, and is cheap to turn off."""
    tracer = sys.gettrace() if sys.version_info < (3, 12) else None
    if tracer:
        sys.settrace(None)
    return tracer


def resume_tracing(tracer: Any) -> None:
    if tracer:
        sys.settrace(tracer)


def arguments(function: Around, args: Any, kwargs: Any) -> dict[str, Any]:
    """Those of a call by their names, with the defaults."""
    import inspect

    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    return call.arguments


def stack(frame: FrameType | None = None) -> Iterator[FrameType]:
    """The frames that are running, from the innermost outwards."""
    frame = frame or sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_ours(file: str) -> bool:
    return file.startswith(os.path.dirname(__file__))


def is_installed(file: str) -> bool:
    return "-packages/" in file or file.startswith(os.path.dirname(os.__file__)) or is_ours(file)


@functools.cache
def is_users(file: str) -> bool:
    return file.endswith(".py") and not (is_installed(file) or _is_provided(file))


#: The ends of the paths of libraries' files that hold a loop over steps. Adapters add them.
loop_files: list[str] = []


@functools.cache
def is_followed(file: str) -> bool:
    """Whether a rehearsal reads its branches and moves its counters."""
    return is_users(file) or file.endswith(tuple(loop_files))


def _is_provided(file: str) -> bool:
    """Whether `pip --target` put it there, or a library generated or downloaded it."""
    file = os.path.abspath(file)
    folder = os.path.dirname(file)
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    homes = {os.getcwd(), os.path.dirname(os.path.abspath(main or "main.py"))}
    for root in {os.path.abspath(path) for path in sys.path if isinstance(path, str)} - homes:
        if file.startswith(root + "/") and _holds_distributions(root):
            return True
    if any(f"{folder}/".startswith(home + "/") for home in homes - {os.path.expanduser("~")}):
        return False
    temporary = posix.environ.get(b"TMPDIR", b"/tmp").decode().rstrip("/")
    if folder == temporary or "/.cache/" in file:
        return True
    try:
        return file.startswith(temporary + "/") and os.path.getmtime(file) > _started
    except OSError:
        return True


@functools.cache
def _holds_distributions(folder: str) -> bool:
    return os.path.isdir(folder) and any(it.endswith(".dist-info") for it in os.listdir(folder))


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    """Calls `patch` once the module has run to its end, which may be now."""
    spec: Any = getattr(sys.modules.get(name), "__spec__", None)
    if getattr(spec, "_initializing", False) and name not in _finder.finished:
        spec.__class__ = _Unfinished
    elif name in sys.modules:
        patch(sys.modules[name])
        return
    _finder.patches.setdefault(name, []).append(patch)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


class _Finder:
    def __init__(self) -> None:
        self.patches: dict[str, list[Callable[[Any], None]]] = {}
        self.finished: set[str] = set()

    def finish(self, name: str) -> None:
        self.finished.add(name)
        for patch in self.patches.pop(name, []):
            patch(sys.modules[name])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if spec.loader:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Finding a module is not importing it, so the patches wait until it has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _finder.finish(name)


class _Unfinished(ModuleSpec):
    """Of a module in the middle of its import, as the one that imported PyTorch is."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # A module that raised has been taken out again.
        if name == "_initializing" and not value and self.name in sys.modules:
            _finder.finish(self.name)


_finder = _Finder()
