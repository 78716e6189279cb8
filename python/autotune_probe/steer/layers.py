"""Within one call of a model, a layer that is like an earlier one runs without values.

Most of a deep model repeats its first block, whatever the size of the inputs. Every layer still
allocates, so only the values of its outputs are taken from the earlier one.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from ..patching import pause_tracing, resume_tracing
from ..tensors.unpatched import is_in_backward
from ..values import contents, dispatch
from ..values.blanks import Content
from .calls import ModelStates, count_hooks
from .repeats import Watched
from .stand_ins import StandIn, Unsupported, keeps_values


class _Unlike(Exception):
    """An input that no earlier layer can answer for."""


class Layers:
    def __init__(self, states: ModelStates) -> None:
        self._states = states
        self._model = self._switches = 0
        self._builds: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._numbers: dict[Hashable, int] = {}
        #: By build and inputs. `None` for those that need their values.
        self._earlier: dict[Hashable, tuple[Watched, StandIn] | None] = {}

    def begin(self, model: torch.nn.Module) -> None:
        """For each call that runs."""
        if self._switches != self._states.switches:
            self._switches = self._states.switches
            self._builds.clear()
        self._model, self._earlier = id(model), {}

    def _build_of(self, module: torch.nn.Module) -> int:
        """The same number for modules that are built alike."""
        if (build := self._builds.get(module)) is None:
            inner = [self._build_of(it) for it in module._modules.values() if it is not None]
            outline = _outline(module), *inner
            build = self._builds[module] = self._numbers.setdefault(outline, len(self._numbers))
        return build

    def call(self, layer: torch.nn.Module, args: Any, kwargs: Any, run: Callable[[], Any]) -> Any:
        """For where `dispatch.may_go_without_values`."""
        if id(layer) == self._model:
            self._earlier = {}  # As for each token of `generate`.
        tracer, inputs = pause_tracing(), list[int]()
        try:
            contexts = torch.is_grad_enabled(), torch.is_autocast_enabled()
            # Recomputation stops at the last tensor that is needed, so its work is its own.
            modes = layer.training, contexts, is_in_backward()
            key = self._build_of(layer), modes, _described([args, *kwargs.items()], inputs)
        except _Unlike:
            key = None
        finally:
            resume_tracing(tracer)
        if key is None:
            return run()
        if key not in self._earlier:
            return self._watch(key, inputs, run)
        earlier = self._earlier[key]
        if not (earlier and earlier[0].may_repeat()):
            return run()
        output = earlier[0].repeat(run)
        with dispatch.suspended():
            earlier[1].fill(output)
        return output

    def _watch(self, key: Hashable, inputs: list[int], run: Callable[[], Any]) -> Any:
        watched, stored = Watched(), self._states.tensors_stored
        output = watched.watch(run)
        self._earlier[key] = None
        keeps_to_itself = not watched.spreads_stand_ins and stored == self._states.tensors_stored
        if keeps_to_itself and not watched.reads_values:
            with dispatch.suspended():
                try:
                    if _is_only_stand_ins(output, inputs):
                        self._earlier[key] = watched, StandIn(output, on_phantom=True)
                except Unsupported:
                    pass
        return output


def _outline(module: torch.nn.Module) -> Hashable:
    """Without its numbers, since each layer may know its place or have its own rate of dropout."""
    settings = [
        (name, value if type(value) in (bool, str) else repr(value))
        for name, value in vars(module).items()
        if type(value) in (bool, str) or (type(value) in (tuple, list) and _are_sizes(value))
    ]
    # A lazy module's parameter refuses most questions.
    with torch._C.DisableTorchFunction():
        tensors = itertools.chain(module._parameters.values(), module._buffers.values())
        forms = [
            (it.shape, it.dtype, it.device, it.requires_grad) for it in tensors if it is not None
        ]
    return type(module), *settings, *forms, count_hooks(module)


def _are_sizes(values: Any) -> bool:
    return all(type(value) is int for value in values)


def _described(value: Any, tensors: list[int]) -> Hashable:
    """It does not look into objects: a cache differs for each layer, though not for its work."""
    if isinstance(value, Tensor):
        is_plain = type(value) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(value)
        if not (is_plain and value.is_cuda) or value.is_nested or torch._C._is_tracing():
            raise _Unlike
        tensors.append(id(value))
        return value.shape, value.dtype, value.requires_grad, contents.of(value)
    if type(value) in (list, tuple):
        return tuple([_described(item, tensors) for item in value])
    return value if type(value) in (bool, str) else id(type(value))


def _is_only_stand_ins(output: Any, inputs: list[int]) -> bool:
    """Real values, masks and choices would decide sizes later on."""
    if type(output) in (list, tuple):
        return all(_is_only_stand_ins(item, inputs) for item in output)
    if type(output) is not Tensor:
        return output is None
    if id(output) in inputs:
        return True
    if not (output.is_cuda and output.is_floating_point() and torch._C._has_storage(output)):
        return False
    content = contents.of(output)
    return content is Content.BLANK or (content is Content.DERIVED and keeps_values(output))
