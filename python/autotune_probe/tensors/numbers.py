"""A Python number in a traced graph is a tensor, which a dispatch mode gets back as the number."""

from __future__ import annotations

from typing import Any

import torch

_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def as_tensors(operation: Any, args: Any) -> Any:
    """Restores such tensors for an operation on one, as TorchScript's optimizer runs."""
    if not args or type(args[0]) not in _DTYPES:
        return args
    if torch._C._should_allow_numbers_as_tensors(operation.overloadpacket.__name__):
        return args
    return [
        torch.tensor(value, dtype=_DTYPES[type(value)], device="cpu")
        if type(value) in _DTYPES and isinstance(wanted.type, torch.TensorType)
        else value
        for value, wanted in zip(args, operation._schema.arguments)
    ]
