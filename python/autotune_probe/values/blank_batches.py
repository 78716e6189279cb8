"""Leaves large batches of floats blank, where the script only moves them to the phantom GPU.

Stacking them would be most of a trial's work, and the phantom drops their values anyway. A script
that reads one on the host is run again, with real batches. PyTorch's own reads are caught as they
happen, and any other by the pages that it has touched.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info
from torch.utils.data._utils import collate, fetch

from .. import events
from ..patching import Around, wrap
from ..tensors import pages
from .blanks import Content, register

#: The phantom keeps the values of a copy that has no more elements.
_LARGE = 1 << 22


def install() -> None:
    def create(original: Around, fetcher: Any, *args: Any, **kwargs: Any) -> None:
        original(fetcher, *args, **kwargs)
        # Nothing watches what a worker does with a batch, so it must only send it on.
        worker = get_worker_info()
        if fetcher.collate_fn is default_collate and (
            not worker or worker.dataset is fetcher.dataset
        ):
            fetcher.collate_fn = _collate

    wrap(fetch._BaseDatasetFetcher, "__init__", create)


class _Blank:
    """Becomes a tensor as it arrives from a worker, so that no shared memory is touched."""

    def __init__(self, form: _Form) -> None:
        self._form = form

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[_Form]]:
        return _make, (self._form,)


class _Form(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    workers: int


def _collate(samples: Any) -> Any:
    return collate.collate(
        samples, collate_fn_map={**collate.default_collate_fn_map, Tensor: _stack}
    )


def _stack(samples: list[Tensor], **options: Any) -> Any:
    stack = functools.partial(collate.default_collate_fn_map[Tensor], **options)
    first = samples[0]
    if not _is_plain(first) or first.numel() * len(samples) <= _LARGE:
        return stack(samples)
    if any(not _is_plain(each) or _layout(each) != _layout(first) for each in samples):
        return stack(samples)
    shape, worker = (len(samples), *first.shape), get_worker_info()
    if worker:
        contiguous = torch.empty(shape, device="meta").stride()
        return _Blank(_Form(shape, contiguous, first.dtype, worker.num_workers))
    # Here the samples' strides decide, so a batch may be channels-last.
    return _make(_Form(shape, stack(samples[:2]).stride(), first.dtype, workers=0))


def _is_plain(sample: Any) -> bool:
    is_dense = type(sample) is Tensor and sample.layout == torch.strided and not sample.is_nested
    return is_dense and sample.is_cpu and sample.is_floating_point() and not sample.requires_grad


def _layout(sample: Tensor) -> object:
    return sample.shape, sample.stride(), sample.dtype


def _make(form: _Form) -> Tensor:
    batch = _blank(torch.empty_strided(form.shape, form.strides, dtype=form.dtype, device="cpu"))
    # In the real run each worker is stacking one while the script holds this.
    register.note_batches(batch.nbytes * (form.workers + 1))
    return batch


def _blank(new: Tensor) -> Tensor:
    _guard_raw_reads()
    storage = new.untyped_storage()
    pages.zero(storage)
    register.mark_batch(storage, pages.whole_pages(storage), freed=_require_unread)
    return new


def _require_unread(blank: range) -> None:
    if not pages.are_untouched(blank):
        _report_a_read()


def require_all_unread() -> None:
    for blank in register.pages_of_batches():
        _require_unread(blank)


def _is_blank(tensor: Tensor) -> bool:
    is_stored = tensor.is_cpu and torch._C._has_storage(tensor)
    return is_stored and register.of_storage(tensor.untyped_storage()) is Content.BATCH


def _pin(original: Around, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not _is_blank(tensor) or tensor.is_pinned():
        return original(tensor, *args, **kwargs)
    options: dict[str, Any] = {"dtype": tensor.dtype, "device": "cpu", "pin_memory": True}
    return _blank(torch.empty_strided(tensor.shape, tensor.stride(), **options))


@contextlib.contextmanager
def used(inputs: list[Tensor], *, drops_values: Callable[[Tensor], bool]) -> Iterator[None]:
    """Lets an operation run only if it has no use for the values of its blank inputs."""
    batches = list(filter(_is_blank, inputs))
    if any(batch.numel() <= _LARGE or not drops_values(batch) for batch in batches):
        _report_a_read()
    moved = [pages.whole_pages(batch.untyped_storage()) for batch in batches]
    for blank in moved:
        _require_unread(blank)
    yield
    # A move that converts the batch reads it, which says nothing of the script.
    for blank in moved:
        pages.renew(blank)


@functools.cache
def _guard_raw_reads() -> None:
    """These reach a tensor's bytes without an operation."""

    def of_tensor(original: Around, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if _is_blank(tensor):
            _report_a_read()
        return original(tensor, *args, **kwargs)

    def of_storage(original: Around, storage: Any) -> Any:
        if register.of_storage(getattr(storage, "_untyped_storage", storage)) is Content.BATCH:
            _report_a_read()
        return original(storage)

    for name in ("numpy", "tolist", "data_ptr", "__dlpack__"):
        wrap(Tensor, name, of_tensor)
    wrap(torch.serialization, "location_tag", of_storage)
    # A loader may pin a batch while no operation is watched.
    wrap(Tensor, "pin_memory", _pin)


def _report_a_read() -> None:
    events.obstacle("batch_read")
    events.fail("the script reads a batch on the host, which this run had left blank")
