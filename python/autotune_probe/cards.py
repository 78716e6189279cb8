"""Keeps a script on the real cards that its trial was given.

CUDA reads the numbers in CUDA_VISIBLE_DEVICES as places among all the machine's cards, so a script
that sets it would leave those that autotune locked and checked. Here it counts among the trial's
cards instead. Python code sees numbers from 0, as on the phantom GPU, and CUDA sees their UUIDs.
"""

from __future__ import annotations

import os
import subprocess
from typing import Any

from .patching import Around, wrap

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def places(listed: str | None, uuids: list[str]) -> list[int]:
    """Where the cards that `listed` asks for are in `uuids`. One that is not there gets a spare."""
    if listed is None:
        return list(range(len(uuids)))
    wanted: list[int] = []
    for entry in map(str.strip, listed.split(",")):
        if entry.isdecimal():
            wanted.append(int(entry))
        elif entry.startswith(("GPU-", "MIG-")):
            matches = (place for place, uuid in enumerate(uuids) if uuid.startswith(entry))
            wanted.append(uuids.index(entry) if entry in uuids else next(matches, len(uuids)))
        else:
            break  # As CUDA does, so "" and "-1" hide every card.
    spare = [place for place in range(len(uuids)) if place not in wanted]
    found = []
    for place in wanted:
        if place >= len(uuids) and spare:
            # Ranks that ask for cards 4, 5, 6 and 7, one each, must not share one.
            place = place % len(uuids) if place % len(uuids) in spare else spare[0]
            spare.remove(place)
        if place < len(uuids) and place not in found:
            found.append(place)
    return found


class Cards:
    def __init__(self, cards: list[tuple[str, int]]) -> None:
        """Each has a UUID and its free bytes. There are none on the phantom."""
        self._uuids = [uuid for uuid, _ in cards]
        self._free_bytes = [free for _, free in cards]

    def free_before(self) -> list[int]:
        """What was free before the trial on each card that this process sees."""
        visible = places(os.environ.get(_VISIBLE), self._uuids)
        return [self._free_bytes[place] for place in visible]

    def confine(self) -> None:
        if not self._uuids:
            return
        wrap(type(os.environ), "__setitem__", self._set_for_python)
        wrap(os, "putenv", self._set_for_cuda)
        wrap(os, "unsetenv", self._unset)
        wrap(subprocess.Popen, "__init__", self._start_child)
        os.environ[_VISIBLE] = os.environ.get(_VISIBLE, self._for_cuda(None))

    def _for_cuda(self, listed: str | None) -> str:
        return ",".join(self._uuids[place] for place in places(listed, self._uuids))

    def _set_for_python(self, original: Around, environ: Any, name: Any, value: Any) -> None:
        if name == _VISIBLE and isinstance(value, str):
            value = ",".join(map(str, places(value, self._uuids)))
        original(environ, name, value)

    def _set_for_cuda(self, original: Around, name: Any, value: Any) -> None:
        is_ours = os.fsdecode(name) == _VISIBLE
        original(name, self._for_cuda(os.fsdecode(value)) if is_ours else value)

    def _unset(self, original: Around, name: Any) -> None:
        if os.fsdecode(name) == _VISIBLE:
            os.putenv(name, self._for_cuda(None))
        else:
            original(name)

    def _start_child(self, original: Around, /, *args: Any, **kwargs: Any) -> None:
        """A child that is not Python has no probe to translate a copy of `os.environ`."""
        variables = kwargs.get("env")
        if variables is not None:
            kwargs["env"] = {**variables, _VISIBLE: self._for_cuda(variables.get(_VISIBLE))}
        original(*args, **kwargs)
