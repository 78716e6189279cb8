"""Runs a script's own loop over its weights at the phantom's speed, as for a moving average.

The loop still runs, and allocates. It only goes without values, once it has shown that it reads
none and leaves nothing behind.
"""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from .. import frames
from ..patching import Around, is_ours, wrap
from ..speed.work import work
from ..tensors.unpatched import is_compiling
from ..values import dispatch
from .repeats import Watched


class WeightLoops:
    def __init__(self, is_coasting: Callable[[], bool], live: Callable[[], object]) -> None:
        self._is_coasting, self._live = is_coasting, live
        self._is_inside = False
        #: By their place in the code.
        self._watched: dict[object, Watched] = collections.defaultdict(Watched)
        self._harmless: set[object] = set()

    def install(self) -> None:
        for name in ("parameters", "named_parameters"):
            wrap(torch.nn.Module, name, self._weights)

    def _weights(self, original: Around, /, *args: Any, **kwargs: Any) -> Any:
        weights = original(*args, **kwargs)
        return weights if is_compiling() or not self._is_coasting() else self._followed(weights)

    def _is_a_loop_to_follow(self, caller: FrameType) -> bool:
        if self._is_inside or work.is_listening or is_ours(caller.f_code.co_filename):
            return False
        is_pytorchs = caller.f_globals.get("__name__", "").startswith("torch.nn.modules")
        return not is_pytorchs and frames.is_looping(caller) and dispatch.may_go_without_values()

    def _followed(self, weights: Iterator[Any]) -> Iterator[Any]:
        """The loop's body runs while this waits."""
        if not self._is_a_loop_to_follow(sys._getframe(1)):
            yield from weights
            return
        place = sys._getframe(1).f_code, sys._getframe(1).f_lasti
        watched, self._is_inside = self._watched[place], True
        try:
            if place in self._harmless:
                with watched.repeating():
                    yield from weights
                return
            live = self._live()
            with watched.watching():
                yield from weights
            leaves_nothing = self._live() == live and not watched.spreads_stand_ins
            if watched.bytes and leaves_nothing and watched.may_repeat():
                self._harmless.add(place)
        finally:
            self._is_inside = False
