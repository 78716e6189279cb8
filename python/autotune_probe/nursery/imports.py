"""Imports a recipe's modules, leaving out any that would carry one trial's state into the next."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from .. import events, patching


class _Arguments(list[str]):
    """A module that reads the arguments as it is imported must do so in each trial."""

    refuse: Callable[[], NoReturn]

    def __iter__(self) -> Iterator[str]:
        self.refuse()

    def __contains__(self, _word: object) -> bool:
        self.refuse()

    def __getitem__(self, at: Any) -> Any:
        return super().__getitem__(0) if at == 0 else self.refuse()


class _ReleasedArguments(list[str]):
    pass


def preload(modules: list[str], script: str, restart: Callable[[list[str]], NoReturn]) -> None:
    """A half-imported package cannot be taken back, so `restart` begins again with fewer."""
    at = 0

    def refuse() -> NoReturn:
        print(f"{modules[at]} cannot be imported ahead of a trial", file=sys.stderr)
        is_torch = [name.partition(".")[0] == "torch" for name in modules]
        later = [name for name, is_it in list(zip(modules, is_torch))[at + 1 :] if is_it]
        restart(modules[:at] + ([] if is_torch[at] else later))

    def count_cards() -> int:
        return 1 if sys._getframe(1).f_code.co_name == "is_available" else refuse()

    hidden: dict[str, Any] = {}
    loaded_with_torch: set[str] = set()

    def hide_the_card(torch: Any) -> None:
        """PyTorch refuses CUDA in the fork of a process that has so much as counted cards."""
        loaded_with_torch.update(sys.modules)
        for name, stand_in in (("_cuda_getDeviceCount", count_cards), ("_cuda_init", refuse)):
            hidden[name] = getattr(torch._C, name)
            setattr(torch._C, name, stand_in)

    # It stays the same list, because modules keep it.
    sys.argv = arguments = _Arguments([script])
    arguments.refuse = refuse
    patching.when_imported("torch", hide_the_card)
    while at < len(modules):
        try:
            importlib.import_module(modules[at])
        except (Exception, SystemExit):
            refuse()
        at += 1
    arguments.__class__ = _ReleasedArguments  # type: ignore[assignment]
    if "torch" not in sys.modules:
        print("PyTorch cannot be imported ahead of a trial", file=sys.stderr)
        os._exit(1)
    vars(sys.modules["torch"]._C).update(hidden)
    patching.note_aliases(set(sys.modules) - loaded_with_torch)


def report_requests(optional: set[str]) -> None:
    """Tells of each of these modules when the script first asks for it. Since they are imported
    already, no finder hears of that. The hooks leave once all have been asked for.
    """
    machinery: Any = sys.modules["importlib._bootstrap"]
    by_statement, by_call = builtins.__import__, machinery._gcd_import

    def asked_for(module: str) -> None:
        while module and optional:
            if module in optional:
                optional.discard(module)
                events.emit("imported", module)
            module = module.rpartition(".")[0]
        if not optional and builtins.__import__ is statement:
            builtins.__import__, machinery._gcd_import = by_statement, by_call

    def statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        module = by_statement(name, globals, locals, fromlist, level)
        whole = getattr(module, "__name__", name) if fromlist else name
        for part in fromlist or [""]:
            asked_for(f"{whole}.{part}")
        return module

    def call(name: str, package: str | None = None, level: int = 0) -> Any:
        module = by_call(name, package, level)
        asked_for(getattr(module, "__name__", name) if level else name)
        return module

    if optional:
        builtins.__import__, machinery._gcd_import = statement, call
