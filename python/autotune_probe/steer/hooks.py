"""Follows the script's model calls, backward passes and optimizer steps, and lets them coast."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from ..patching import Around, pause_tracing, resume_tracing, wrap, wrap_if_there
from ..record.progress import STEADY_STEPS, Progress
from ..tensors.unpatched import is_compiling
from ..values import dispatch
from ..values.weights import needs
from .coasting import Coaster
from .course import Course
from .cuda_graphs import CudaGraphs
from .decoding import Decoding
from .ending import Ending
from .layers import Layers
from .repeats import Watched

#: Before the phantom wraps it.
_plain_backward = torch.autograd.backward


class Steering(NamedTuple):
    """The parts that adapters work with."""

    progress: Progress
    coaster: Coaster
    hooks: Hooks
    rehearses: bool


class Hooks:
    def __init__(
        self, progress: Progress, course: Course, ending: Ending, model_runs: Callable[[], None]
    ) -> None:
        self._progress, self._course, self._ending = progress, course, ending
        self._coaster, self._anatomy = course.coaster, progress.anatomy
        self._model_runs = model_runs
        self._in_call = self._in_backward = False
        self._layers = Layers(self._coaster.states)
        self.decoding = Decoding(progress.meter, course.shortcuts)
        self._updates: weakref.WeakKeyDictionary[Any, Watched] = weakref.WeakKeyDictionary()

    def follow_calls(self) -> None:
        plain_call = torch.nn.Module._call_impl

        def compile_in_place(_original: Around, module: Any, *args: Any, **kwargs: Any) -> None:
            """Keeps the probe outside the compiled call, where `fullgraph` would refuse it."""
            compiled = torch.compile(plain_call.__get__(module), *args, **kwargs)
            module._compiled_call_impl = functools.partial(
                self._call, lambda _module, *args, **kwargs: compiled(*args, **kwargs), module
            )

        wrap_if_there(torch.nn.Module, "compile", compile_in_place)
        wrap(torch.nn.Module, "_call_impl", self._call)
        self._coaster.states.install()

    def follow_updates(self) -> None:
        wrap(torch.autograd, "backward", self._backward)
        wrap(torch.autograd, "grad", self._gradients)
        wrap(Optimizer, "__init__", self._new_optimizer)
        register_optimizer_step_post_hook(self._after_step)
        CudaGraphs(self._progress, self._coaster, self._after_step)
        if not self._coaster.is_on:
            return
        hook_step = Optimizer.profile_hook_step

        def hook_and_skip(step: Any) -> Any:
            hooked = hook_step(functools.wraps(step)(lambda *a, **kw: self._update(step, *a, **kw)))
            return functools.wraps(hooked)(lambda *args, **kw: self._step(hooked, *args, **kw))

        Optimizer.profile_hook_step = staticmethod(hook_and_skip)  # type: ignore[method-assign,assignment]
        for owner in (Optimizer, torch.nn.Module):
            wrap(owner, "zero_grad", self._zero_gradients)
        scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
        wrap(scaler, "step", self._skipping(lambda _scaler, optimizer, *_: optimizer.step()))
        for name in ("unscale_", "update"):
            wrap(scaler, name, self._skipping(lambda *_: None))
        for name in ("clip_grad_norm_", "clip_grad_value_", "get_total_norm"):
            wrap_if_there(
                torch.nn.utils, name, self._skipping(lambda *_: torch.zeros((), device="cuda"))
            )

    def _call(self, original: Around, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(module, *args, **kwargs)
        if self._in_call or self._in_backward:
            if self._anatomy.tells_layers_apart():
                original = functools.partial(self._marked, original)
            call = functools.partial(original, module, *args, **kwargs)
            if dispatch.may_go_without_values():
                call = functools.partial(self._layers.call, module, args, kwargs, call)
            generation = self.decoding.now
            if generation and generation.model is module and not args:
                return generation.call(kwargs, call)
            return call()
        # Losses and image transforms are modules too.
        if next(module.parameters(), None) is None:
            return original(module, *args, **kwargs)
        return self.model_call(module, (args, kwargs), lambda: original(module, *args, **kwargs))

    def _marked(self, original: Around, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._anatomy.layer_call(module, lambda: original(module, *args, **kwargs))

    def model_call(self, model: Any, inputs: tuple[Any, Any], call: Callable[[], Any]) -> Any:
        """Also for an adapter, to make a method such as `generate` one call."""
        if self._in_call:
            return call()

        def run() -> Any:
            self._model_runs()
            needs.note_call(model)
            self._progress.forward(model, inputs)
            self._ending.note_place()
            self._layers.begin(model)
            output = self._anatomy.model_call(model, call)
            self._ending.note_overdraft()
            return output

        self._in_call = True
        try:
            if threading.current_thread() is not threading.main_thread():
                return run()
            self._course.called()
            return self._coaster.call(model, inputs, run)
        finally:
            self._in_call = False

    def _backward(self, original: Around, tensors: Any, *args: Any, **kwargs: Any) -> None:
        # Checkpointing runs backward passes inside the script's own.
        if self._in_backward:
            original(tensors, *args, **kwargs)
            return
        progress = self._progress

        def in_full() -> None:
            self._model_runs()
            progress.backward(coasts=False)
            progress.graphs.backward(tensors if isinstance(tensors, (list, tuple)) else [tensors])
            self._anatomy.backward(lambda: original(tensors, *args, **kwargs))
            self._ending.note_overdraft()

        def coasting() -> None:
            progress.backward(coasts=True)
            with dispatch.suspended(), torch.autograd.set_multithreading_enabled(False):
                _plain_backward(tensors, *args, **kwargs)

        self._in_backward = True
        try:
            self._coaster.backward(in_full, coasting, is_inside_a_call=self._in_call)
        finally:
            self._in_backward = False
        if progress.updates_by_hand():
            progress.step()
            self._coaster.stepped()
            self._course.stepped()
            self._ending.check()

    def _gradients(self, original: Around, outputs: Any, inputs: Any, *args: Any, **kw: Any) -> Any:
        in_full = functools.partial(original, outputs, inputs, *args, **kw)
        if self._in_call or self._in_backward or is_compiling():
            return in_full()
        return self._coaster.gradients(in_full, inputs, kw.get("create_graph", any(args[2:3])))

    def _zero_gradients(self, original: Around, owner: Any, *args: Any, **kwargs: Any) -> None:
        self._coaster.zero_gradients(owner, lambda: original(owner, *args, **kwargs))

    def _skipping(self, stand_in: Around) -> Around:
        def around(original: Around, *args: Any, **kwargs: Any) -> Any:
            return stand_in(*args) if self._coaster.skips() else original(*args, **kwargs)

        return around

    def _step(self, step: Around, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        # Lightning runs the whole step inside a closure, so that has to come first.
        closure = kwargs.get("closure") or next(filter(callable, args[:1]), None)
        losses = []
        if closure:
            with torch.enable_grad():
                losses.append(closure())
            args, kwargs = (
                args[1:],
                {**kwargs, "closure": lambda: losses.pop() if losses else closure()},
            )
        is_steady = self._progress.optimizers.get(optimizer, 0) >= STEADY_STEPS
        if self._coaster.updates(id(optimizer)) or not is_steady:
            # Nothing goes by the values of a settled optimizer's state, unless it searches.
            if is_steady and not closure:
                dispatch.tally.be_thrifty(True)
            with contextlib.nullcontext() if closure else self._coaster.in_a_call():
                return step(optimizer, *args, **kwargs)
        self._after_step(optimizer)
        return losses.pop() if losses else None

    def _update(self, step: Around, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Inside the optimizer's hooks. PyTorch's own do the same in each step after the first."""
        update = functools.partial(step, optimizer, *args, **kwargs)
        is_plain = step.__module__.startswith("torch.optim.") and not (args or kwargs)
        if not is_plain or is_compiling():
            return update()
        watched = self._updates.setdefault(optimizer, Watched())
        is_steady = self._progress.optimizers.get(optimizer, 0) >= STEADY_STEPS
        may_repeat = is_steady and watched.may_repeat() and not watched.spreads_stand_ins
        return watched.repeat(update) if may_repeat else watched.watch(update)

    def _new_optimizer(self, original: Around, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self._progress.optimizer_made(optimizer)
        self._course.optimizer_made()

    def _after_step(self, optimizer: object, *_arguments: object) -> None:
        steps, tracer = self._progress.steps, pause_tracing()
        self._progress.optimizer_stepped(optimizer)
        if self._progress.steps > steps:
            self._coaster.stepped()
        resume_tracing(tracer)
        if self._progress.steps > steps:
            self._course.stepped()
        self._ending.check()
