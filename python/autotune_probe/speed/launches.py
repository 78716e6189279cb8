"""The cost of a Triton kernel, of which only the arguments are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..tensors.host_view import on_host
from .costs import Cost, attention_flops, moving, precision_of, shards_in, size_of


def launch_cost(arguments: Sequence[Any]) -> Cost:
    """It is taken to pass over each tensor once."""
    return moving("streaming", sum(map(size_of, shards_in(arguments))))


def generated_launch_cost(names: Sequence[str], arguments: Sequence[Any]) -> Cost:
    """Inductor's names say what is both read and written, and which templates multiply."""
    given = dict(zip(names, arguments))
    twice = [value for name, value in given.items() if name.startswith("in_out_ptr")]
    cost = launch_cost([*arguments, *twice])
    if "arg_Q" in given and "arg_KV_NUM_BLKS" in given:
        query = given["arg_Q"]
        keys = given["arg_K"].shape[-2] * _share_attended(given)
        flops = attention_flops(query, keys, is_backward="arg_DO" in given)
        return Cost("flash_attention", precision_of(query), 1, flops, cost.bytes)
    if "arg_A" in given and "arg_B" in given:
        flops = 2 * given["arg_A"].numel() * given["arg_B"].shape[-1]
        return Cost("matmul", precision_of(given["arg_A"]), 1, flops, cost.bytes)
    return cost


def _share_attended(given: dict[str, Tensor]) -> float:
    """Of flex attention's blocks. A mask too large to be computed is taken to be causal."""
    counts = [given.get(name) for name in ("arg_KV_NUM_BLKS", "arg_FULL_KV_NUM_BLKS")]
    blocks = sum(int(on_host(each).sum()) for each in counts if each is not None and each.numel())
    return blocks / given["arg_KV_IDX"].numel() if blocks else 0.5
