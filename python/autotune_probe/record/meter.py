"""Caps PyTorch's allocator at the budget, and reads its peaks."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
from typing import Any

import torch

from ..orders import Orders
from ..patching import Around, wrap
from ..tensors.unpatched import allocator_stats, cards_in_reach
from .outside import Outside

#: A scalar takes a block of 512 bytes.
_ROUNDING = 508
#: With these the allocator may ask a third time, or acts on its cap before it is reached.
ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def _stats(card: int) -> Any:
    stats = allocator_stats(card)
    # cudaMallocAsync does not count what was asked for, but it rounds nothing up either.
    if not stats["requested_bytes"]["all"]["peak"]:
        stats["requested_bytes"] = {"all": dict(stats["allocated_bytes"]["all"])}
    return stats


def _may_be_a_rank() -> bool:
    """Capping a real card opens a context on it, so a rank caps only those that it turns to."""
    in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    return in_group or "LOCAL_RANK" in os.environ or multiprocessing.parent_process() is not None


class Meter:
    def __init__(self, orders: Orders, on_phantom: bool) -> None:
        self._orders, self._on_phantom = orders, on_phantom
        #: For each card: the peaks of tensors and of reserved memory.
        self.cards: dict[int, tuple[int, int]] = {}
        #: The size of the last request that failed.
        self.refused_bytes: int | None = None
        #: False under `backend:cudaMallocAsync`, whose own counters are fewer.
        self.is_native = True
        self._outside = Outside(bool(orders.cards))
        #: By how much the last `level` found the peak above all that have been read.
        self.peak_rise = 0
        self._lap = self.start_up_bytes = self.workspace_bytes = 0
        #: The peaks that the script would read if the meter never reset them.
        self._script_peaks: dict[int, dict[str, int]] = {}
        #: The size of the request at which a real card would have stopped, or zero.
        self.overdraft = ctypes.c_size_t()
        self._capped: set[int] = set()
        self._set_fraction = torch._C._cuda_setMemoryFraction
        self._reset_peaks = torch._C._cuda_resetPeakMemoryStats
        wrap(torch._C, "_cuda_setMemoryFraction", self._set_lower_fraction)
        wrap(torch._C, "_cuda_resetPeakMemoryStats", self._read_before_reset)
        wrap(torch._C, "_cuda_memoryStats", self._stats_for_the_script)
        wrap(torch._C, "_cuda_clearCublasWorkspaces", self._count_workspaces)
        if not on_phantom:
            wrap(torch._C, "_cuda_setDevice", self._cap_chosen_card)
            wrap(torch.nn.Module, "to", self._cap_models_card)
            wrap(torch.nn.Module, "cuda", self._cap_models_card)
        torch.cuda._lazy_call(self._start)

    def _start(self) -> None:
        self.is_native = torch.cuda.get_allocator_backend() == "native"
        if self.is_native:
            observe = torch._C._cuda_attach_out_of_memory_observer  # type: ignore[attr-defined]
            observe(self._note_refusal)
        cards = range(torch._C._cuda_getDeviceCount())
        has_settings = any(os.environ.get(name) for name in ALLOCATOR_SETTINGS)
        if self._orders.goes_past_oom and self._on_phantom and not has_settings:
            # The phantom keeps the budget in the place of PyTorch's cap. It refuses a request once,
            # so that PyTorch releases its cache as under the cap, and grants it when asked again.
            os.environ["AUTOTUNE_PHANTOM_SOFT_BYTES"] = str(self._orders.budget_bytes)
            self.overdraft = ctypes.c_size_t.in_dll(ctypes.CDLL(None), "autotune_overdraft")
            self._capped.update(cards)
        elif self._on_phantom or len(cards) == 1 or not _may_be_a_rank():
            for card in cards:
                self._cap(card)

    def _cap_chosen_card(self, original: Around, card: int) -> None:
        original(card)
        if card in cards_in_reach() and card not in self._capped:
            self._cap(card)

    def _cap_models_card(self, original: Around, /, *args: Any, **kwargs: Any) -> Any:
        moved = original(*args, **kwargs)
        if len(self._capped) < len(cards_in_reach()):
            self.read()
        return moved

    def _cap(self, card: int, fraction: float = 1.0) -> None:
        total = torch.cuda.get_device_properties(card).total_memory
        self._capped.add(card)
        with torch.cuda.device(card):
            # PyTorch multiplies back and rounds down, hence the half byte.
            self._set_fraction(min(fraction, (self._orders.budget_bytes + 0.5) / total), card)

    def _set_lower_fraction(self, _original: Around, fraction: float, card: int) -> None:
        self._cap(card, fraction)

    def _read_before_reset(self, original: Around, card: int) -> None:
        self.read()
        self._script_peaks.pop(card, None)
        original(card)

    def _stats_for_the_script(self, original: Around, card: int) -> Any:
        stats = original(card)
        for name, peak in self._script_peaks.get(card, {}).items():
            stats[name]["all"]["peak"] = max(stats[name]["all"]["peak"], peak)
        return stats

    def _note_refusal(self, _card: int, size: int, _cap: int, _free: int) -> None:
        self.refused_bytes = size

    def may_have_refused(self) -> bool:
        """Tells the allocator's own OOM error from one that a library makes up."""
        return self.refused_bytes is not None or not self.is_native

    def read(self) -> None:
        for card in cards_in_reach():
            stats = _stats(card)
            tensors = stats["requested_bytes"]["all"]["peak"]
            reserved = stats["reserved_bytes"]["all"]["peak"]
            before = self.cards.get(card, (0, 0))
            self.cards[card] = (max(before[0], tensors), max(before[1], reserved))
            self._lap = max(self._lap, tensors)
            if reserved and card not in self._capped:
                self._cap(card)
            if reserved:
                self._outside.read(
                    card, stats["reserved_bytes"]["all"]["current"], self.cards[card][1]
                )

    def lap(self) -> int:
        """The peak of tensors on the fullest card since the last call."""
        self.read()
        for card in cards_in_reach():
            stats = self._stats_for_the_script(_stats, card)
            names = ("allocated_bytes", "reserved_bytes")
            self._script_peaks[card] = {name: stats[name]["all"]["peak"] for name in names}
            self._reset_peaks(card)
        peak, self._lap = self._lap, 0
        return peak

    def live(self) -> list[int]:
        return [_stats(card)["requested_bytes"]["all"]["current"] for card in cards_in_reach()]

    def allocated(self) -> int:
        """All the bytes that have been asked for so far, freed or not."""
        return sum(_stats(card)["requested_bytes"]["all"]["allocated"] for card in cards_in_reach())

    def level(self) -> int:
        """Live memory on the fullest card, with room for each tensor's rounding."""
        level = self.peak_rise = 0
        for card in cards_in_reach():
            stats = _stats(card)
            tensors, blocks = stats["requested_bytes"]["all"], stats["allocation"]["all"]
            level = max(level, tensors["current"] + blocks["current"] * _ROUNDING)
            self.peak_rise = max(self.peak_rise, tensors["peak"] - self.cards.get(card, (0, 0))[0])
        return level

    def pinned(self) -> int:
        """The free bytes in segments that also hold a tensor, on the card that has most."""
        return max(
            (_stats(it)["inactive_split_bytes"]["all"]["current"] for it in cards_in_reach()),
            default=0,
        )

    def peak(self) -> int:
        """Of tensors, as of the last reading."""
        return max((tensors for tensors, _ in self.cards.values()), default=0)

    def has_run_out(self) -> bool:
        if self._orders.has_cudnn_plans:
            return False  # PyTorch takes the next plan when a workspace does not fit.
        return any(_stats(card)["num_ooms"] for card in cards_in_reach())

    def note_start_up(self) -> None:
        self.read()
        self.start_up_bytes = self._lap

    def release_workspaces(self) -> None:
        """Learns how much cuBLAS holds on the fullest card. PyTorch counts that as tensors."""
        if self.live():
            torch._C._cuda_clearCublasWorkspaces()

    def _count_workspaces(self, original: Around) -> None:
        """The script may release them first, as Lightning does when it ends."""
        before = self.live()
        original()
        released = (held - left for held, left in zip(before, self.live()))
        self.workspace_bytes = max([self.workspace_bytes, *released])
