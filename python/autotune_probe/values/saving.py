"""Makes checkpoints cheap: large tensors on the phantom are zeros, and are saved as holes."""

from __future__ import annotations

from typing import Any

import torch

from .. import worker
from ..patching import Around, wrap_if_there
from . import dispatch
from .weights.checkpoints import is_hole

_SMALLEST_HOLE = 64 << 10


class _Writer:
    def __init__(self, archive: Any, on_card: set[int]) -> None:
        self._archive, self._on_card = archive, on_card

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def write_record(self, name: str, data: Any, size: int) -> None:
        is_on_card = getattr(data, "data_ptr", int)() in self._on_card
        if size >= _SMALLEST_HOLE and (is_on_card or is_hole(data)):
            self._archive.write_record_metadata(name, size)
        else:
            self._archive.write_record(name, data, size)


def install() -> None:
    def save(original: Around, value: Any, archive: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(archive, "write_record_metadata"):
            return original(value, archive, *args, **kwargs)
        on_card: set[int] = set()

        def in_place(storage: Any) -> Any:
            if not storage.is_cuda:
                return copied(storage)
            worker.before_making_up()
            on_card.add(storage.data_ptr())
            make = torch._C._construct_storage_from_data_pointer
            return make(storage.data_ptr(), torch.device("cpu"), storage.nbytes())

        storages: Any = torch.UntypedStorage
        copied, storages.cpu = storages.cpu, in_place
        try:
            with dispatch.suspended():
                return original(value, _Writer(archive, on_card), *args, **kwargs)
        finally:
            storages.cpu = copied

    wrap_if_there(torch.serialization, "_save", save)
