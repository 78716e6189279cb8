"""FlashAttention's two training functions, on the copy of its kernels that is inside PyTorch.

Transformers reads these signatures. Options that do not bear on memory are accepted and ignored.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_HEAD_MULTIPLE = 8


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    causal: bool = False,
    **_options: Any,
) -> Tensor:
    width = q.shape[-1]
    if width % _HEAD_MULTIPLE:
        q, k, v = (torch.nn.functional.pad(x, (0, -width % _HEAD_MULTIPLE)) for x in (q, k, v))
    lengths = (cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k))
    attend = torch.ops.aten._flash_attention_forward
    output: Tensor = attend(q, k, v, *lengths, dropout_p, causal, False)[0]
    return output[..., :width] if width % _HEAD_MULTIPLE else output


def flash_attn_func(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float = 0.0, causal: bool = False, **_options: Any
) -> Tensor:
    return flash_attn_varlen_func(q, k, v, None, None, q.shape[1], k.shape[1], dropout_p, causal)
