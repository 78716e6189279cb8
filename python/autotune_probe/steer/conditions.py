"""Works out whether, and when, the test of a branch that has not run could lead to it.

A test is sampled as the script passes it. One that rests on settings never changes. One that rests
on a counter is getting nearer, or comes round again. One that rests on a loss, the clock or chance
could go either way in the real run.
"""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from .source import called_name

_PURE = ("len", "int", "float", "bool", "abs", "min", "max", "round", "sum", "getattr", "hasattr")
_BY_CHANCE = ("time", "monotonic", "perf_counter", "now", "random", "rand", "uniform", "randint")
#: These ask about a tensor's form, or about a failure, so they are the same in a healthy run.
_OF_FORM = (
    *("shape", "ndim", "dtype", "device", "requires_grad", "is_cuda", "grad", "size", "dim"),
    *("numel", "isinstance", "is_tensor", "is_floating_point", "isnan", "isinf", "isfinite"),
)
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}
#: For a test such as `is_due(step)`, whose period is hidden in a function.
_ASSUMED_PERIOD = 10_000
_text = functools.cache(ast.unparse)


class Wait(enum.IntEnum):
    """What a branch is waiting for, from the nearest to the furthest."""

    NOTHING = 0
    VALUES = 1
    STEPS = 2
    EPOCHS = 3
    #: Its test cannot be read, or moves in a way that says nothing.
    UNKNOWN = 4
    NEVER = 5


class Outlook(NamedTuple):
    wait: Wait
    #: For `STEPS`, how many batches away it is. Zero if it comes round again and again.
    batches: float = 0
    #: Whether its counter misses the batches that are left out.
    lags: bool = False


class Moment(NamedTuple):
    #: Training batches that were given, or steps where there is no loader.
    batches: int
    steps: int
    epochs: int
    #: Passes that were cut short.
    cuts: int


class _ByValue(Exception):
    pass


class _Opaque:
    """The result of a call that is not safe to make."""


