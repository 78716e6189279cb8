"""Lets a trial run on after it has run out of memory, so that it shows its whole peak.

The phantom then keeps the budget in the place of PyTorch's cap. It refuses a request once, which
has PyTorch release its cache as it would under the cap, and grants it when PyTorch asks again.
"""

from __future__ import annotations

import ctypes
import os

from ..trial import Trial

#: With these the allocator may ask a third time, or acts on its cap before it is reached.
ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


class Overdraft:
    def __init__(self) -> None:
        self._granted: ctypes.c_size_t | None = None

    def allow(self, trial: Trial) -> bool:
        """Call it as CUDA starts. Says whether the phantom will keep the budget."""
        has_settings = any(os.environ.get(name) for name in ALLOCATOR_SETTINGS)
        if trial.goes_past_oom and trial.on_phantom and not has_settings:
            os.environ["AUTOTUNE_PHANTOM_SOFT_BYTES"] = str(trial.budget_bytes)
            self._granted = ctypes.c_size_t.in_dll(ctypes.CDLL(None), "autotune_overdraft")
        return self._granted is not None

    def bytes(self) -> int:
        """The size of the request at which a real card would have stopped, or zero."""
        return 0 if self._granted is None else self._granted.value
