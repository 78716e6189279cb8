"""On the phantom GPU a Triton kernel is neither compiled nor run. The code around it allocates."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    if not adapter.surroundings.on_phantom:
        return
    adapter.replace("triton.backends.nvidia.driver", "CudaUtils", lambda _compiled: _Utilities)
    adapter.wrap("triton.runtime.jit", "JITFunction.run", _launch)
    adapter.wrap("triton.testing", "do_bench", _time_once)
    adapter.wrap("triton.runtime.autotuner", "Autotuner.check_disk_cache", _tune_without_cache)


class _Utilities:
    """Triton's own need a C compiler and NVIDIA's driver."""

    def get_device_properties(self, device: int) -> dict[str, int]:
        import torch

        card: Any = torch.cuda.get_device_properties(device)
        return {
            "max_shared_mem": getattr(card, "shared_memory_per_block_optin", 48 << 10),
            "max_num_regs": card.regs_per_multiprocessor,
            "multiprocessor_count": card.multi_processor_count,
            "warpSize": 32,
            # These only turn times into rates.
            "sm_clock_rate": 1,
            "mem_clock_rate": 1,
            "mem_bus_width": 1,
        }


class _Kernel:
    """What a launch returns. Persistent kernels size their grid by it, and launch through it."""

    n_regs, n_spills = 32, 0
    metadata = SimpleNamespace(shared=1, num_warps=4, num_stages=1)

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, _grid: object) -> Around:
        return lambda *args, **kwargs: _launch(None, None, *args, **kwargs)


def _launch(_compile_and_run: object, _function: object, *args: Any, **kwargs: Any) -> _Kernel:
    from ..values.kernels import note_launch

    note_launch([*args, *kwargs.values()])
    return _Kernel()


def _time_once(original: Around, function: Around, *args: Any, **kwargs: Any) -> Any:
    """The autotuner still takes its buffers, and every configuration ties."""
    return original(function, 0, 0, *args[2:], **_without(kwargs, "warmup", "rep"))


def _without(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def _tune_without_cache(_cached: Around, _tuner: Any, _key: Any, _all: Any, tune: Around) -> bool:
    """A real card must not inherit these timings."""
    tune()
    return False
