"""Makes PyTorch's launchers start only the ranks that are to run, on ports that are free."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from ..patching import Around, arguments, when_imported, wrap
from . import world

LOOPBACK = "127.0.0.1"
_USUAL_NODE = 8


def install(folder: str, on_phantom: bool) -> None:
    def patch(module: str, name: str, around: Around) -> None:
        when_imported(module, lambda imported: wrap(imported, name, around))

    patch(
        "torch.distributed.launcher.api", "launch_agent", functools.partial(_torchrun, on_phantom)
    )
    patch("torch.distributed.rendezvous", "_create_c10d_store", functools.partial(_store, folder))
    if on_phantom:
        patch("torch.multiprocessing.spawn", "start_processes", _spawn)
        patch("torch.multiprocessing", "start_processes", _spawn)


def _torchrun(
    on_phantom: bool, original: Around, config: Any, entry: Any, words: Any, **kwargs: Any
) -> Any:
    """accelerate starts its ranks through this too."""
    per_node, nodes = config.nproc_per_node, config.min_nodes
    if nodes > 1 and not on_phantom:
        return original(config, entry, words, **kwargs)
    meeting = {"rdzv_backend": "c10d", "rdzv_endpoint": f"{LOOPBACK}:0", "local_addr": LOOPBACK}
    config = dataclasses.replace(config, min_nodes=1, max_nodes=1, rdzv_configs={}, **meeting)
    if not on_phantom or per_node * nodes == 1:
        return original(config, entry, words, **kwargs)
    if per_node > world.MOST_CARDS:
        size = per_node * nodes
        per_node = max(count for count in range(1, _USUAL_NODE + 1) if not size % count)
        nodes = size // per_node
    world.provide_cards(per_node)
    ranks = world.choose(per_node, nodes)

    def start(original: Around, *, args: Any, envs: Any, **others: Any) -> Any:
        """The agent has numbered its workers from 0, on one node."""
        places = {at: _place(rank, per_node, nodes) for at, rank in enumerate(ranks)}
        args = {at: _filled(words, place["LOCAL_RANK"]) for at, place in places.items()}
        envs = {at: {**envs[at], **place} for at, place in places.items()}
        return original(args=args, envs=envs, **others)

    config.nproc_per_node, config.max_restarts = len(ranks), 0
    agent: Any = sys.modules["torch.distributed.elastic.agent.server.local_elastic_agent"]
    start_all = agent.start_processes
    wrap(agent, "start_processes", start)
    try:
        return original(config, entry, words, **kwargs)
    finally:
        agent.start_processes = start_all
        del os.environ[world.PRESENT]


def _filled(words: list[Any], local_rank: str) -> tuple[Any, ...]:
    from torch.distributed.elastic.utils.api import macros

    return tuple(macros.substitute(words, local_rank))


def _place(rank: int, per_node: int, nodes: int) -> dict[str, str]:
    node, local_rank = divmod(rank, per_node)
    variables = {
        **dict.fromkeys(("RANK", "ROLE_RANK"), rank),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), per_node * nodes),
        **dict.fromkeys(("GROUP_RANK", world.NODE), node),
        "GROUP_WORLD_SIZE": nodes,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": per_node,
    }
    return {name: str(value) for name, value in variables.items()}


def _spawn(original: Around, *args: Any, **kwargs: Any) -> Any:
    given = arguments(original, args, kwargs)
    # A queue or a barrier would wait for the processes that are left out.
    talks = any(type(each).__module__.startswith("multiprocessing") for each in given["args"])
    has_cards = 1 < given["nprocs"] <= world.card_count()
    if talks or world.present() or not (has_cards and given["join"]):
        return original(*args, **kwargs)
    ranks = world.choose(given["nprocs"])
    given.update(fn=functools.partial(_as_rank, given["fn"], ranks), nprocs=len(ranks))
    try:
        return original(**given)
    finally:
        del os.environ[world.PRESENT]


def _as_rank(function: Callable[..., Any], ranks: list[int], index: int, *args: Any) -> Any:
    return function(ranks[index], *args)


class Subprocesses:
    """Stands for the `subprocess` of a launcher that starts each of a node's ranks itself."""

    def __init__(self, per_node: int) -> None:
        self._ranks = world.choose(per_node)

    def Popen(self, command: Any, *, env: dict[str, str], **kwargs: Any) -> Any:
        import subprocess

        is_present = int(env["LOCAL_RANK"]) in self._ranks
        return subprocess.Popen(command if is_present else ["true"], env=env, **kwargs)


def _store(
    folder: str, original: Around, host: str, port: int, rank: int, size: int, *more: Any
) -> Any:
    """Where ranks meet. Trials that run side by side would all ask for the same port."""
    ranks = world.present()
    if ranks or host in (LOOPBACK, "localhost", "::1"):
        has_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        if not has_agent or str(port) != os.environ.get("MASTER_PORT"):
            port = _free_port(folder, port)
        host = LOOPBACK
    return original(host, port, rank, min(len(ranks) or size, size), *more)


def _free_port(folder: str, asked_for: int) -> int:
    """The same in every process of the trial, since only the first can make the link."""
    import socket

    link = os.path.join(folder, f"port-{asked_for}")
    with socket.socket() as probe, contextlib.suppress(FileExistsError):
        probe.bind((LOOPBACK, 0))
        os.symlink(str(probe.getsockname()[1]), link)
    return int(os.readlink(link))
