"""Describes a model call by all that can change what it allocates."""

from __future__ import annotations

import inspect
import operator
import sys
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as modules

from ..containers import is_code, leaves, parts
from ..patching import Around, is_users, wrap
from ..tensors.host_view import is_readable, on_host

_LARGEST_MASK = 1 << 20
#: Longer text is data, such as a prompt or a file name.
_LONGEST_SETTING = 16
_SETTINGS = (bool, int, float, str, tuple, type(None))
#: The first is followed apart. DDP sets the second in each call, which a coasting one would not.
_NO_SETTINGS = ("training", "require_forward_param_sync")
_training, _trainable = operator.attrgetter("training"), operator.attrgetter("requires_grad")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
_hooks = operator.attrgetter(*_HOOKS)
_bookkeepers: set[str] = set()


def ignore_counts_of(package: str) -> None:
    """For one that keeps its own in a model's attributes."""
    _bookkeepers.add(package)


def count_hooks(module: torch.nn.Module) -> int:
    return sum(map(len, _hooks(module)))


def _is_described_whole(value: Any) -> bool:
    """An empty cache is not the same as none."""
    return isinstance(value, Tensor) or is_code(value) or not parts(value)


class Call:
    def __init__(self, inputs: object, on_phantom: bool) -> None:
        self._on_phantom = on_phantom
        self.tensors: list[Tensor] = []
        #: Kept apart, because most are counters that change nothing.
        self.numbers: list[float] = []
        found = leaves(inputs, _is_described_whole)
        self.inputs = tuple((path, self._describe(leaf, len(path))) for path, leaf in found)

    def _describe(self, value: Any, depth: int) -> Hashable:
        if isinstance(value, Tensor):
            self.tensors.append(value)
            shape = None if value.is_nested else value.shape
            return shape, value.dtype, value.device, value.requires_grad, self._hides(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, (int, float)):
            self.numbers.append(value)
        elif isinstance(value, str):
            return value if depth <= 2 and len(value) <= _LONGEST_SETTING else len(value) // 16
        return type(value).__name__, str(getattr(value, "shape", ""))

    def _hides(self, tensor: Tensor) -> bool:
        """Libraries drop a mask that hides nothing, and then choose other kernels."""
        if tensor.dim() != 2 or tensor.is_floating_point() or tensor.numel() > _LARGEST_MASK:
            return False
        if not is_readable(tensor, self._on_phantom):
            return True
        return not (on_host(tensor) if self._on_phantom else tensor).all()


class ModelStates:
    """Follows what the script changes in its models between calls."""

    def __init__(self) -> None:
        #: Hashes of the attributes that have changed, by their present values.
        self.switches = self.numbers = 0
        #: How often a module has been given a tensor to keep.
        self.tensors_stored = 0
        #: A model and its state, when setting its mode last changed nothing.
        self._left_as_it_was: object = None
        self._parts: weakref.WeakKeyDictionary[Any, tuple[list[Any], list[Tensor], list[Any]]]
        self._parts = weakref.WeakKeyDictionary()

    def install(self) -> None:
        wrap(torch.nn.Module, "__setattr__", self._set)
        wrap(torch.nn.Module, "train", self._train)
        modules.register_module_buffer_registration_hook(self._note_a_tensor)
        modules.register_module_module_registration_hook(lambda *_: self._parts.clear())
        modules.register_module_parameter_registration_hook(lambda *_: self._parts.clear())

    def _train(self, original: Around, module: Any, mode: bool = True) -> Any:
        """Trainers set the mode before each batch, which takes longer than a call that coasts."""
        if module not in self._parts:
            return original(module, mode)
        inner = self._parts[module][0]
        modes = mode, module.training, bytes(map(_training, inner))
        before = weakref.ref(module), modes, self.switches, self.numbers
        if before == self._left_as_it_was:
            return module
        result = original(module, mode)
        # The script's own `train` may go by anything, as to unfreeze a part of its model.
        methods = (inspect.unwrap(kind.train) for kind in {type(it) for it in inner})
        codes = (getattr(method, "__code__", None) for method in methods)
        is_plain = all(code and not is_users(code.co_filename) for code in codes)
        is_same = modes[1:] == (module.training, bytes(map(_training, inner)))
        self._left_as_it_was = before if is_plain and is_same else None
        return result

    def _note_a_tensor(self, *_where: object) -> None:
        self.tensors_stored += 1

    def _set(self, original: Around, module: Any, name: str, value: Any) -> Any:
        if name in _NO_SETTINGS:
            return original(module, name, value)
        if name in _HOOKS:
            self._parts.clear()
        self.tensors_stored += isinstance(value, Tensor)
        old = module.__dict__.get(name, value)
        if old is not value and isinstance(value, _SETTINGS):
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if caller.partition(".")[0] in _bookkeepers:
                return original(module, name, value)
            change = hash((id(module), name, _text(old))) ^ hash((id(module), name, _text(value)))
            if type(value) in (int, float):
                self.numbers ^= change
            else:
                self.switches ^= change
        return original(module, name, value)

    def of(self, model: torch.nn.Module) -> Hashable:
        if model not in self._parts:
            # Without the model itself, which has to be freed when the script drops it.
            inner = list(model.modules())[1:]
            hooks = [table for module in inner for table in _hooks(module)]
            self._parts[model] = inner, list(model.parameters()), hooks
        inner, parameters, hooks = self._parts[model]
        modes = model.training, bytes(map(_training, inner)), bytes(map(_trainable, parameters))
        contexts = torch.is_grad_enabled(), torch.is_autocast_enabled()
        hook_count = count_hooks(model) + sum(map(len, hooks))
        return id(model), modes, self.switches, contexts, hook_count


def _text(value: object) -> str:
    is_plain = isinstance(value, _SETTINGS) and not isinstance(value, tuple)
    is_sizes = isinstance(value, tuple) and all(isinstance(item, int) for item in value)
    return repr(value) if is_plain or is_sizes else ""
