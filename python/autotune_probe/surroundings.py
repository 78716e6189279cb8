"""Where a process finds itself, by the variables that the sandbox and the phantom GPU have set."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple


class Surroundings(NamedTuple):
    #: Private to this trial, and removed after it.
    folder: str
    on_phantom: bool
    #: "namespace", "landlock" or "none".
    isolation: str
    #: Where the script really writes: autotune's own folders, and those that the space names.
    real_folders: list[str]
    #: Where the probe redirects writes, when the kernel does not.
    shadow: str
    #: The log of what the script reads.
    reads: str
    extensions: str

    @classmethod
    def read(cls, variables: Mapping[str, str]) -> Surroundings:
        folder = variables["AUTOTUNE_PROBE_FOLDER"]
        isolation = variables.get("AUTOTUNE_ISOLATION", "none")
        # A daemon, such as Slurm's or Docker's, starts its processes outside the sandbox.
        if isolation == "namespace" and variables.get("AUTOTUNE_NAMESPACE") != _namespace():
            isolation = "none"
        return cls(
            folder=folder,
            on_phantom="AUTOTUNE_PHANTOM_BYTES" in variables,
            isolation=isolation,
            real_folders=json.loads(variables.get("AUTOTUNE_REAL_FOLDERS", "[]")),
            shadow=variables.get("AUTOTUNE_SHADOW") or os.path.join(folder, "files"),
            reads=variables.get("AUTOTUNE_READS", ""),
            extensions=variables.get("AUTOTUNE_EXTENSIONS", ""),
        )

    def subfolder(self, name: str) -> str:
        path = os.path.join(self.folder, name)
        os.makedirs(path, exist_ok=True)
        return path


def _namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/mnt")
    except OSError:
        return ""
