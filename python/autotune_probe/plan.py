"""How one run of the script differs from the first. autotune hands it to the next run unread."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field

# Shortcuts that a script may not survive.
FORCING, COASTING, LEAPING, FILLING = "forcing", "coasting", "leaping", "filling"
SHORT_VALIDATION, SHORT_EPOCHS = "short validation", "short epochs"


@dataclass
class Plan:
    #: The runs before this one.
    runs: int = 0
    #: Steps that must not coast, counted without those that were left out.
    full_steps: list[int] = field(default_factory=list)
    #: How many batches each pass gave, so that steps keep their numbers.
    pass_lengths: dict[str, int] = field(default_factory=dict)
    #: On a card, the step after the worst.
    last_step: int | None = None
    withheld: list[str] = field(default_factory=list)
    #: Those that were withheld to no effect.
    cleared: list[str] = field(default_factory=list)
    #: The error that ended the run before.
    failure: str = ""
    #: Weights on the host that keep their values: those of these numbers of elements, or all.
    real_weight_sizes: list[int] = field(default_factory=list)
    has_real_weights: bool = False
    #: Whether large batches keep their values, since the script reads them on the host.
    has_real_batches: bool = False
    #: How many the script asked for, if the phantom had fewer.
    cards: int = 0

    @classmethod
    def read(cls, text: str) -> Plan:
        return cls(**json.loads(text or "{}"))

    def following(self, **changes: object) -> dict[str, object]:
        return {**dataclasses.asdict(self), "runs": self.runs + 1, **changes}
