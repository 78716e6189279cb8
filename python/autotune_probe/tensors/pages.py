"""Host memory that has never been written reads as zeros, and takes no RAM."""

from __future__ import annotations

import ctypes
import mmap
from ctypes import c_int, c_long, c_size_t, c_void_p
from typing import Any

import torch

#: Linux's values, which `mmap` does not name in every Python.
_FIXED, _NO_RESERVE = 0x10, 0x4000
#: With reserved pages, Linux would refuse to map, or to fork, more than the machine has.
PRIVATE = mmap.MAP_PRIVATE | _NO_RESERVE

_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
_libc.madvise.argtypes = (c_void_p, c_size_t, c_int)
_libc.mincore.argtypes = (c_void_p, c_size_t, c_void_p)


def release_freed() -> None:
    _libc.malloc_trim(0)


def untouched_pinned_bytes() -> int:
    """On a card they would take RAM, whether or not they were used."""
    count: Any = getattr(_libc, "autotune_untouched_pinned_bytes", None)
    if not count:
        return 0
    count.restype = c_size_t
    return int(count())


def whole_pages(storage: torch.UntypedStorage) -> range:
    start, size = storage.data_ptr(), mmap.PAGESIZE
    return range(-(-start // size) * size, (start + storage.nbytes()) // size * size, size)


def renew(pages: range) -> None:
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, PRIVATE | mmap.MAP_ANONYMOUS | _FIXED
    _libc.mmap(pages.start, pages.stop - pages.start, access, flags, -1, 0)


def zero(storage: torch.UntypedStorage) -> None:
    """Hands back what pages it can. On the host, `malloc` may have given some that were in use."""
    start, pages = storage.data_ptr(), whole_pages(storage)
    if not pages:
        ctypes.memset(start, 0, storage.nbytes())
        return
    if storage.is_cuda:
        _libc.madvise(pages.start, pages.stop - pages.start, mmap.MADV_DONTNEED)
    else:
        renew(pages)
    ctypes.memset(start, 0, pages.start - start)
    ctypes.memset(pages.stop, 0, start + storage.nbytes() - pages.stop)


def are_untouched(pages: range) -> bool:
    """Linux maps a page when it is first read, just as when it is first written."""
    resident = ctypes.create_string_buffer(len(pages))
    failed = _libc.mincore(pages.start, len(pages) * pages.step, resident)
    return not failed and not resident.raw.strip(b"\0")


def reads_as_zeros(storage: torch.UntypedStorage) -> bool:
    """For one on the phantom. False may also mean that it has only been read."""
    start, pages = storage.data_ptr(), whole_pages(storage)
    if not pages or not are_untouched(pages):
        return False
    head = ctypes.string_at(start, pages.start - start)
    tail = ctypes.string_at(pages.stop, start + storage.nbytes() - pages.stop)
    return not (head + tail).strip(b"\0")


def are_unwritten(storage: torch.UntypedStorage) -> bool:
    # Memory that PyTorch did not allocate may be a file that has yet to be read.
    return storage.resizable() and are_untouched(whole_pages(storage))
