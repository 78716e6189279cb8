"""Batches of 32 MiB of ones: `large_batches.py WORKERS USE`.

It allocates 100 MiB if it finds those ones, or for `moves…` if the batch takes no RAM.
"""

import ctypes
import io
import mmap
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, default_collate

workers, use = int(sys.argv[1]), sys.argv[2]
kept = []


def peek(images):
    """Reads past PyTorch, as a compiled extension does."""
    return ctypes.c_float.from_address(images.untyped_storage().data_ptr()).value


def peek_and_keep(images):
    kept.append(images)
    return peek(images)


def is_blank(images):
    middle = (images.untyped_storage().data_ptr() + images.nbytes // 2) & -mmap.PAGESIZE
    resident = ctypes.c_uint8()
    mincore = ctypes.CDLL(None).mincore
    assert mincore(ctypes.c_void_p(middle), ctypes.c_size_t(1), ctypes.byref(resident)) == 0
    return not resident.value


def move_into_place(images):
    torch.empty(images.shape, device="cuda", dtype=torch.half).copy_(images)
    return images


def saved(images):
    torch.save(images, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))[0, 0, 0].item()


def with_first_value(samples):
    batch = default_collate(samples)
    return {**batch, "label": batch["image"][0, 0, 0].item()}


ONE = {
    "moves": lambda batch: is_blank(batch["image"]),
    "moves-into-place": lambda batch: is_blank(move_into_place(batch["image"])),
    "peeks": lambda batch: peek(batch["image"]),
    "peeks-and-keeps": lambda batch: peek_and_keep(batch["image"]),
    "peeks-and-moves": lambda batch: peek(batch["image"]) * batch["image"].cuda().is_cuda,
    "computes": lambda batch: batch["image"].max().item(),
    "converts": lambda batch: batch["image"].numpy()[0, 0, 0],
    "moves-a-part": lambda batch: batch["image"][:, 0].cuda().max().item(),
    "saves": lambda batch: saved(batch["image"]),
    "collates": lambda batch: batch["label"],
}
samples = [{"image": torch.ones(512, 512), "label": 0}] * 32 * 12
collate = with_first_value if use == "collates" else None
loader = DataLoader(samples, 32, num_workers=workers, collate_fn=collate, pin_memory=True)
model = nn.Linear(512, 1, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in loader:
    images = batch["image"].to("cuda", non_blocking=True)
    held = torch.empty(int(100 * ONE[use](batch)) << 20, dtype=torch.uint8, device="cuda")
    model(images).sum().backward()
    optimizer.step()
    del held, images
