"""Puts a `Pass` between the script and each of its data loaders."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

from torch.utils.data import DataLoader

from ..frames import script_line
from ..patching import Around, wrap
from ..plan import FILLING
from ..trial import Trial
from ..values import blank_batches
from . import samples
from .passes import Pass, Source

_MOST_ORPHANS = 8


def install(trial: Trial) -> None:
    sources: weakref.WeakKeyDictionary[Any, Source] = weakref.WeakKeyDictionary()
    #: Those of loaders that are gone. Scripts often make the same loader anew for each epoch.
    orphans: dict[int, Source] = {}
    wrapped_classes: set[type] = set()
    keep_their_iterator: weakref.WeakSet[Any] = weakref.WeakSet()

    def create(original: Around, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        kind, own = type(loader), inspect.unwrap(type(loader).__iter__)
        is_inherited = own is inspect.unwrap(DataLoader.__iter__)
        # One that never asks for the inherited iterator keeps its own for all epochs.
        if not is_inherited and "__iter__" not in own.__code__.co_names:
            keep_their_iterator.add(loader)
            if wrapped_classes.isdisjoint(kind.__mro__):
                wrapped_classes.add(kind)
                wrap(kind, "__iter__", iterate_subclass)
        if not trial.progress.phases.has_trained:
            trial.progress.idle_datasets.setdefault(id(loader.dataset), script_line())

    def orphan(dataset: int, source: Source) -> None:
        orphans[dataset] = source
        if len(orphans) > _MOST_ORPHANS:
            del orphans[next(iter(orphans))]

    def begin(original: Around, loader: Any) -> Pass:
        if trial.only_prepares:
            trial.worker.before_making_up()
        if loader not in sources:
            heir = orphans.pop(id(loader.dataset), None)
            sources[loader] = heir if heir and heir.glimpse else Source()
            weakref.finalize(loader, orphan, id(loader.dataset), sources[loader])
        return Pass(trial, loader, functools.partial(original, loader), sources[loader])

    def iterate_subclass(original: Around, loader: Any) -> Any:
        return begin(original, loader) if loader in keep_their_iterator else original(loader)

    def iterate(original: Around, loader: Any) -> Any:
        return original(loader) if loader in keep_their_iterator else begin(original, loader)

    wrap(DataLoader, "__init__", create)
    wrap(DataLoader, "__iter__", iterate)
    # A limit on host RAM is judged by what the batches really take.
    if trial.on_phantom and not (trial.course.plan.has_real_batches or trial.host_limit_bytes):
        blank_batches.install()
    samples.install(fills=FILLING not in trial.course.plan.withheld)
