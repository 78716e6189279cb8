"""Notices a script that keeps every step's autograd graph.

Backward frees a graph's tensors, so a kept loss shows in no count of GPU bytes.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable

import torch

#: A script may hold this step's loss and the last. A third in a row is a collection.
_GRAPHS_THAT_LEAK = 3
#: The loss that a script keeps is a few operations short of the one it calls backward on.
_NODES_MARKED = 16


class _Mark:
    """Lives exactly as long as some part of one step's graph."""


class Graphs:
    def __init__(self) -> None:
        self.are_kept = False
        self._marks: list[weakref.ref[_Mark]] = []
        self._mark: weakref.ref[_Mark] | None = None

    def backward(self, roots: Iterable[object]) -> None:
        mark = (self._mark and self._mark()) or _Mark()
        self._mark = weakref.ref(mark)
        nodes = [root.grad_fn for root in roots if isinstance(root, torch.Tensor) and root.grad_fn]
        for _ in range(_NODES_MARKED):
            if not nodes:
                break
            node = nodes.pop(0)
            node.metadata["autotune"] = mark  # type: ignore[index]
            # Leaves are left out, because a parameter's node outlives the step.
            nodes += [inner for inner, _ in node.next_functions if inner and inner.next_functions]

    def step(self) -> None:
        if self._mark:
            self._marks = [*self._marks, self._mark][-_GRAPHS_THAT_LEAK:]
        self._mark = None
        if not self.are_kept and self._all_live():
            gc.collect()
            self.are_kept = self._all_live()

    def _all_live(self) -> bool:
        return sum(bool(mark()) for mark in self._marks) == _GRAPHS_THAT_LEAK
