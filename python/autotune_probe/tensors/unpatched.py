"""What the probe asks of PyTorch for itself, bound before it patches the script's way there."""

from __future__ import annotations

import torch

allocator_stats = torch._C._cuda_memoryStats
is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def cards_in_reach() -> range:
    """None until CUDA has started, and none in a fork."""
    return range(torch._C._cuda_getDeviceCount() if torch.cuda.is_initialized() else 0)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0
