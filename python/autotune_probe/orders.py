"""What autotune asks of one run of a script. `src/script/orders.rs` says what each field means."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

VARIABLE = "AUTOTUNE_ORDERS"


class Plan(NamedTuple):
    """How this run differs from the first, as `src/script/plan.rs` has decided."""

    full_steps: list[int]
    pass_lengths: dict[str, int]
    last_step: int | None
    withheld: list[str]
    real_weight_sizes: list[int]
    has_real_weights: bool
    has_real_batches: bool
    cards: int
    repeats: list[int] | None = None
    packages: Sequence[str] = ()
    precedent: dict[str, Any] | None = None
    keeps_all_values: bool = False
    stages: Sequence[int] = ()


class Orders(NamedTuple):
    budget_bytes: int
    host_limit_bytes: int
    context_bytes: int
    rehearsal_seconds: float
    clock_seconds: float
    plan: Plan
    has_cudnn_plans: bool
    goes_past_oom: bool
    only_steers: bool
    learns_recipe: bool
    is_nursery: bool
    only_prepares: bool
    lists_settings: bool
    surveys: bool
    length_limit: int
    fills_lengths: bool
    has_no_weights: bool
    cards: list[tuple[str, int]]
    slurm_step: str
    #: The user gives these two as variables. The first is "validation", "all" or empty.
    whole_loaders: str
    keeps_host_weights: bool

    @classmethod
    def read(cls, variables: Mapping[str, str]) -> Orders:
        fields = json.loads(variables[VARIABLE])
        fields["plan"] = Plan(*(fields["plan"][name] for name in Plan._fields))
        fields["whole_loaders"] = variables.get("AUTOTUNE_WHOLE_LOADERS", "")
        return cls(**fields, keeps_host_weights=variables.get("AUTOTUNE_HOST_WEIGHTS") == "real")
