"""What autotune and the user's space ask of one trial."""

from __future__ import annotations

import json
import os
import posix
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .cards import Cards

if TYPE_CHECKING:
    from .files.overlay import Overlay
    from .observe.hooks import Hooks
    from .observe.progress import Progress
    from .shorten.course import ShortTrial
    from .warm.recipe import Recipe

#: Linux's CLOCK_REALTIME_COARSE, which dates files and lags a tick or two.
_FILE_CLOCK = 5 if sys.platform == "linux" else time.CLOCK_REALTIME


def _namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/mnt")
    except OSError:
        return ""


class Trial:
    #: Set as the probe starts.
    overlay: Overlay
    recipe: Recipe | None = None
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
        self.reads_log = variables.get("AUTOTUNE_READS", "")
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
        #: Whether only to say which settings the script takes, for a draft of its space.
        self.lists_settings = "AUTOTUNE_LIST_SETTINGS" in variables
        #: "validation" or "all": the loaders that are not shortened.
        self.whole_loaders = variables.get("AUTOTUNE_WHOLE_LOADERS", "")
        #: Whether Hugging Face models are loaded from their configs alone.
        self.has_no_weights = "AUTOTUNE_NO_WEIGHTS" in variables
        #: Whether the space asks that weights on the host keep their values.
        self.keeps_host_weights = variables.get("AUTOTUNE_HOST_WEIGHTS") == "real"
        #: Folders in which the script really writes: caches, and those that the space names.
        self.real_folders: list[str] = json.loads(variables.get("AUTOTUNE_REAL_FOLDERS", "[]"))
        #: Where the probe redirects writes, when the kernel does not.
        self.shadow = variables.get("AUTOTUNE_SHADOW") or os.path.join(self.folder, "files")
        #: "namespace", "landlock" or "none".
        self.isolation = variables.get("AUTOTUNE_ISOLATION", "none")
        # A daemon, such as Slurm's or Docker's, starts its processes outside the sandbox.
        if self.isolation == "namespace" and variables.get("AUTOTUNE_NAMESPACE") != _namespace():
            self.isolation = "none"
        self.files_are_protected = self.isolation != "none"
        #: Until the model first runs.
        self.keeps_new_files = True

    def model_has_run(self) -> None:
        """What is written from now on may hold the model's results, and is never kept."""
        if self.keeps_new_files:
            self.keeps_new_files = False
            now = time.time_ns()
            self.note("model-ran", str(now))
            while time.clock_gettime_ns(_FILE_CLOCK) <= now <= time.time_ns():
                time.sleep(0.0005)

    def note(self, name: str, line: str) -> None:
        """Appends to a file that `src/script/sandbox/keep.rs` reads."""
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        file = posix.open(os.path.join(self.folder, name), flags, 0o600)
        posix.write(file, os.fsencode(line) + b"\n")
        posix.close(file)

    def subfolder(self, name: str) -> str:
        path = os.path.join(self.folder, name)
        os.makedirs(path, exist_ok=True)
        return path
