"""Maps checkpoints in place of reading them, and saves weights that have no values as holes."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import pickle
import struct
import zipfile
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...patching import Around, wrap
from ...tensors import pages
from ..blanks import Content, register
from . import needs
from .tracker import LARGE, REAL_BYTES, is_large, tracker

#: Both of PyTorch's formats start with the names of their tensors.
_NAMES_BYTES = 64 << 10


def _map_if_weights(descriptor: int) -> mmap.mmap | None:
    """Data sets come in the same formats, but do not name their tensors as modules do."""
    if os.fstat(descriptor).st_size < REAL_BYTES:
        return None
    is_weights = b".weight" in os.pread(descriptor, _NAMES_BYTES, 0)
    return mmap.mmap(descriptor, 0, flags=pages.PRIVATE) if is_weights else None


def _from_file(original: Around, filename: Any, shared: bool = False, nbytes: int = 0) -> Any:
    """Behind safetensors and `torch.load(mmap=True)`, whose tensors are slices of the result."""
    if not shared and nbytes >= REAL_BYTES and os.path.isfile(filename):
        with open(filename, "rb") as file:
            mapping = _map_if_weights(file.fileno())
        if mapping:
            whole = torch.frombuffer(mapping, dtype=torch.uint8, count=nbytes)
            tracker.mark_checkpoint(mapping, whole.data_ptr())
            return whole.untyped_storage()
    return original(filename, shared, nbytes)


class _Reader:
    """Gives `torch.load` the large records of its archive without reading them."""

    def __init__(self, archive: Any, mapping: mmap.mmap) -> None:
        self._archive, self._mapping = archive, mapping

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def get_storage_from_record(self, name: str, size: int, kind: Any) -> Any:
        if size < LARGE:
            return self._archive.get_storage_from_record(name, size, kind)
        offset = self._archive.get_record_offset(name)
        record = torch.frombuffer(self._mapping, dtype=torch.uint8, count=size, offset=offset)
        tracker.mark(record, Content.MAPPED)
        return record


def _open_archive(original: Around, opener: Any, file: Any) -> None:
    original(opener, file)
    try:
        mapping = _map_if_weights(file.fileno())
        records = zipfile.ZipFile(mapping).infolist() if mapping else []  # type: ignore[call-overload]
    except (AttributeError, OSError, zipfile.BadZipFile):  # It is in memory, or remote.
        return
    if mapping and all(record.compress_type == zipfile.ZIP_STORED for record in records):
        opener.file_like = _Reader(opener.file_like, mapping)


def is_hole(storage: Any) -> bool:
    is_storage = isinstance(storage, torch.UntypedStorage)
    return is_storage and register.of_storage(storage) in (Content.BLANK, Content.LOST)


class _HoleFinder(pickle.Pickler):
    has_found = False

    def persistent_id(self, value: Any) -> Any:
        if not torch.is_storage(value):
            return None
        self.has_found |= is_hole(getattr(value, "_untyped_storage", value))
        return 0


def _has_holes(value: Any) -> bool:
    with open(os.devnull, "wb") as nowhere:
        finder = _HoleFinder(nowhere)
        try:
            finder.dump(value)
        except Exception:  # The script may have a pickler that can do more.
            return True
    return finder.has_found


def _save(original: Around, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    needs.before_saving(f, lambda: _has_holes(obj))
    return original(obj, f, *args, **kwargs)


def save_safetensors(
    original: Around, tensors: Mapping[str, Tensor], filename: Any, metadata: Any = None
) -> Any:
    from safetensors.torch import _TYPES

    def has_values(tensor: Tensor) -> bool:
        return not (is_large(tensor) and is_hole(tensor.untyped_storage()))

    names = {dtype: name for name, dtype in _TYPES.items()}
    is_plain = all(isinstance(each, Tensor) and each.dtype in names for each in tensors.values())
    has_holes = is_plain and not all(map(has_values, tensors.values()))
    needs.before_saving(filename, lambda: has_holes)
    if not has_holes:
        return original(tensors, filename, metadata)
    # The widest types come first, so that every tensor is aligned.
    ordered = sorted(tensors.items(), key=lambda named: -named[1].element_size())
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, tensor in ordered:
        start, end = end, end + tensor.nbytes
        kind = {"dtype": names[tensor.dtype], "shape": list(tensor.shape)}
        header[name] = {**kind, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(filename, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, tensor in ordered:
            if has_values(tensor):
                on_host = tensor.detach().cpu().contiguous()
                file.write(ctypes.string_at(on_host.data_ptr(), on_host.nbytes))
            else:
                file.seek(tensor.nbytes, os.SEEK_CUR)
        file.truncate()
    return None


def map_when_loading() -> None:
    wrap(torch.UntypedStorage, "from_file", _from_file)
    wrap(torch.serialization._open_zipfile_reader, "__init__", _open_archive)


def guard_saving() -> None:
    wrap(torch, "save", _save)
