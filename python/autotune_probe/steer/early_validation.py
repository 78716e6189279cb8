"""Counts a validation that ran only before training, when the optimizer had no state yet.

A script that evaluates every thousand steps often starts with one such round, and its next lies
beyond the trial. That one needs what the first did, and whatever training has added since.
"""

from __future__ import annotations

import torch

from .. import events
from ..record.phases import VALIDATION
from ..record.progress import Progress


def repeat(progress: Progress) -> None:
    """Allocates up to the next round's peak, if that would be the highest of the run."""
    phases, at_rest = progress.phases, list(progress.at_rest.values())
    if phases.validated or VALIDATION not in phases.peaks or not at_rest:
        return
    # A validation may begin at any batch, also while gradients are being accumulated.
    added = max(at_rest) - at_rest[0]
    peak = phases.peaks[VALIDATION] + added
    if peak <= max(phases.peaks.values()):
        return
    events.warn("validation_before_training", added_bytes=added)
    phases.begin_validation()
    live, card = max((live, card) for card, live in enumerate(progress.meter.live()))
    torch.empty(max(peak - live, 0), dtype=torch.uint8, device=f"cuda:{card}")
