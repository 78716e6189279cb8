"""What autotune and the user's space ask of one trial."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .cards import Cards
from .inputs import Log
from .worker import Worker

if TYPE_CHECKING:
    from .contain.files.overlay import Overlay
    from .record.progress import Progress
    from .steer.course import ShortTrial
    from .steer.hooks import Hooks
    from .warm.recipe import Recipe


def _namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/mnt")
    except OSError:
        return ""


class Trial:
    #: Set as the probe starts.
    overlay: Overlay
    recipe: Recipe | None = None
    has_called_a_model = False
    #: Set once the script has imported PyTorch.
    progress: Progress
    course: ShortTrial
    hooks: Hooks

    def __init__(self, variables: Mapping[str, str]) -> None:
        #: As they were when the process started.
        self.variables = dict(variables)
        #: Private to this trial, and removed after it.
        self.folder = variables["AUTOTUNE_PROBE_FOLDER"]
        #: Where what the script reads is noted.
        self.reads = Log(variables.get("AUTOTUNE_READS", ""))
        self.worker = Worker(self.folder)
        self.extensions = variables.get("AUTOTUNE_EXTENSIONS", "")
        self.budget_bytes = int(variables["AUTOTUNE_BUDGET_BYTES"])
        self.on_phantom = "AUTOTUNE_PHANTOM_BYTES" in variables
        #: The real cards that it was given, if any.
        self.cards = Cards(variables.get("AUTOTUNE_CARDS", ""))
        self.host_limit_bytes = int(variables.get("AUTOTUNE_HOST_BYTES", 0))
        #: The work that a rehearsal may do, and the time that it has for that. Zero if short.
        self.rehearsal_seconds = float(variables.get("AUTOTUNE_REHEARSAL_SECONDS", 0))
        self.seconds_by_the_clock = float(variables.get("AUTOTUNE_CLOCK_SECONDS", 0))
        #: What an earlier run of this trial asked of the next.
        self.plan = variables.get("AUTOTUNE_PLAN", "")
        #: Whether convolutions take the workspaces that cuDNN itself plans.
        self.has_cudnn_plans = "AUTOTUNE_CUDNN_PLANS" in variables
        #: Whether the phantom grants what is past the budget, so that an OOM has a whole peak.
        self.goes_past_oom = "AUTOTUNE_PAST_OOM" in variables
        #: Whether to note what a nursery for warm trials should import.
        self.learns_recipe = "AUTOTUNE_LEARN_RECIPE" in variables
        #: Whether it runs only to show what it prepares, with a batch that may be far too large.
        self.only_prepares = "AUTOTUNE_ONLY_PREPARES" in variables
        #: Whether only to say which settings the script takes, for a draft of its space.
        self.lists_settings = "AUTOTUNE_LIST_SETTINGS" in variables
        #: "validation" or "all": the loaders that are not shortened.
        self.whole_loaders = variables.get("AUTOTUNE_WHOLE_LOADERS", "")
        #: Whether Hugging Face models are loaded from their configs alone.
        self.has_no_weights = "AUTOTUNE_NO_WEIGHTS" in variables
        #: Whether the space asks that weights on the host keep their values.
        self.keeps_host_weights = variables.get("AUTOTUNE_HOST_WEIGHTS") == "real"
        #: Where the script really writes: autotune's own, and those that the space names.
        self.real_folders: list[str] = json.loads(variables.get("AUTOTUNE_REAL_FOLDERS", "[]"))
        #: Where the probe redirects writes, when the kernel does not.
        self.shadow = variables.get("AUTOTUNE_SHADOW") or os.path.join(self.folder, "files")
        #: "namespace", "landlock" or "none".
        self.isolation = variables.get("AUTOTUNE_ISOLATION", "none")
        # A daemon, such as Slurm's or Docker's, starts its processes outside the sandbox.
        if self.isolation == "namespace" and variables.get("AUTOTUNE_NAMESPACE") != _namespace():
            self.isolation = "none"
        self.files_are_protected = self.isolation != "none"

    def model_is_called(self) -> None:
        self.has_called_a_model = True
        self.worker.before_making_up()

    def subfolder(self, name: str) -> str:
        path = os.path.join(self.folder, name)
        os.makedirs(path, exist_ok=True)
        return path
