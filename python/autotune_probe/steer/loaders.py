"""Puts a `Pass` between the script and each of its data loaders."""

from __future__ import annotations

import functools
import inspect
import weakref
from typing import Any

from torch.utils.data import DataLoader

from .. import worker
from ..orders import Orders
from ..patching import Around, wrap
from ..record.progress import Progress
from ..values import dispatch
from . import datasets, workers
from .course import Course
from .feed import Stock
from .passes import Pass
from .shortcuts import FILLING

_MOST_ORPHANS = 8
_SETTINGS = {"dataset", "batch_sampler", "collate_fn", "num_workers", "persistent_workers"}


def start_few_workers(rehearses: bool) -> None:
    def is_read_briefly(loader: Any) -> bool:
        with dispatch.suspended():
            return not rehearses or datasets.looks_uniform(loader)

    workers.start_few(is_read_briefly)


def install(orders: Orders, progress: Progress, course: Course) -> None:
    stocks: weakref.WeakKeyDictionary[Any, Stock] = weakref.WeakKeyDictionary()
    #: Those of loaders that are gone. Scripts often make the same loader anew for each epoch.
    orphans: dict[int, Stock] = {}
    wrapped_classes: set[type] = set()
    keep_their_iterator: weakref.WeakSet[Any] = weakref.WeakSet()

    def adopt(kind: Any) -> None:
        """Some subclasses, such as torchdata's, never call the inherited constructor."""
        own = getattr(vars(kind).get("__init__"), "__code__", None)
        if own and (kind is DataLoader or "__init__" not in own.co_names):
            wrap(kind, "__init__", create)
        for subclass in kind.__subclasses__():
            adopt(subclass)

    def subclassed(kind: Any, /, **options: Any) -> None:
        super(DataLoader, kind).__init_subclass__(**options)
        adopt(kind)

    def create(original: Around, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        # Others borrow only the name, and keep a real loader inside.
        if not vars(loader).keys() >= _SETTINGS:
            return
        kind, own = type(loader), inspect.unwrap(type(loader).__iter__)
        is_inherited = own is inspect.unwrap(DataLoader.__iter__)
        # One that never asks for the inherited iterator keeps its own for all epochs.
        if not is_inherited and "__iter__" not in own.__code__.co_names:
            keep_their_iterator.add(loader)
            if wrapped_classes.isdisjoint(kind.__mro__):
                wrapped_classes.add(kind)
                wrap(kind, "__iter__", iterate_subclass)
        progress.loader_made(loader)

    def orphan(dataset: int, stock: Stock) -> None:
        orphans[dataset] = stock
        if len(orphans) > _MOST_ORPHANS:
            del orphans[next(iter(orphans))]

    def begin(original: Around, loader: Any) -> Pass:
        if orders.only_prepares:
            worker.before_making_up()
        if loader not in stocks:
            heir = orphans.pop(id(loader.dataset), None)
            stocks[loader] = heir if heir and heir.glimpse else Stock()
            weakref.finalize(loader, orphan, id(loader.dataset), stocks[loader])
        stocks[loader].survey.begin(loader)
        start = functools.partial(original, loader)
        return Pass(loader, start, stocks[loader], orders, progress, course)

    def iterate_subclass(original: Around, loader: Any) -> Any:
        return begin(original, loader) if loader in keep_their_iterator else original(loader)

    def iterate(original: Around, loader: Any) -> Any:
        return original(loader) if loader in keep_their_iterator else begin(original, loader)

    adopt(DataLoader)
    DataLoader.__init_subclass__ = classmethod(subclassed)  # type: ignore[assignment,method-assign]
    wrap(DataLoader, "__iter__", iterate)
    datasets.install(fills=course.shortcuts.allow(FILLING), repeats=orders.plan.repeats)
