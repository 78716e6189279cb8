"""A ResNet-50 that FFCV feeds, with a validation after each epoch."""

import sys

import loading
import torch
import torchvision

path, batch_size = sys.argv[1], int(sys.argv[2])
training = loading.loader(path, batch_size, "random", normalises=True, os_cache=False)
validation = loading.loader(path, batch_size, "sequential", normalises=True, drop_last=False)
model = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

for _ in range(10):
    model.train()
    for images, labels in training:
        with torch.autocast("cuda"):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad(), torch.autocast("cuda"):
        right = sum((model(images).argmax(1) == labels).sum() for images, labels in validation)
    print(right.item())
