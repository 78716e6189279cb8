"""Says what is known of a result that was made from stand-in values.

That decides how a selection by it is sized. A threshold on a model's output may pass anything, but
a mask that splits tokens between experts passes only its share.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import frames
from ..tensors.host_view import on_host
from .blanks import Content, register

#: These give indices into their first input.
CHOICES = ("topk", "argmax", "argmin", "max", "min")
NEGATIONS = ("bitwise_not", "logical_not")
CONJUNCTIONS = ("bitwise_and", "logical_and", "mul")
CASTS = ("_to_copy", "copy")
_ORDERINGS = ("gt", "ge", "lt", "le")
_GATHERS = ("index", "gather", "index_select", "embedding", "take", "masked_select")
SHARES = frozenset({Content.CHOICE, Content.ROUTED})

#: By place in the code, the number that stand-ins were last compared with.
_compared_with: dict[object, object] = {}


def of(tensor: Tensor) -> Content | None:
    """`None` for real values, whether or not they have been computed yet."""
    content = register.of_result(tensor)
    if content is Content.DEFERRED and register.recipe_of(tensor):
        return None
    if content is Content.DEFERRED or (tensor.is_cpu and _is_blank_on_the_host(tensor)):
        return Content.BLANK
    return content or (Content.DERIVED if is_learnt(tensor) else None)


def _is_blank_on_the_host(tensor: Tensor) -> bool:
    return torch._C._has_storage(tensor) and bool(register.of_storage(tensor.untyped_storage()))


def is_learnt(tensor: object) -> bool:
    """A trial does not train, so even a small weight's first values only stand in."""
    return isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()


def is_exact(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def of_output(
    name: str, args: Any, sources: list[Tensor], output: Tensor, *, is_computed: bool
) -> Content:
    if not (is_computed or is_exact(output)):
        return Content.BLANK
    stand_ins = [(tensor, content) for tensor in sources if (content := of(tensor))]
    found = {content for _, content in stand_ins}
    if not is_exact(output):
        is_picked = name in _GATHERS and of(args[0]) not in (None, *SHARES)
        is_share = found & SHARES and Content.BLANK not in found and not is_picked
        return Content.ROUTED if is_share else Content.DERIVED
    if name in CHOICES and not is_exact(args[0]):
        return Content.CHOICE
    has_floats = not all(is_exact(tensor) for tensor, _ in stand_ins)
    if not is_computed:
        is_free = (has_floats and name in CASTS) or Content.OPEN in found or not found
        return Content.OPEN if is_free or output.dtype == torch.bool else Content.BLANK
    if Content.MATCHED in found and name in NEGATIONS:
        return Content.MATCHED
    if name in NEGATIONS and found & {Content.OPEN, Content.BOUNDED}:
        return Content.OPEN
    if name in ("eq", "ne", *_ORDERINGS) and not found & {Content.ROUTED, Content.BOUNDED}:
        return _of_comparison(name, args, has_floats) if output.dim() else Content.DERIVED
    narrows = output.dtype == torch.bool and name in CONJUNCTIONS and Content.OPEN in found
    if narrows and any(of(tensor) is not Content.OPEN for tensor in sources):
        return Content.ROUTED if found & SHARES else Content.BOUNDED
    opens = [tensor for tensor, content in stand_ins if content is Content.OPEN]
    if any((tensor.dtype == torch.bool) == (output.dtype == torch.bool) for tensor in opens):
        return Content.OPEN
    if found & SHARES:
        return Content.ROUTED
    if has_floats and name in CASTS and Content.BOUNDED not in found:
        return Content.OPEN
    # Ranks and samples are as many as they would be, whatever the scores.
    is_ranked = has_floats and output.dtype == torch.int64
    return Content.BOUNDED if is_ranked or Content.BOUNDED in found else Content.DERIVED


def _of_comparison(name: str, args: Any, has_floats: bool) -> Content:
    left, right = args[:2]
    is_number = not isinstance(right, Tensor) or right.numel() == 1
    if name in _ORDERINGS:
        return Content.OPEN
    if has_floats:
        # Other tests of equality look for NaN, for infinity or for the greatest element.
        is_for_zero = not isinstance(right, Tensor) and right == 0
        return Content.OPEN if is_for_zero else Content.DERIVED
    if not is_number and left.shape == right.shape:
        return Content.MATCHED
    if name == "ne":
        return Content.OPEN
    if is_number:
        return Content.OPEN if _picks_one_class(right) else Content.ROUTED
    # Against a range of all classes, it is a one-hot code.
    return Content.OPEN if of(left) and of(right) else Content.ROUTED


def _picks_one_class(number: Any) -> bool:
    """A loop over experts asks for each in turn, and their shares add up to the whole."""
    caller = frames.caller_of_pytorch()
    place = caller.f_code, caller.f_lasti
    value = on_host(number).item() if isinstance(number, Tensor) else number
    before, _compared_with[place] = _compared_with.get(place), value
    return bool(before == value)
