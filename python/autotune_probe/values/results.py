"""Gives the results of operations on the phantom GPU their values.

Each operation runs on the phantom, so that it allocates what it would on a card. If it is small it
then runs again on the CPU, over the same bytes. A large one on real values is deferred until they
are read. Anything else is *blank*, which means zeros that take no RAM.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import events
from ..tensors.host_view import on_host, without_copying
from ..tensors.operations import (
    FAILURES,
    Kind,
    name_of,
    sources_of,
    tensors_in,
    written_by,
)
from ..tensors.pages import zero
from . import contents, control, deferred, sizes
from .blanks import Content, register
from .bounds import bounds
from .deferred import Call
from .escapes import escapes

#: The most elements in any tensor of an operation that is still computed.
SMALL = 1 << 21
_SMALL_IF_EXACT = 1 << 24
_SMALL_IF_BOXES = 1 << 26
_BOX_WIDTHS = (1, 4)
_SMALL_PRODUCT = 1 << 16
_SMALL_ACTIVATION = 1 << 12
#: Left blank, the masks of a mixture of experts would send every token to each of them.
_SMALL_IF_ROUTED = 1 << 27
#: The most that the phantom itself copies to the card.
COPIED_BYTES = SMALL * 8
#: Computing this much takes about as long as one operation on the phantom.
_BYTES_AN_OPERATION = 1 << 17

_aten = torch.ops.aten
_COPIES = {_aten._to_copy.default, _aten.clone.default}
_ZEROS = {_aten.zeros.default, _aten.zeros_like.default, _aten.new_zeros.default}


class Tally:
    """What has run so far."""

    operations = 0
    #: Those that are left out of that count, since they ran far faster without values.
    spared = 0
    #: Those whose results depend on values.
    reads = 0
    #: Those that wrote stand-ins over real values, or stood in for weights on the host.
    spreads = 0
    #: Of all the tensors that those made on the card.
    bytes = 0
    is_thrifty = has_flat_weights = False

    def be_thrifty(self, is_thrifty: bool) -> None:
        """Late in a rehearsal, no floating-point result is worth much work."""
        self.is_thrifty = is_thrifty

    def expect_flat_weights(self) -> None:
        """Some libraries flatten weights and gradients, which then look like scores or boxes."""
        self.has_flat_weights = True


tally = Tally()


def address_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def make_blank(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if tensor.is_cuda and type(tensor) is Tensor and torch._C._has_storage(tensor):
            zero(tensor.untyped_storage())
            register.mark_result(tensor, Content.BLANK)


def _is_small(tensor: Tensor) -> bool:
    if tally.has_flat_weights and tensor.dim() == 1:
        return tensor.numel() <= _SMALL_PRODUCT
    if tensor.dim() > 1 and tensor.shape[-1] in _BOX_WIDTHS:
        return tensor.numel() <= _SMALL_IF_BOXES
    return tensor.numel() <= (_SMALL_IF_EXACT if tensor.dim() == 1 else SMALL)


def _is_worth_computing(kind: Kind, inputs: list[Tensor], outputs: list[Tensor]) -> bool:
    largest = max(tensor.numel() for tensor in inputs + outputs)
    if largest <= _SMALL_ACTIVATION:
        return kind in (Kind.ORDINARY, Kind.PRODUCT)
    found = set(map(register.of_result, inputs))
    is_routed = Content.BLANK not in found and not found.isdisjoint(contents.SHARES)
    if tally.is_thrifty and outputs[0].is_floating_point() and not is_routed:
        return False
    if kind is not Kind.ORDINARY:
        return kind is Kind.PRODUCT and largest <= _SMALL_PRODUCT
    if any(isinstance(tensor, torch.nn.Parameter) for tensor in inputs):
        return False
    gives_indices = any(tensor.dtype == torch.int64 for tensor in outputs)
    if gives_indices or not any(tensor.is_floating_point() for tensor in outputs):
        return largest <= (_SMALL_IF_ROUTED if is_routed else _SMALL_IF_EXACT)
    # Box regressions are blank too, but flat, and must be decoded to give any proposals.
    activation = any(
        each.dim() > 2 and register.of_result(each) is Content.BLANK for each in inputs
    )
    return not activation and all(map(_is_small, inputs + outputs))


def drops_values(operation: Any, args: Any, kwargs: Any, source: Tensor) -> bool:
    """Whether this only copies `source` to the card, where it will be blank."""
    if operation is _aten.copy_.default:
        device, dtype = args[0].device, args[0].dtype
    elif operation is _aten._to_copy.default:
        device, dtype = kwargs.get("device") or source.device, kwargs.get("dtype") or source.dtype
    else:
        return False
    return device.type == "cuda" and dtype.is_floating_point and not _is_small(source)


def compute_deferred(tensors: list[Tensor]) -> None:
    tally.operations += deferred.compute(tensors) // _BYTES_AN_OPERATION


def _compute(call: Call, *, is_real: bool) -> bool:
    """Runs it again on the CPU. Says whether that worked."""
    args, outputs = call.args, call.outputs
    known = {address_of(tensor) for tensor in tensors_in(args) + call.written}
    try:
        if not is_real:
            args = bounds.filled(call.operation._opname, args, outputs[0].dtype == torch.bool)
        results = tensors_in(call.operation(*on_host(args), **on_host(call.kwargs)))
        for output, result in zip(outputs, results):
            if not is_real and result.is_floating_point():
                # Zeros divide to NaN, at which scripts stop.
                result.nan_to_num_(0.0, 0.0 if result.dim() == 0 else None)
            if address_of(output) not in known:
                on_host(output).copy_(result)
    except FAILURES:
        return False
    return True


def _make_real(kind: Kind, call: Call, is_small: bool) -> bool:
    """For an operation on real values. Says whether its results are real too."""
    outputs = call.outputs
    is_leaving = not all(tensor.is_cuda for tensor in outputs)
    # Most large masks only go into arithmetic, and are never read.
    if outputs[0].numel() > SMALL and all(it.is_cuda for it in call.sources + outputs):
        is_small = False
    if is_leaving and (is_small or contents.is_exact(outputs[0])):
        compute_deferred(call.sources)
        is_small = not any(map(contents.of, call.sources))
    if kind is Kind.EMPTY or call.operation in _ZEROS:
        # Written out, an optimizer's state would fill the host.
        make_blank(outputs)
    elif not is_small or any(map(register.recipe_of, call.sources)):
        if is_leaving or kind is Kind.COSTLY or not deferred.defer(call):
            return False
        for output in outputs:
            if not any(output is tensor for tensor in call.written):
                zero(output.untyped_storage())
        return True
    elif not _compute(call, is_real=True):
        return False
    for output in outputs:
        register.mark_result(output, None)
    return True


def _make_stand_ins(call: Call, is_small: bool) -> None:
    name, args, outputs = name_of(call.operation), call.args, call.outputs
    if bounds.count(name, args, outputs[0]):
        return
    is_choice = name in contents.CHOICES and outputs[-1].dtype == torch.int64
    is_choice = is_choice and not contents.is_exact(args[0]) and bool(contents.of(args[0]))
    if (is_choice or name == "multinomial") and contents.of(args[0]) is Content.BLANK:
        is_small = False
    # Floats that meet stand-ins mean nothing, unless they are gates.
    if is_small and (contents.is_exact(outputs[0]) or name == "scatter"):
        compute_deferred(call.sources)
    is_computed = is_small and any(map(contents.of, call.sources))
    is_computed = is_computed and _compute(call, is_real=False)
    known = set(map(address_of, tensors_in(args) + call.written))
    found = [
        contents.of_output(name, args, call.sources, it, is_computed=is_computed) for it in outputs
    ]
    for output, content in zip(outputs, found):
        is_new = address_of(output) not in known
        if is_new and not is_computed and output.is_cuda:
            zero(output.untyped_storage())
        # What is changed in place without being computed keeps the values that it had.
        is_kept = content is Content.BLANK and not is_new
        register.mark_result(output, _after_a_write(output) if is_kept else content)
    if is_choice:
        bounds.spread(name, args, call.kwargs, outputs)
    elif call.operation is _aten.all.default and not is_computed:
        on_host(outputs[0]).fill_(True)
        register.mark_result(outputs[0], Content.DERIVED)


def _after_a_write(tensor: Tensor) -> Content:
    is_zeros = register.of_result(tensor) in (Content.BLANK, Content.DEFERRED)
    return Content.BLANK if is_zeros else Content.DERIVED


def mark_as_changed(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if tensor.is_cuda and type(tensor) in (Tensor, torch.nn.Parameter):
            register.mark_result(tensor, _after_a_write(tensor))


def _allocate(operation: Any, args: Any, kwargs: Any) -> Any:
    """Runs it on the phantom. A new tensor there has yet to be computed or made blank."""
    if operation in _COPIES and args[0].numel() > _SMALL_ACTIVATION:
        return without_copying(operation, args, kwargs)
    if operation is _aten.isin.Tensor_Tensor and args[0].is_cuda:
        # It would first look for distinct elements, of which the phantom finds none.
        tally.reads += 1
        _distinct = args[0].clone(), torch.empty_like(args[0], dtype=torch.int64)
        return operation(*args, **{**kwargs, "assume_unique": True})
    return operation(*args, **kwargs)


def run(kind: Kind, operation: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
    result = _allocate(operation, args, kwargs)
    outputs = tensors_in(result)
    if not any(tensor.is_cuda for tensor in inputs + outputs):
        return result
    written = tensors_in(written_by(operation, args, kwargs))
    if not outputs:
        mark_as_changed(written)
        return result
    refuse_other_layouts(outputs)
    tally.operations += 1
    tally.bytes += sum(tensor.nbytes for tensor in outputs if tensor.is_cuda)
    if any(tensor.is_meta for tensor in inputs + outputs):
        make_blank(outputs)
        return result
    call = Call(operation, args, kwargs, sources_of(operation, kwargs, inputs), written, outputs)
    if escapes.decide(operation._opname, args, call.sources, outputs[0]):
        bounds.note_unknown_size()
    is_small = _is_worth_computing(kind, inputs, outputs)
    is_for_weights = any(map(contents.is_learnt, written))
    if is_for_weights and not is_small:
        mark_as_changed(written)
    elif any(map(contents.of, call.sources)) or not _make_real(kind, call, is_small):
        tally.spreads += not all(map(contents.of, written))
        _make_stand_ins(call, is_small)
    return result


def run_on_the_host(operation: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
    """For stand-ins that the script has copied there, and may select by."""
    name = name_of(operation)
    result = operation(*args, **kwargs)
    sources = sources_of(operation, kwargs, inputs)
    outputs = [it for it in tensors_in(result) if it.is_cpu and torch._C._has_storage(it)]
    if (
        any(map(register.of_result, sources))
        and outputs
        and not bounds.count(name, args, outputs[0])
    ):
        for output in outputs:
            content = contents.of_output(name, args, sources, output, is_computed=True)
            register.mark_result(output, content)
    return result


def refuse_other_layouts(tensors: list[Tensor]) -> None:
    if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors):
        cause = "the phantom GPU cannot run sparse or nested tensors, whose size depends on values"
        events.fail(f"{cause}; use --device cuda")


def _to_card(value: Any, like: Tensor, content: Content | None, room: Any = ()) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(_to_card(it, like, content, room[at : at + 1]) for at, it in enumerate(value))
    if not isinstance(value, Tensor):
        return value
    placed = room[0] if room else torch.empty(0, dtype=value.dtype, device=like.device)
    placed.resize_(value.shape)
    if value.is_meta:
        make_blank([placed])
    else:
        on_host(placed).copy_(value)
        register.mark_result(placed, content)
    return placed


def read_values(operation: Any, args: Any, kwargs: Any, inputs: list[Tensor]) -> Any:
    tally.reads += 1
    compute_deferred(inputs)
    name, has_stand_ins = operation._opname.strip("_"), any(map(contents.of, inputs))
    is_shaped = torch.Tag.dynamic_output_shape in operation.tags or name == "nms"
    found = bounds.select(name, args, kwargs, inputs) if is_shaped else None
    if found is None:
        found = operation(*on_host(args), **on_host(kwargs))
    if not has_stand_ins:
        sizes.note(name, inputs[0])
    elif isinstance(found, (bool, int, float)):
        escapes.note_number(inputs[0], found)
        return control.answer(found)
    # Indices that were found at the costly side are as good as real ones.
    content = Content.DERIVED if has_stand_ins and not is_shaped else None
    # On the card `unique` sorts a copy, and leaves room for every element.
    room = tuple(operation(*args, **kwargs)) if name.startswith("unique") else ()
    return _to_card(found, next(it for it in inputs if it.is_cuda), content, room)


def note_unseen_values(operation: Any, args: Any, result: Any) -> None:
    """For an operation that the probe computes nothing of, such as a view."""
    source: Any = args[0] if args else None
    if "c10d" in getattr(operation, "namespace", ""):
        floats = [it for it in tensors_in([args, result]) if it.is_cuda and it.is_floating_point()]
        mark_as_changed(floats if any(map(register.of_result, floats)) else [])
    elif contents.is_learnt(source):
        mark_as_changed([source])
    elif operation is _aten.lift_fresh.default and source.is_cuda:
        # `torch.tensor` has copied it to the card, where no mode could see that.
        escapes.note_arrival(source)
        register.mark_result(source, None if source.nbytes <= COPIED_BYTES else Content.BLANK)
