"""Counts a rehearsal's work in operations and samples, so that every machine does the same.

Each is priced at about the time that it takes, which only gives `--rehearse` a familiar unit.
"""

from __future__ import annotations

from ..values import dispatch

_OPERATION, _CALL, _SAMPLE, _ELEMENT = 100e-6, 400e-6, 50e-6, 10e-9


def of_loading(elements: int, samples: int) -> float:
    return _OPERATION + samples * _SAMPLE + elements * _ELEMENT


class Work:
    def __init__(self, allowed_seconds: float) -> None:
        self.allowed = allowed_seconds
        self.loading = 0.0
        self.calls = 0

    def spent_on_steps(self) -> float:
        """As a share of what is allowed."""
        return (dispatch.tally.operations * _OPERATION + self.calls * _CALL) / self.allowed

    def spent(self) -> float:
        return self.spent_on_steps() + self.loading / self.allowed
