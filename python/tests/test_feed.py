"""Which batches a later pass over a loader starts with."""

import pytest
import torch
from autotune_probe.steer.allowance import Allowance
from autotune_probe.steer.feed import Feed, Stock
from torch.utils.data import DataLoader


def test_a_change_to_the_model_does_not_make_the_typical_batch_the_worst(emitted):
    loader = DataLoader([torch.ones(2, 4)] * 30 + [torch.ones(1, 20)], batch_size=None)
    stock, allowance = Stock(), Allowance(300, 300, operations=int)
    first = Feed(loader, loader.__iter__, stock, allowance, is_wanted_whole=bool)
    first.turn_to_the_worst("train.py:9", twice=False)
    while first.queue:
        first.note_peak(first.again(is_last=False).numel())
    first.note_peak(1000 + first.again(is_last=False).numel())

    second = Feed(loader, loader.__iter__, stock, allowance, is_wanted_whole=bool)
    assert second.again(is_last=False).shape == (1, 20)
    second.note_a_changed_model()
    assert [tuple(kept.batch.shape) for kept in second.queue] == [(1, 20), (2, 4)]
    assert [warning["name"] for warning in emitted("warning")] == ["variable_shapes"]


@pytest.mark.parametrize(
    ("only_steers", "second_length", "read"), [(True, 4, 20), (False, 4, 300), (True, 5, 300)]
)
def test_a_trial_that_only_steers_leaves_an_even_loader_to_the_rehearsal(
    emitted, only_steers, second_length, read
):
    samples = [torch.ones(second_length if at // 50 == 1 else 4) for at in range(15_000)]
    loader, stock = DataLoader(samples, batch_size=50), Stock()
    allowance = Allowance(0, 300, operations=int, only_steers=only_steers)
    feed = Feed(loader, loader.__iter__, stock, allowance, is_wanted_whole=bool)
    feed.turn_to_the_worst("train.py:9", twice=False)
    assert stock.survey.count == read
