"""Each of the nursery's forks takes the place of a process that asked for it."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import gc
import json
import marshal
import os
import select
import signal
import socket
import sys
from typing import Any, NoReturn

from .. import boot, orders
from ..warm import stub
from . import imports
from .child import Child, enter

_RECIPE = "recipe"
_STARTED = "AUTOTUNE_NURSERY_STARTED"
_PR_SET_CHILD_SUBREAPER = 36


def _restart(probe: boot.Probe, recipe: dict[str, Any], modules: list[str]) -> NoReturn:
    """Starts Python as the script's launchers did, with their flags and variables."""
    folder, shadow, start = probe.surroundings.folder, probe.surroundings.shadow, recipe["start"]
    with open(os.path.join(folder, _RECIPE), "w") as file:
        file.write(ascii({**recipe, "modules": modules}))
    learnt = {
        name: value.replace(recipe["shadow"], shadow).replace(recipe["folder"], folder)
        for name, value in start["variables"].items()
    }
    as_a_nursery = {"learns_recipe": False, "is_nursery": True}
    learnt[orders.VARIABLE] = json.dumps(json.loads(learnt[orders.VARIABLE]) | as_a_nursery)
    own = {name: value for name, value in probe.variables.items() if name == "AUTOTUNE_NAMESPACE"}
    os.chdir(start["directory"])
    command = [start["executable"], *start["flags"], "-m", __package__]
    os.execve(command[0], command, {**learnt, **own, _STARTED: "1"})


def _serve(path: str) -> tuple[socket.socket, Any, list[int]]:
    """Returns only in a fork, with the request that it is for."""
    # What a trial leaves behind stays in this tree, where its worker finds and kills it.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake.fileno())
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # The worker takes the name to mean that it listens.
    listener.bind(path + ".new")
    listener.listen()
    os.rename(path + ".new", path)
    stubs: dict[int, socket.socket] = {}
    while True:
        ready, _, _ = select.select([listener, woken, *stubs.values()], [], [])
        # A stub says nothing more, so it has been killed.
        for process in [process for process, each in stubs.items() if each in ready]:
            stubs.pop(process).close()
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        if woken in ready:
            woken.recv(1 << 12)
            _reap(stubs)
        if listener in ready:
            connection, _ = listener.accept()
            message, files, *_ = socket.recv_fds(
                connection, stub.LONGEST_MESSAGE, 3 + len(stub.PLACES)
            )
            process = _fork_into(files[3:], connection)
            if not process:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, handler)
                for each in (listener, woken, wake, *stubs.values()):
                    each.close()
                return connection, marshal.loads(message), files
            stubs[process] = connection
            for file in files:
                os.close(file)


def _fork_into(places: list[int], connection: socket.socket) -> int:
    """As `os.fork`, with the child in the sandbox of the stub at the other end of `connection`."""
    reader, writer = os.pipe()
    first = os.fork()
    if first:
        os.close(writer)
        with open(reader) as second:
            return int(second.read() or first)
    os.close(reader)
    try:
        needs_a_child = enter(*places)
    except OSError as error:
        connection.send(marshal.dumps(f"a fork cannot join the trial's sandbox ({error})"))
        os._exit(0)
    # The nursery adopts it.
    if needs_a_child and (child := os.fork()):
        os.write(writer, b"%d" % child)
        os._exit(0)
    os.close(writer)
    return 0


def _reap(stubs: dict[int, socket.socket]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if connection := stubs.pop(ended[0], None):
                with connection, contextlib.suppress(OSError):
                    connection.send(marshal.dumps(os.waitstatus_to_exitcode(ended[1])))


def main() -> None:
    probe, folder = boot.current, boot.current.surroundings.folder
    with open(os.path.join(folder, _RECIPE)) as file:
        recipe = ast.literal_eval(file.read())
    if _STARTED not in probe.variables:
        _restart(probe, recipe, recipe["modules"])
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    child = Child(probe, recipe)
    script = recipe["start"]["argv"][0]
    imports.preload(recipe["modules"], script, lambda fewer: _restart(probe, recipe, fewer))
    child.note_imports()
    gc.collect()
    connection, start, files = _serve(os.path.join(folder, stub.SOCKET))
    with connection:
        refusal = child.take_over(start, files)
        if refusal:
            connection.send(marshal.dumps(refusal))
            os._exit(0)
    child.run(start)


if __name__ == "__main__":
    main()
