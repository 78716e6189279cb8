"""Trains one row of zoo-runs.csv on generated inputs, as one of several ranks.

Usage: torchrun ... zoo_run.py SOURCE MODEL BATCH_SIZE [of-its-day]

The last word brings back what we take the libraries to have done when the row was published.
"""

import os
import sys
from pathlib import Path
from unittest import mock

import torch

source, name, batch_size = sys.argv[1], sys.argv[2], int(sys.argv[3])
is_of_its_day = sys.argv[4:] == ["of-its-day"]
#: About the most that one of COCO's images has, and the size of one that rescales to 800 x 1333.
BOXES, PEOPLE, HEIGHT, WIDTH = 93, 13, 384, 640


class KeepsBothFactors(torch.autograd.Function):
    """As we take a product to have done in early PyTorch, though one factor needs no gradient."""

    @staticmethod
    def forward(context, values, scale):
        context.save_for_backward(values, scale)
        return values * scale

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[1], None


def detector():
    import torchvision
    from torchvision.models import detection

    if is_of_its_day and "resnet" in name:
        torchvision.ops.FrozenBatchNorm2d.forward = lambda norm, values: (
            KeepsBothFactors.apply(values, norm.weight.view(-1, 1, 1)) + norm.bias.view(-1, 1, 1)
        )
    # Asking for a pretrained trunk freezes its batch norm and its first stages.
    with (
        mock.patch.object(torchvision.models.WeightsEnum, "get_state_dict"),
        mock.patch.object(torch.nn.Module, "load_state_dict"),
    ):
        model = getattr(detection, name)(weights_backbone="IMAGENET1K_V1").cuda()

    def target(count):
        corners = torch.rand(count, 2) * 300
        parts = {
            "boxes": torch.cat([corners, corners + 60], 1),
            "labels": torch.ones(count, dtype=torch.long),
            # The reference script sends these whatever the model.
            "masks": torch.zeros(count, HEIGHT, WIDTH, dtype=torch.uint8),
        }
        if "keypoint" in name:
            parts["keypoints"] = torch.ones(count, 17, 3)
        return {key: part.cuda() for key, part in parts.items()}

    def losses(wrapped):
        # One image is the most crowded, and the others are ordinary.
        counts = [PEOPLE if "keypoint" in name else BOXES] + [8] * (batch_size - 1)
        images = [torch.rand(3, HEIGHT, WIDTH).cuda() for _ in counts]
        return wrapped(images, [*map(target, counts)])

    return model, losses


def segmenter():
    # These models use none of MMCV's compiled operations.
    sys.modules["mmcv.ops"] = mock.MagicMock()
    import mmengine
    import mmseg.models
    from mmseg.structures import SegDataSample

    mmengine.registry.init_default_scope("mmseg")
    config = mmengine.Config.fromfile(Path(mmseg.__file__).parent / ".mim/configs" / name)
    model = mmseg.models.build_segmentor(config.model).cuda()

    def losses(wrapped):
        labels = torch.zeros(batch_size, 1, *config.crop_size, dtype=torch.long).cuda()
        samples = [
            SegDataSample(gt_sem_seg=mmengine.structures.PixelData(data=it)) for it in labels
        ]
        return wrapped(torch.rand(batch_size, 3, *config.crop_size).cuda(), samples, mode="loss")

    return model, losses


torch.distributed.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
model, losses = detector() if source == "torchvision" else segmenter()
wrapped = torch.nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
trained = [weight for weight in model.parameters() if weight.requires_grad]
optimizer = torch.optim.SGD(trained, 0.01, momentum=0.9, weight_decay=1e-4)
for _ in range(5):
    loss = sum(value for key, value in losses(wrapped).items() if "acc" not in key)
    optimizer.zero_grad(set_to_none=not is_of_its_day)
    loss.backward()
    optimizer.step()
