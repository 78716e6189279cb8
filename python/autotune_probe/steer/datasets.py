"""Goes past a loader's order, to the samples of a data set that can be indexed."""

from __future__ import annotations

import contextlib
import itertools
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils.data import BatchSampler, IterableDataset, SequentialSampler

from .. import events
from ..patching import Around, wrap
from .batches import Kept, Outline, arrays, measures, outline
from .sample_data import DataSize

#: Where a batch sampler keeps the indices that it gave in its latest pass.
_GIVEN = "_autotune_given"
_MOST_REMEMBERED = 100_000
#: Only a second batch meets what the first has left behind.
_FILLED_BATCHES = 2
_SAMPLES_COMPARED = 3


def install(fills: bool, repeats: Sequence[int] | None) -> None:
    """`repeats` is the size of a data set that proved too small, and the batches to make of it."""

    def count_samples(sampler: Any) -> int:
        try:
            return len(sampler.sampler)
        except (TypeError, AttributeError, NotImplementedError):
            return 0

    def batches_wanted(sampler: Any) -> int:
        """Zero for a data set that is not to be repeated."""
        samples = count_samples(sampler)
        if repeats and samples == repeats[0]:
            return repeats[1]
        return _FILLED_BATCHES if 0 < samples < sampler.batch_size else 0

    def iterate(original: Around, sampler: Any) -> Iterator[list[int]]:
        batches = original(sampler)
        if wanted := batches_wanted(sampler):
            figures = {"samples": count_samples(sampler), "batch_size": sampler.batch_size}
            if fills:
                events.warn("data_repeated", **figures)
                order = itertools.cycle(sampler.sampler)
                batches = ([*itertools.islice(order, sampler.batch_size)] for _ in range(wanted))
            else:
                events.unseen("samples", "small_dataset", **figures)
        given: list[list[int]] = []
        setattr(sampler, _GIVEN, given)
        for indices in batches:
            if len(given) < _MOST_REMEMBERED:
                given.append(indices)
            yield indices

    wrap(BatchSampler, "__iter__", iterate)
    wrap(BatchSampler, "__len__", lambda count, of: (fills and batches_wanted(of)) or count(of))


def seed() -> None:
    """A script that seeds nothing must still get the same verdict each time."""
    random.seed(0)
    torch.default_generator.manual_seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)


@contextlib.contextmanager
def _same_draws() -> Iterator[None]:
    modules: list[Any] = [
        (random.setstate, random.getstate),
        (torch.set_rng_state, torch.get_rng_state),
    ]
    if "numpy" in sys.modules:
        modules.append(
            (sys.modules["numpy"].random.set_state, sys.modules["numpy"].random.get_state)
        )
    with contextlib.ExitStack() as restore:
        for put, get in modules:
            restore.callback(put, get())
        seed()
        yield


def _fetch(loader: Any, indices: Sequence[int]) -> list[Any] | None:
    """None if the data set cannot be read like this, as when only its workers can."""
    if isinstance(loader.dataset, IterableDataset):
        return None
    try:
        return [loader.dataset[index] for index in indices]
    except Exception:
        return None


def _collate(loader: Any, samples: list[Any] | None) -> Any:
    with contextlib.suppress(Exception):
        if samples:
            return loader.collate_fn(samples if loader.batch_sampler is not None else samples[0])
    return None


def batches_of(loader: Any, all_indices: Iterable[list[int]]) -> Iterator[Any]:
    """Loads them as if they followed the loader's own. One that cannot be loaded is None."""
    given = getattr(loader.batch_sampler, _GIVEN, [])
    for indices in all_indices:
        if given:
            given.append(indices)
            setattr(loader.batch_sampler, _GIVEN, given)
        yield _collate(loader, _fetch(loader, indices))


def glimpse(loader: Any) -> tuple[Outline, int | None] | None:
    """Costs two samples, and changes when the script changes what the loader makes."""
    with _same_draws():
        batch = _collate(
            loader, _fetch(loader, [0, 0] if loader.batch_sampler is not None else [0])
        )
    size = getattr(loader.batch_sampler, "batch_size", None)
    return None if batch is None else (outline(batch), size)


def looks_uniform(loader: Any) -> bool:
    """By a few samples from all over. A loader that is not will be read far ahead."""
    try:
        count = len(loader.dataset)
    except (TypeError, NotImplementedError):
        return False
    with _same_draws():
        samples = _fetch(loader, range(0, count, max(count // _SAMPLES_COMPARED, 1))) or []
    return len({str(outline(sample)) for sample in samples}) == 1


def last_batch(loader: Any) -> Any:
    """A batch of the size that ends a pass, for a script that counts its samples."""
    sampler = loader.batch_sampler
    if type(loader.batch_sampler) is not BatchSampler or sampler.drop_last:
        return None
    size = DataSize.of(loader)
    rest = size.samples % size.batch_size if size and size.ends_short else 0
    return _collate(loader, _fetch(loader, range(len(loader.dataset))[-rest:])) if rest else None


def unlucky_batch(loader: Any, leaders: list[Kept]) -> Any:
    """Shuffling will one day put the extreme samples together, in a batch of full size."""
    given = getattr(loader.batch_sampler, _GIVEN, [])
    if not given or isinstance(loader.sampler, SequentialSampler):
        return None
    positions = [kept.position for kept in leaders if kept.position < len(given)]
    samples = _fetch(loader, [index for position in positions for index in given[position]]) or []
    extremes: dict[str, tuple[float, int]] = {}
    for number, sample in enumerate(samples):
        for name, value in measures(arrays(sample), outline(sample)).items():
            extremes[name] = max(extremes.get(name, (value, number)), (value, number))
    order = dict.fromkeys([number for _, number in extremes.values()] + [*range(len(samples))])
    chosen = itertools.islice(itertools.cycle(order), len(given[0]))
    return _collate(loader, [samples[number] for number in chosen])
