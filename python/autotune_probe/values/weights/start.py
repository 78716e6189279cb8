"""Starts the handling of weights in a process that has imported PyTorch."""

from __future__ import annotations

from ...plan import Plan
from ...trial import Trial
from . import checkpoints, ledger, needs


def install(trial: Trial) -> None:
    plan = Plan.read(trial.plan)
    are_real = (plan.has_real_weights or trial.keeps_host_weights) and not trial.has_no_weights
    skips = trial.on_phantom and not are_real
    if skips:
        ledger.ledger.skips, ledger.ledger.real_sizes = True, set(plan.real_weight_sizes)
        ledger.install()
        checkpoints.map_when_loading()
    # On a card, `--no-weights` makes zeros too.
    if skips or trial.has_no_weights:
        needs.install()
        checkpoints.guard_saving()
