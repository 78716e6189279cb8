"""The dispatch mode that sends each operation to the part of `values/` that answers it."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from .. import events, worker
from ..patching import Around, pause_tracing, resume_tracing, wrap, wrap_if_there
from ..speed.backward import expect_subclasses, watched
from ..speed.work import work
from ..tensors.host_view import copies_to_the_host, drop_copies, no_copies_within_the_card
from ..tensors.operations import Kind, as_tensors, kind_of, name_of, tensors_in
from ..tensors.unpatched import allocator_stats, cards_in_reach, is_in_backward
from . import architectures, blank_batches, card_use, control, results, solvers
from .blanks import register
from .bounds import bounds
from .escapes import escapes
from .results import tally as tally
from .weights import skipping

_FAKE = torch._C._TorchDispatchModeKey.FAKE
_aten = torch.ops.aten


def _nonzero(tensor: Tensor) -> Any:
    """Replaces the CUDA kernel, which indexing with a mask calls from C++, also in backward."""
    with suspended():
        return results.read_values(_aten.nonzero.default, (tensor,), {}, [tensor])


def _shows_a_stand_in(kind: Kind, on_card: list[Tensor], result: Any) -> bool:
    """Values that stay on the card cannot reach a file."""
    leaves_card = kind is Kind.READS_VALUES or any(each.is_cpu for each in tensors_in(result))
    return leaves_card and any(map(register.of_result, on_card))


def _stays_on_the_host(kwargs: Any) -> bool:
    return getattr(kwargs.get("device"), "type", "cpu") == "cpu"


def _answer(kind: Kind, operation: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
    result = skipping.answer(operation, args, kwargs, inputs)
    if result is not skipping.RUNS:
        tally.spreads += 1
        results.make_blank(tensors_in(result))
        return result
    on_card = [tensor for tensor in inputs if tensor.is_cuda]
    if on_card:
        results.refuse_other_layouts(inputs)
        card_use.note(operation, on_card)
        if kind is Kind.SKIPPED:
            tally.reads += operation is _aten._linalg_check_errors.default
            return None
    if register.has_results_on_host():
        bounds.fill_on_the_host(name_of(operation), args)
    if on_card and kind is Kind.READS_VALUES and "out" not in kwargs:
        result = results.read_values(operation, args, kwargs, inputs)
    elif not on_card and _stays_on_the_host(kwargs) and any(map(register.of_result, inputs)):
        result = results.run_on_the_host(operation, args, kwargs, inputs)
    else:
        result = results.run(kind, operation, args, kwargs, inputs)
    if _shows_a_stand_in(kind, on_card, result):
        worker.before_making_up()
        bounds.note_a_read(on_card[0])
        if kind is not Kind.READS_VALUES:
            escapes.note_copy(on_card[0])
    if work.is_listening:
        work.note(operation, args, kwargs, result)
    return result


class _Values(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Under any other mode, Dynamo silently leaves every frame uncompiled."""
        return True

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tracer = pause_tracing()
        try:
            return self._dispatch(operation, types, as_tensors(operation, args), kwargs or {})
        finally:
            resume_tracing(tracer)

    def _dispatch(self, operation: Any, types: Any, args: Any, kwargs: Any) -> Any:
        kind = kind_of(operation)
        if torch._C._get_dispatch_mode(_FAKE) is not None:
            # DTensor works out shapes on fake tensors, which have no memory.
            return operation(*args, **kwargs)
        if any(cls.__torch_dispatch__ is not Tensor.__torch_dispatch__ for cls in types):
            # Tensor subclasses unwrap themselves, and come back here.
            expect_subclasses()
            return NotImplemented
        if kind is Kind.PLAIN:
            result = operation(*args, **kwargs)
            results.note_unseen_values(operation, args, result)
            return result
        if kind is Kind.COMPOSITE:
            with _active():
                return architectures.decompose(operation, *args, **kwargs)
        inputs = tensors_in(args) + tensors_in(list(kwargs.values()))
        if not register.batch_count:
            return _answer(kind, operation, args, kwargs, inputs)
        drops_values = partial(results.drops_values, operation, args, kwargs)
        with blank_batches.used(inputs, drops_values=drops_values):
            return _answer(kind, operation, args, kwargs, inputs)


_mode = _Values()
#: Before PyTorch 2.2 a storage has a new Python object each time, so none could be told as known.
_keeps_all_values = torch.__version__ < "2.2"
_has_one_backward_thread = False


@contextlib.contextmanager
def _active() -> Iterator[None]:
    already = torch._C._len_torch_dispatch_stack() > 0
    if not already:
        _push_mode(_mode)
    try:
        yield
    finally:
        if not already:
            _pop_mode()


def _is_alone() -> bool:
    depth = torch._C._len_torch_dispatch_stack()
    return depth == 1 and torch._C._get_dispatch_stack_at(0) is _mode


