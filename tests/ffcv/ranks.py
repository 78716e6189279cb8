"""Runs FFCV for two epochs in each of several processes, and prints the RAM that it took.

Usage: python ranks.py FILE RANKS OS_CACHE ORDER BATCH_SIZE, on the phantom GPU.

That is the most that their proportional set sizes rose together, with the pinned pages that a real
driver would have made resident. Imports and compilation come first, and do not count.
"""

import ctypes
import multiprocessing
import sys
import tempfile
import time

import numpy as np
import torch

untouched_pinned_bytes = ctypes.CDLL(None).autotune_untouched_pinned_bytes
untouched_pinned_bytes.restype = ctypes.c_size_t
path, ranks, os_cache, order, batch_size = sys.argv[1:]
ranks, batch_size = int(ranks), int(batch_size)
together = multiprocessing.Barrier(ranks)
ready = multiprocessing.Barrier(ranks + 1, timeout=300)
untouched = multiprocessing.Array("q", ranks)


def run(rank, store):
    # Importing FFCV starts CUDA, which no fork survives.
    import loading

    torch.distributed.init_process_group("gloo", f"file://{store}/a", world_size=ranks, rank=rank)
    options = {"os_cache": os_cache == "true", "distributed": ranks > 1}
    few = np.arange(2 * ranks, dtype=np.uint64)
    loader = loading.loader(path, 2, order, normalises=False, indices=few, **options)
    list(loader)
    ready.wait()
    ready.wait()
    code, graph = loader.code, loader.graph
    loader = loading.loader(path, batch_size, order, normalises=False, **options)
    loader.code, loader.graph = code, graph
    for _ in range(2):
        for _ in loader:
            untouched[rank] = untouched_pinned_bytes()
            together.wait()


def taken_bytes(processes):
    """Without the phantom's own pages, which stand for the card's."""
    total = sum(untouched)
    for process in processes:
        with open(f"/proc/{process}/smaps") as file:
            for line in file:
                if line.startswith("Pss:"):
                    share = int(line.split()[1]) << 10
                elif line.startswith("VmFlags:") and not {"dc", "dd"} <= set(line.split()):
                    total += share
    return total


with tempfile.TemporaryDirectory() as store:
    workers = [multiprocessing.Process(target=run, args=(rank, store)) for rank in range(ranks)]
    for worker in workers:
        worker.start()
    ready.wait()
    everyone = ["self", *(worker.pid for worker in workers)]
    before = most = taken_bytes(everyone)
    ready.wait()
    while all(worker.is_alive() for worker in workers):
        most = max(most, taken_bytes(everyone))
        time.sleep(0.25)
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
print(f"took {most - before}")
