"""Finds the tensors that models and optimizers hold, and names the models' modules."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch

WEIGHTS, GRADIENTS, OPTIMIZER = "weights", "gradients", "optimizer"

#: What DDP, FSDP, checkpointing, `torch.compile` and peft add to a module's path.
_WRAPPERS = re.compile(r"(^|(?<=\.))(module|_orig_mod|_\w+_wrapped_module|base_model\.model)(\.|$)")
_INDEX = re.compile(r"(^|(?<=\.))\d+(?=\.|$)")


def addresses(value: Any) -> Iterator[int]:
    """Those of the tensors on a card that are in `value`, or that it wraps."""
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from addresses(item)
    elif hasattr(value, "__tensor_flatten__"):
        yield from addresses([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    elif isinstance(value, torch.Tensor) and value.is_cuda and torch._C._has_storage(value):
        yield value.untyped_storage().data_ptr()


def _with_companions(weight: Any) -> list[Any]:
    """DeepSpeed keeps a weight's shard beside it, and bitsandbytes its scales."""
    scales = getattr(getattr(weight, "quant_state", None), "absmax", None)
    return [weight, getattr(weight, "ds_tensor", None), scales]


def _count(weight: Any) -> int:
    """Before it was packed or sharded."""
    packed = getattr(weight, "quant_state", None)
    shape = getattr(packed, "shape", None) or weight.shape
    return int(getattr(weight, "ds_numel", None) or torch.Size(shape).numel())


def _gradient(weight: torch.Tensor) -> torch.Tensor | None:
    return weight.grad if weight.is_leaf else None


class Holdings:
    """Its fields are those of `Step` in `src/script/trace/peak.rs`."""

    def __init__(self, models: Iterable[torch.nn.Module], optimizers: Iterable[Any]) -> None:
        #: By address: the tensor's kind, and the `id` of its module if it has one.
        self.labels: dict[int, tuple[str, int | None]] = {}
        #: By `id`: the module's name, which repeated layers share.
        self.names: dict[int, str] = {}
        owners: dict[int, int] = {}
        weights: dict[int, torch.Tensor] = {}
        for module in self._name(list(models)):
            for weight in module.parameters(recurse=False):
                if owners.setdefault(id(weight), id(module)) == id(module):
                    weights[id(weight)] = weight
                    self._label(_with_companions(weight), WEIGHTS, id(module))
                    self._label(_gradient(weight), GRADIENTS, id(module))
            self._label(list(module.buffers(recurse=False)), WEIGHTS, id(module))
        for optimizer in optimizers:
            for weight in (each for group in optimizer.param_groups for each in group["params"]):
                owner = owners.get(id(weight))
                self._label(weight, WEIGHTS, owner)
                self._label(_gradient(weight), GRADIENTS, owner)
                self._label(optimizer.state.get(weight), OPTIMIZER, owner)
        self.total_parameters = sum(map(_count, weights.values()))
        self.trainable_parameters = sum(_count(it) for it in weights.values() if it.requires_grad)

    def _label(self, value: Any, kind: str, owner: int | None) -> None:
        for address in addresses(value):
            self.labels.setdefault(address, (kind, owner))

    def _name(self, models: list[torch.nn.Module]) -> list[torch.nn.Module]:
        inner = {id(part) for model in models for part in list(model.modules())[1:]}
        outermost = [model for model in models if id(model) not in inner]
        alike: dict[tuple[str, str], list[tuple[str, torch.nn.Module]]]
        alike = collections.defaultdict(list)
        for model in outermost:
            for path, module in model.named_modules(prefix=type(model).__name__):
                path = _WRAPPERS.sub("", path).rstrip(".")
                if len(outermost) == 1:
                    path = path.partition(".")[2] or type(module).__name__
                alike[_INDEX.sub("*", path), type(module).__name__].append((path, module))
        for (pattern, kind), members in alike.items():
            for path, module in members:
                name = pattern if len(members) > 1 else path
                is_numbered = pattern.endswith("*")
                self.names.setdefault(id(module), f"{name} ({kind})" if is_numbered else name)
        return [module for members in alike.values() for _, module in members]
