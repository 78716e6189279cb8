"""cuDNN's own plans, which a second run of a script that fits takes its workspaces from."""

from __future__ import annotations

import functools
import os

import torch

from .. import events
from ..trial import Trial

#: The first release that can plan for a card that is only described.
_PLANS_WITHOUT_A_CARD = 90800


def install(trial: Trial) -> None:
    if trial.has_cudnn_plans:
        # PyTorch reads this at its first convolution. `plans.c` answers the newer API.
        os.environ["TORCH_CUDNN_V8_API_DISABLED"] = "0"


def note_convolution() -> None:
    if torch.backends.cudnn.enabled:
        _report_use()


@functools.cache
def _report_use() -> None:
    can_plan = (torch.backends.cudnn.version() or 0) >= _PLANS_WITHOUT_A_CARD
    events.emit("cudnn", "can_plan" if can_plan else "cannot_plan")
