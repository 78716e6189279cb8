"""The arithmetic and the memory traffic of one operation, which are the same on every card."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..tensors.operations import Kind, kind_of, tensors_in


class Cost(NamedTuple):
    #: A value of `KernelKind` in `src/record/work.rs`.
    kind: str
    #: A value of `Precision`, likewise.
    precision: str
    launches: int
    flops: float
    bytes: float


class Operands(NamedTuple):
    name: str
    #: By the names of the operation's schema.
    arguments: dict[str, Any]
    read: list[Tensor]
    written: list[Tensor]

    def traffic(self) -> int:
        return sum(map(size_of, self.read + self.written))


_PRECISIONS = {torch.float64: "fp64", torch.float16: "fp16", torch.bfloat16: "bf16"}
#: Tensor cores load this many bytes at a time.
_ALIGNMENT = 16
#: They only write their first argument, or only look at its shape.
_NOT_READING = ("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_")
#: They read as much of their table as they return.
_GATHERING = ("embedding", "index", "index_select", "gather", "nll_loss_forward")
#: Their results may be laid out like their inputs, but they do not go element by element.
_ALONG_AN_AXIS = ("softmax", "norm", "sum", "mean", "sort", "scatter", "index")
_MATMULS = "mm bmm addmm baddbmm addbmm _addmm_activation _scaled_mm _int_mm"


def shards_in(value: Any) -> list[Tensor]:
    return [getattr(tensor, "_local_tensor", tensor) for tensor in tensors_in(value)]


def size_of(tensor: Tensor) -> int:
    """An expanded axis is read once."""
    lengths = (length for length, stride in zip(tensor.shape, tensor.stride()) if stride)
    return math.prod(lengths) * tensor.element_size()


def precision_of(tensor: Tensor, library: Any = None) -> str:
    """`library` has the switch that allows TF32."""
    if tensor.element_size() == 1:
        return "fp8"
    if tensor.dtype is not torch.float32 or library is None:
        return _PRECISIONS.get(tensor.dtype, "fp32")
    # From PyTorch 2.9 on, reading the older switch fails once a script has set the newer.
    newer = getattr(getattr(library, "conv", library), "fp32_precision", None)
    return "tf32" if (newer == "tf32" if newer else library.allow_tf32) else "fp32"


def moving(kind: str, size: float, launches: int = 1) -> Cost:
    return Cost(kind, "fp32", launches, 0, size)


def costs_of(operation: Any, args: Any, kwargs: Any, result: Any) -> Sequence[Cost]:
    rule = _rule_for(operation)
    if rule is None:
        return ()
    schema = operation._schema
    arguments = {wanted.name: value for wanted, value in zip(schema.arguments, args)} | kwargs
    changed = [
        each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write
    ]
    written = shards_in([arguments.get(name) for name in changed] if changed else result)
    name = operation._opname
    is_blind = name in _NOT_READING or name.endswith("_like") or name.startswith("new_")
    unread = ("out", "self") if is_blind else ("out",)
    read = shards_in([value for key, value in arguments.items() if key not in unread])
    if not any(tensor.is_cuda for tensor in read + written):
        return ()
    return rule(Operands(name, arguments, read, written))


@functools.cache
def _rule_for(operation: Any) -> Callable[[Operands], Sequence[Cost]] | None:
    if kind_of(operation) in (Kind.PLAIN, Kind.EMPTY, Kind.SKIPPED):
        return None
    name = operation._opname
    if name in _MATMULS.split():
        return _matmul
    if name == "gemm_4bit":
        return _quantized_matmul
    if name in ("convolution", "_convolution", "convolution_backward"):
        return _convolution
    if "attention" in name and any(word in name for word in ("flash", "efficient", "cudnn")):
        return _attention
    if "batch_norm" in name:
        return _batch_norm
    if name in ("copy_", "_to_copy"):
        return _copy
    if name.startswith(("_foreach", "_fused", "_amp")):
        return lambda operands: [moving("streaming", operands.traffic())]
    if name in _GATHERING:
        return lambda operands: [moving("irregular", 2 * sum(map(size_of, operands.written)))]
    if any(word in name for word in _ALONG_AN_AXIS):
        return lambda operands: [moving("irregular", operands.traffic())]
    return _pointwise


def _pointwise(operands: Operands) -> Sequence[Cost]:
    """PyTorch loads whole vectors only where all the tensors are laid out alike."""
    tensors = [each for each in operands.read + operands.written if each.dim()]
    layouts = {tuple(it for it in zip(t.shape, t.stride()) if it[0] > 1) for t in tensors}
    return [moving("streaming" if len(layouts) <= 1 else "irregular", operands.traffic())]


def _copy(operands: Operands) -> Sequence[Cost]:
    if all(tensor.is_cuda for tensor in operands.read + operands.written):
        return _pointwise(operands)
    # A copy that does not block is taken to overlap with the kernels.
    is_waited_for = not operands.arguments.get("non_blocking")
    return [moving("transfer", size_of(operands.written[0]) * is_waited_for)]


def _batch_norm(operands: Operands) -> Sequence[Cost]:
    """It reads its input once for the statistics, and again for the result."""
    again = sum(size_of(tensor) for tensor in operands.read if tensor.dim() > 1)
    return [moving("batch_norm", operands.traffic() + again)]


def _is_aligned(matrix: Tensor) -> bool:
    return max(matrix.stride()[-2:]) * matrix.element_size() % _ALIGNMENT == 0


def _matmul(operands: Operands) -> Sequence[Cost]:
    matrices = [tensor for tensor in operands.read if tensor.dim() > 1]
    left, right = matrices[:2] if operands.name == "_scaled_mm" else matrices[-2:]
    flops = 2 * left.numel() * right.shape[-1]
    is_aligned = all(map(_is_aligned, (left, right, operands.written[0])))
    precision = precision_of(left, torch.backends.cuda.matmul)
    kind = "matmul" if is_aligned or precision == "fp32" else "unaligned_matmul"
    return [Cost(kind, precision, 1, flops, operands.traffic())]


def _quantized_matmul(operands: Operands) -> Sequence[Cost]:
    """For more than a few rows, bitsandbytes unpacks the weights and then multiplies."""
    left, result = operands.read[0], operands.written[0]
    weights = left.shape[-1] * result.shape[-1] * left.element_size()
    flops = 2 * left.numel() * result.shape[-1]
    precision = precision_of(left, torch.backends.cuda.matmul)
    return [
        moving("irregular", weights),
        Cost("matmul", precision, 1, flops, operands.traffic() + weights),
    ]


def _convolution(operands: Operands) -> Sequence[Cost]:
    given = operands.arguments
    image, weight = given["input"], given["weight"]
    result = given["grad_output"] if "grad_output" in given else operands.written[0]
    # Backward has one pass for the input's gradient and one for the weight's.
    passes = sum(given.get("output_mask", [True])[:2])
    flops = 2 * (image if given["transposed"] else result).numel() * math.prod(weight.shape[1:])
    size = size_of(image) + size_of(weight) + size_of(result)
    precision = precision_of(weight, torch.backends.cudnn)
    if given["groups"] == 1:
        kind = "convolution"
    else:
        kind = "depthwise_convolution" if weight.shape[1] == 1 else "grouped_convolution"
    costs = [Cost(kind, precision, passes, passes * flops, passes * size)]
    is_channels_last = any(each.stride(1) == 1 < each.stride(-1) for each in (image, weight))
    if kind != "depthwise_convolution" and not is_channels_last:
        costs.append(Cost("layout_change", precision, 0, 0, 2 * passes * size))
    return costs


def attention_flops(query: Tensor, keys: float, is_backward: bool) -> float:
    """Forward has two products. Backward has five, since it makes the scores again."""
    return 2 * query.numel() * keys * (5 if is_backward else 2)


def _attention(operands: Operands) -> Sequence[Cost]:
    given = operands.arguments
    query, key = (shards_in(given[name])[0] for name in ("query", "key"))
    if operands.name.startswith("_scaled_dot_product"):
        keys = key.shape[-2]
    else:
        # The packed form gives the longest sequence.
        keys = given.get("max_k") or given.get("max_seqlen_k") or key.shape[1]
    is_causal = given.get("is_causal") or given.get("custom_mask_type")
    flops = attention_flops(query, keys / 2 if is_causal else keys, "backward" in operands.name)
    kind = "efficient_attention" if "efficient" in operands.name else "flash_attention"
    return [Cost(kind, precision_of(query), 1, flops, operands.traffic())]
