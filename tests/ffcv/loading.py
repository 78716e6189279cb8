"""A file of images, and the pipeline that FFCV's authors train ImageNet with."""

import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField, decoders
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter

SAMPLES, SIDE = 8000, 256


class Images:
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return np.full((SIDE, SIDE, 3), index % 256, np.uint8), index % 1000


def write(path):
    fields = {"image": RGBImageField(write_mode="raw"), "label": IntField()}
    DatasetWriter(path, fields, num_workers=1).from_indexed_dataset(Images())


def loader(path, batch_size, order, *, normalises, **options):
    to_card = [transforms.ToTensor(), transforms.ToDevice(torch.device("cuda"))]
    image = [
        decoders.RandomResizedCropRGBImageDecoder((224, 224)),
        transforms.RandomHorizontalFlip(),
        *to_card,
        transforms.ToTorchImage(),
    ]
    if normalises:
        image.append(transforms.NormalizeImage(np.zeros(3), np.ones(3), np.float16))
    label = [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze(), to_card[1]]
    pipelines = {"image": image, "label": label}
    order = OrderOption[order.upper()]
    return Loader(path, batch_size, 1, order=order, seed=0, pipelines=pipelines, **options)