class _Reading:
    """Evaluates an expression without side effects, and notes what it rested on."""

    def __init__(self, names: Mapping[str, Any], globals_: Mapping[str, Any]) -> None:
        self._scopes = (names, globals_, vars(builtins))
        self.numbers: dict[str, Any] = {}
        self.period = 0
        self.is_opaque = self.is_by_chance = self.is_hidden = False

    def value(self, node: ast.expr) -> Any:
        value = self._any(node)
        if isinstance(value, torch.Tensor) and (value.is_cuda or value.is_floating_point()):
            raise _ByValue
        if hasattr(node, "ctx") and isinstance(value, numbers.Real):
            self.numbers[_text(node)] = value
        return value

    def _any(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return next(scope[node.id] for scope in self._scopes if node.id in scope)
        if isinstance(node, ast.Attribute):
            owner = self._any(node.value) if node.attr in _OF_FORM else self.value(node.value)
            return getattr(owner, node.attr)
        if isinstance(node, ast.Subscript):
            return self._item(self.value(node.value), self.value(node.slice))
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
            return [self.value(item) for item in node.elts]
        if isinstance(node, ast.UnaryOp):
            return _OPERATORS[type(node.op)](self.value(node.operand))
        if isinstance(node, ast.BinOp):
            left, right = self.value(node.left), self.value(node.right)
            if isinstance(node.op, (ast.Mod, ast.BitAnd)):
                self.period = max(self.period, right)
            return _OPERATORS[type(node.op)](left, right)
        if isinstance(node, ast.Call):
            return self._call(node)
        raise TypeError

    def _item(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Mapping) and key not in owner:
            raise KeyError
        return owner[key]

    def _call(self, node: ast.Call) -> Any:
        name = called_name(node)
        if name in _BY_CHANCE:
            self.is_by_chance = True
            raise _ByValue
        if name in _PURE and isinstance(node.func, ast.Name):
            read = self._any if name in ("len", "hasattr") else self.value
            result = getattr(builtins, name)(*map(read, node.args))
            if name == "len":
                self.numbers[_text(node)] = result
            return result
        self.is_opaque = True
        if name not in _OF_FORM:
            self.is_hidden = True
            for part in (*node.args, getattr(node.func, "value", ast.Constant(0))):
                self.value(part)
        return _Opaque

    def comparison(self, node: ast.expr) -> tuple[bool | None, float | None]:
        """Its truth, where that can be known, and how far its sides are apart."""
        if not isinstance(node, ast.Compare):
            value = self.value(node)
            return (None if self.is_opaque else bool(value)), None
        read = self._any if isinstance(node.ops[0], (ast.Is, ast.IsNot)) else self.value
        sides = [read(side) for side in (node.left, *node.comparators)]
        if self.is_opaque:
            return None, None
        pairs = list(zip(node.ops, sides, sides[1:]))
        failing = [pair for pair in pairs if not _OPERATORS[type(pair[0])](*pair[1:])]
        _, left, right = (failing or pairs)[0]
        if isinstance(left, numbers.Real) and isinstance(right, (list, tuple, set, dict, range)):
            right = min((item for item in right if item > left), default=None)
        are_numbers = isinstance(left, numbers.Real) and isinstance(right, numbers.Real)
        return not failing, abs(float(right - left)) if are_numbers else None


class _Leaf:
    """A comparison, or anything else that is not made of `and`, `or` and `not`."""

    def __init__(self, node: ast.expr, wanted: bool, definitions: dict[str, ast.expr]) -> None:
        self.node, self._wanted, self._definitions = node, wanted, definitions
        self.is_met: bool | None = None
        self.is_by_value = self.is_by_chance = False
        self._numbers: dict[str, Any] = {}
        self._period = 0
        self._first: Moment | None = None
        self._last = Moment(0, 0, 0, 0)
        self._distance: float | None = None
        #: How fast its sides close, for each batch, and how fast its counter moves.
        self._closing = self._speed = 0.0
        self._closes_by_epoch = self._lags = self._is_hidden = False

    def sample(self, names: Mapping[str, Any], globals_: Mapping[str, Any], now: Moment) -> None:
        reading = _Reading(names, globals_)
        try:
            truth, distance = reading.comparison(self.node)
            self._is_hidden = reading.is_hidden
        except _ByValue:
            self.is_by_value, self.is_by_chance = True, reading.is_by_chance
            return
        except Exception:
            # It is guarded by another part of its test, or is beyond this reading.
            truth, distance, self._is_hidden = None, None, True
        self.is_met = None if truth is None else truth == self._wanted
        self.is_by_value |= any(self._is_computed(*item) for item in reading.numbers.items())
        self._period = reading.period or _ASSUMED_PERIOD * reading.is_opaque
        if self._first:
            self._compare(reading.numbers, distance, now)
        self._first = self._first or now
        self._numbers, self._distance, self._last = reading.numbers, distance, now

    def _is_computed(self, text: str, value: Any) -> bool:
        """A setting is the same object each time. A loss is a new one, even at the same value."""
        if isinstance(value, numbers.Integral):
            return False
        definition = self._definitions.get(text)
        is_a_result = isinstance(definition, ast.Call) and called_name(definition) not in (
            *_PURE,
            "get",
        )
        return is_a_result or self._numbers.get(text, value) is not value

    def _compare(self, new: dict[str, Any], distance: float | None, now: Moment) -> None:
        then, batches = self._last, now.batches - self._last.batches
        if not batches:
            return
        moved = max(
            (value - self._numbers.get(text, value) for text, value in new.items()), default=0
        )
        known = distance is not None and self._distance is not None
        closed = self._distance - distance if known else 0  # type: ignore[operator]
        if now.epochs == then.epochs:
            self._speed, self._closing = max(moved / batches, 0) or self._speed, closed / batches
        else:
            self._closes_by_epoch = closed > 0
            if now.cuts > then.cuts:
                counted = (batches, now.steps - then.steps)
                self._lags = moved > now.epochs - then.epochs and moved in counted

    def outlook(self) -> Outlook:
        if self.is_by_value:
            return Outlook(Wait.VALUES)
        given_up = Wait.UNKNOWN if self._is_hidden else Wait.NEVER
        if self._period and self._speed > 0 and self._first:
            waited = (self._last.batches - self._first.batches) * self._speed
            return Outlook(Wait.STEPS if waited <= 2 * self._period else given_up)
        if self.is_met:
            return Outlook(Wait.NOTHING)
        if self._closing > 0 and self._distance is not None:
            return Outlook(Wait.STEPS, math.ceil(self._distance / self._closing) + 1, self._lags)
        if self._closes_by_epoch or (self._period and self._lags):
            return Outlook(Wait.EPOCHS, 0, self._lags)
        # Its counter moves and its sides do not, as in `step // 1000 == 3`.
        return Outlook(Wait.UNKNOWN if self._speed and not self._closing else given_up)


class Condition:
    """A test, and the value of it that is awaited."""

    def __init__(self, test: ast.expr, wanted: bool, definitions: dict[str, ast.expr]) -> None:
        #: Whether the test is a name for a comparison, as in `if is_best:`.
        self.is_named = False
        self._parts: list[Condition] = []
        while True:
            definition = definitions.get(getattr(test, "id", ""))
            if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
                test, wanted = test.operand, not wanted
            elif isinstance(definition, (ast.Compare, ast.BoolOp)):
                definitions = {name: to for name, to in definitions.items() if to is not definition}
                test, self.is_named = definition, True
            else:
                break
        if isinstance(test, ast.BoolOp):
            self._parts = [Condition(part, wanted, definitions) for part in test.values]
            self._needs_all = isinstance(test.op, ast.And) == wanted
            self.leaves: list[_Leaf] = [leaf for part in self._parts for leaf in part.leaves]
        else:
            self.leaves = [_Leaf(test, wanted, definitions)]

    def sample(self, names: Mapping[str, Any], globals_: Mapping[str, Any], now: Moment) -> None:
        for leaf in self.leaves:
            leaf.sample(names, globals_, now)

    def is_met(self) -> bool:
        if not self._parts:
            return bool(self.leaves[0].is_met)
        return (all if self._needs_all else any)(part.is_met() for part in self._parts)

    def outlook(self) -> Outlook:
        if not self._parts:
            return self.leaves[0].outlook()
        return (max if self._needs_all else min)(part.outlook() for part in self._parts)

    def is_unknown(self) -> bool:
        """Also where another part of an `or` is nearer, and so gives the outlook."""
        if self._parts and not self._needs_all:
            return any(part.is_unknown() for part in self._parts)
        return self.outlook().wait is Wait.UNKNOWN
