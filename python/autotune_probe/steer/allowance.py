"""The work that a trial may do, counted so that every machine does the same.

Operations, calls and samples are each priced at about the time that they take, which only gives
`--rehearse` a familiar unit. A short trial is allowed none: it ends once its script is steady.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from .batches import ELEMENTS_READ, Survey

_OPERATION, _CALL, _SAMPLE, _ELEMENT = 100e-6, 400e-6, 50e-6, 10e-9
# Shares of the allowance. Counting leaves enough to reach the script's end.
FOR_FIRST_STEPS, FOR_GROWTH, FOR_COUNTING = 0.03, 0.05, 0.6
_FOR_A_LOADER, _FOR_A_VARYING_LOADER = 0.03, 0.25
_FEWEST_READ = 8
#: What a trial without an allowance reads ahead at most.
_MOST_READ, _MOST_ELEMENTS_READ = 1000, 1_000_000_000


def _price(elements: int, samples: int | None) -> float:
    return _OPERATION + (samples or 1) * _SAMPLE + elements * _ELEMENT


class Allowance:
    def __init__(
        self,
        seconds: float,
        clock_seconds: float,
        operations: Callable[[], int],
        *,
        only_steers: bool = False,
    ) -> None:
        self.rehearses, self._only_steers = seconds > 0, only_steers
        self.calls = 0
        #: Of a loader with this many samples in a batch, from an earlier trial.
        self.knows_the_rest: Callable[[Survey, int], bool] = lambda _survey, _samples: False
        self._seconds, self._operations, self._loading = seconds, operations, 0.0
        self._deadline = time.monotonic() + clock_seconds

    def count_a_call(self) -> None:
        self.calls += 1

    def count_a_batch(self, elements: int, samples: int | None) -> None:
        self._loading += _price(elements, samples)

    def _share(self, seconds: float) -> float:
        return seconds / self._seconds if self.rehearses else math.inf

    def spent_on_steps(self) -> float:
        return self._share(self._operations() * _OPERATION + self.calls * _CALL)

    def spent(self) -> float:
        return self.spent_on_steps() + self._share(self._loading)

    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def reads_on(self, survey: Survey, batches: int, samples: int | None) -> bool:
        """Whether to read further ahead in a loader of this many batches."""
        if samples and survey.count >= _FEWEST_READ and self.knows_the_rest(survey, samples):
            return False
        share = self._share(_price(survey.elements // survey.count, samples))
        if survey.count < _FEWEST_READ or share * batches <= _FOR_A_LOADER:
            return True
        if not self.rehearses:
            # A rare sample is the rehearsal's to find, so every batch size reads the same number.
            is_even = not (survey.is_uneven() or survey.values_vary)
            if self._only_steers and is_even and survey.count * (samples or 1) >= _MOST_READ:
                return False
            most = _MOST_ELEMENTS_READ if survey.varies else ELEMENTS_READ
            return survey.count < _MOST_READ and survey.elements < most
        if survey.varies or survey.values_vary:
            return share * survey.count < _FOR_A_VARYING_LOADER and not self.is_late()
        return survey.elements < ELEMENTS_READ and share * survey.count < _FOR_A_LOADER
