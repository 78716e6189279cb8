"""Which of a job's ranks really run. On the phantom GPU the others are taken to be like them.

A launcher decides, and tells its ranks through variables that `collectives.c` reads too.
"""

from __future__ import annotations

import os

from .. import events, host

PRESENT, SIZE, NODE = "AUTOTUNE_PHANTOM_RANKS", "AUTOTUNE_PHANTOM_WORLD", "AUTOTUNE_NODE"
#: As `MAX_DEVICES` in `phantom.h`.
MOST_CARDS = 64


def choose(per_node: int, nodes: int = 1) -> list[int]:
    """For a launcher that is about to start ranks. It can start those of this many nodes."""
    size, wanted = per_node * nodes, os.environ.get("AUTOTUNE_RANKS") or "first"
    choices = {
        "first": [0],
        "pair": sorted({0, min(max(per_node - 1, 1), size - 1)}),
        "all": list(range(size)),
    }
    if wanted not in choices:
        events.fail(f'AUTOTUNE_RANKS is "{wanted}"; set it to "all", or leave it out')
    ranks = choices[wanted]
    # Each rank imports at least what this process has.
    own_bytes = host.figure("self/status", "RssAnon")
    if len(ranks) > MOST_CARDS or len(ranks) * own_bytes > host.figure("meminfo", "MemAvailable"):
        events.fail(f"this machine cannot really run {len(ranks)} ranks; let one stand for them")
    os.environ[PRESENT] = ",".join(map(str, ranks))
    figures = {"per_node": per_node, "nodes": nodes, "running": len(ranks)}
    events.emit("launcher", {**figures, "is_pair": wanted == "pair", "bytes": own_bytes})
    return ranks


def present() -> list[int]:
    """Empty if no launcher has chosen, so that all ranks run."""
    return [int(rank) for rank in os.environ.get(PRESENT, "").split(",") if rank]


def has_absent_ranks() -> bool:
    """Known once the process has joined its group."""
    return SIZE in os.environ


def card_count() -> int:
    return int(os.environ["AUTOTUNE_PHANTOM_COUNT"])


def provide_cards(count: int) -> None:
    """Takes effect in processes that have not yet asked CUDA for its cards."""
    if count > card_count():
        os.environ["AUTOTUNE_PHANTOM_COUNT"] = str(count)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(count)))


def note_difference(cause: str) -> None:
    events.unseen("ranks", "ranks_differ", cause=cause)
