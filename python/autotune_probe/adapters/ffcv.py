"""FFCV has a loader of its own, whose batches lie in a ring of buffers that each epoch makes anew.

A PyTorch loader of the same length sets the pace, so epochs are cut short as any others are. Every
batch is the first, since a pipeline's shapes are fixed, and its stages on the card really run.
"""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Iterator
from typing import Any

from ..patching import Around, arguments
from . import Adapter

_LOADER = "ffcv.loader.loader"
#: Labels are smaller, and keep their values.
_IMAGE_BYTES = 1 << 20
_paces: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def adapt(adapter: Adapter) -> None:
    adapter.wrap(_LOADER, "Loader.__init__", _create)
    adapter.wrap(_LOADER, "Loader.__iter__", _iterate)
    # Its thread would allocate at moments that differ between runs.
    adapter.wrap(_LOADER, "EpochIterator.start", lambda *_: None)
    adapter.wrap("ffcv.pipeline.graph", "Graph.codegen_stage", _decoding_once)
    adapter.wrap("ffcv.pipeline.graph", "allocate_query", _pinning_without_a_copy)
    if adapter.surroundings.on_phantom:
        adapter.wrap("ffcv.transforms.normalize", "NormalizeImage.generate_code_gpu", _without_cupy)


def _create(original: Around, loader: Any, *args: Any, **kwargs: Any) -> None:
    import torch

    from ..values.blanks import register

    given = arguments(original, (loader, *args), kwargs)
    # A cache of its own would be read from disk in every epoch, so it is only counted.
    original(**{**given, "os_cache": True})
    loader._args["os_cache"] = given["os_cache"]
    if not given["os_cache"]:
        register.note_workers(None, _cache_bytes(loader))
    _paces[loader] = torch.utils.data.DataLoader(
        range(len(loader.first_traversal_order)),  # type: ignore[arg-type]
        batch_size=loader.batch_size,
        drop_last=loader.drop_last,
        collate_fn=lambda samples: torch.zeros(len(samples)),
    )


def _cache_bytes(loader: Any) -> int:
    from ffcv.memory_managers.process_cache.schedule import compute_schedule
    from ffcv.utils import chunks

    pages_of = loader.memory_manager.sample_to_pages
    batches = chunks(loader.first_traversal_order, loader.batch_size)
    needed = [{page for sample in batch for page in pages_of[sample]} for batch in batches]
    return int(compute_schedule(needed).num_slots * loader.reader.page_size)


def _iterate(original: Around, loader: Any) -> Iterator[Any]:
    return _batches(original(loader), _paces[loader])


def _batches(epoch: Any, pace: Any) -> Iterator[Any]:
    ahead = epoch.loader.batches_ahead

    def make(samples: int) -> Any:
        slot = epoch.current_batch_slot
        epoch.current_batch_slot = (slot + 1) % (ahead + 2)
        return epoch.run_pipeline(0, epoch.order[:samples], slot, None)

    # At worst its queue is full, and one more batch waits to get in.
    waiting: collections.deque[Any] = collections.deque()
    for samples in pace:
        while len(waiting) < min(ahead + 2, len(pace)):
            waiting.append(make(pace.batch_size))
        is_short = len(samples) < pace.batch_size
        yield make(len(samples)) if is_short else waiting.popleft()


def _decoding_once(original: Around, graph: Any, stage: Any, number: int, *rest: Any) -> Any:
    """The even stages run on the host, and fill buffers that are there already."""
    run, outputs = original(graph, stage, number, *rest)
    known: dict[str, list[Any]] = {}

    def remembered(**buffers: Any) -> list[Any]:
        key = str(_shapes(tuple(buffers.values())))
        if key not in known:
            known[key] = [*map(_apart_from_the_ring, run(**buffers))]
        return known[key]

    return (run if number % 2 else remembered), outputs


def _shapes(buffers: Any) -> Any:
    if isinstance(buffers, tuple):
        return [*map(_shapes, buffers)]
    return getattr(buffers, "shape", None)


def _apart_from_the_ring(result: Any) -> Any:
    import numpy

    if not isinstance(result, numpy.ndarray):
        return result
    is_large = result.nbytes > _IMAGE_BYTES
    return numpy.zeros(result.shape, result.dtype) if is_large else result.copy()


def _pinning_without_a_copy(original: Around, *args: Any) -> Any:
    """It pins buffers that are empty, which would copy gigabytes in every epoch."""
    from unittest import mock

    import torch

    def pin(empty: Any) -> Any:
        return torch.empty_like(empty, pin_memory=True) if empty.is_cpu else empty

    with mock.patch.object(torch.Tensor, "pin_memory", pin):
        return original(*args)


def _without_cupy(_original: Around, normalize: Any) -> Around:
    """Its kernel allocates nothing, and CuPy brings a CUDA runtime of its own."""
    import numpy
    import torch

    dtype = torch.from_numpy(numpy.empty(0, normalize.original_dtype)).dtype
    return functools.partial(_as_channels_last, dtype)


def _as_channels_last(dtype: Any, images: Any, buffer: Any) -> Any:
    pixels = buffer[: len(images)].view(images.permute(0, 2, 3, 1).shape)
    return pixels.permute(0, 3, 1, 2).view(dtype)
