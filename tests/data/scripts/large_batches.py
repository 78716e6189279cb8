"""Batches of 32 MiB of ones: `large_batches.py WORKERS USE`.

It allocates 100 MiB if it finds those ones. `moves` peeks past PyTorch, and must find zeros.
"""

import ctypes
import io
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, default_collate

workers, use = int(sys.argv[1]), sys.argv[2]


def peek(images):
    return ctypes.c_float.from_address(images.untyped_storage().data_ptr()).value


def saved(images):
    torch.save(images, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))[0, 0, 0].item()


def with_first_value(samples):
    batch = default_collate(samples)
    return {**batch, "label": batch["image"][0, 0, 0].item()}


ONE = {
    "moves": lambda batch: 1 - peek(batch["image"]),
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
    held = torch.empty(int(100 * ONE[use](batch)) << 20, dtype=torch.uint8, device="cuda")
    model(batch["image"].to("cuda", non_blocking=True)).sum().backward()
    optimizer.step()
    del held