class suspended:
    """Runs a block with no stand-in values, and as fast as it would without the probe."""

    def __init__(self, keeps_tracing: bool = False) -> None:
        self._keeps_tracing = keeps_tracing

    def __enter__(self) -> None:
        self._tracer = None if self._keeps_tracing else pause_tracing()
        self._is_alone = _is_alone()
        if self._is_alone:
            torch._C._pop_torch_dispatch_stack(None)

    def __exit__(self, *_error: object) -> None:
        if self._is_alone:
            torch._C._push_on_torch_dispatch_stack(_mode)
        resume_tracing(self._tracer)


def count_reads() -> int:
    """Of values on the card, whether or not the mode was there to answer."""
    return tally.reads + copies_to_the_host()


def keep_all_values() -> None:
    """From now on, none of the script's code runs without them."""
    global _keeps_all_values
    _keeps_all_values = True


def may_go_without_values() -> bool:
    """What a call did is counted for the whole process, so only one thread may learn from it."""
    if is_in_backward():
        is_the_one = _has_one_backward_thread
    else:
        is_the_one = threading.current_thread() is threading.main_thread()
    return _is_alone() and is_the_one and not _keeps_all_values


@contextlib.contextmanager
def _noting_backward_threads() -> Iterator[None]:
    """Autograd has a thread for each card, and the one that calls it waits."""
    global _has_one_backward_thread
    if is_in_backward() or threading.current_thread() is not threading.main_thread():
        yield
        return
    cards = cards_in_reach()
    _has_one_backward_thread = len(cards) == 1 or sum(map(_holds_tensors, cards)) == 1
    try:
        yield
    finally:
        _has_one_backward_thread = False


def _holds_tensors(card: int) -> bool:
    return bool(allocator_stats(card)["allocated_bytes"]["all"]["current"])


@contextlib.contextmanager
def without_values(keeps_tracing: bool) -> Iterator[None]:
    """For the script's own code. If that does read a value, it has to be run again with all."""
    reads, register.has_unknown_results = count_reads(), True
    drop_copies(True)
    try:
        with suspended(keeps_tracing):
            yield
    finally:
        drop_copies(False)
        if count_reads() > reads:
            events.obstacle("values_read")
            events.fail("the script reads values on the GPU, which this run had left out")


def _with_values(original: Around, *args: Any, **kwargs: Any) -> Any:
    with _active(), watched(False):
        return original(*args, **kwargs)


def _suspended(original: Around, *args: Any, **kwargs: Any) -> Any:
    with suspended():
        return original(*args, **kwargs)


def _new_checkpoint(original: Around, frame: Any, *args: Any, **kwargs: Any) -> None:
    original(frame, *args, **kwargs)
    wrap(frame, "recompute_fn", _with_values)


def _ctc_loss(original: Around, *args: Any, **kwargs: Any) -> Any:
    """Under a mode PyTorch takes its path for subclasses, which wants lengths on the card."""
    names = ("input_lengths", "target_lengths")
    given = {**dict(zip(("log_probs", "targets", *names), args)), **kwargs}
    if given["log_probs"].is_cuda and given["log_probs"].dim() == 3:
        given.update({it: given[it].tolist() for it in names if isinstance(given[it], Tensor)})
        given["targets"] = given["targets"].to(given["log_probs"].device)
    leading = [given.pop(name) for name in ("log_probs", "targets", *names)]
    return original(*leading, *args[4:], **given)


def install(parameters: Callable[[], list[Tensor]]) -> None:
    def backward(original: Around, *args: Any, **kwargs: Any) -> Any:
        # Under any dispatch mode, autograd stops adding gradients in place and needs more memory.
        with suspended(), _noting_backward_threads():
            with watched(not torch._C._len_torch_dispatch_stack()), no_copies_within_the_card():
                gradients = original(*args, **kwargs)
            weights = [] if gradients else parameters()
            results.make_blank(tensors_in(gradients or [tensor.grad for tensor in weights]))
            results.mark_as_changed(weights)
            if weights:
                bounds.note_gradients(weights)
                bounds.feedback.rounds += 1
                control.note_backward()
                escapes.end_round()
        return gradients

    os.environ["AUTOTUNE_PHANTOM_VALUE_BYTES"] = str(results.COPIED_BYTES)
    os.register_at_fork(after_in_child=register.after_fork)
    wrap(torch.autograd, "backward", backward)
    wrap(torch.autograd, "grad", backward)
    # Python code that runs inside backward may look at values again.
    function = torch.autograd.function.BackwardCFunction
    for name in ("apply", "apply_boxed"):
        wrap_if_there(function, name, _with_values)
    wrap(torch.utils.checkpoint._CheckpointFrame, "__init__", _new_checkpoint)
    # A mode belongs to one thread, and DataParallel starts one for each card.
    wrap(threading.Thread, "_bootstrap_inner", _with_values)
    wrap(torch.nn.functional, "ctc_loss", _ctc_loss)
    solvers.install()
    wrap(torch.nn.Module, "state_dict", _suspended)
    wrap(torch.utils.data._utils.worker, "_worker_loop", _suspended)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _library.impl("nonzero", _nonzero, "CUDA")
        # The real kernel picks its steps by norms, which it cannot compute here.
        _library.impl("linalg_matrix_exp", torch.empty_like, "CUDA")
    _push_mode(_mode)


_library = torch.library.Library("aten", "IMPL")
