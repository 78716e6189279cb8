"""Batches and outputs come in any container."""

import collections
from types import SimpleNamespace as Fields

import pytest
import torch
from autotune_probe.steer.batches import detached, outline
from autotune_probe.steer.calls import Call
from autotune_probe.steer.stand_ins import StandIn, Unsupported

Pair = collections.namedtuple("Pair", "first second")


class Graph(Fields):
    def __call__(self):
        pass


CONTAINERS = [
    pytest.param(lambda it: [it], lambda it: it[0], id="list"),
    pytest.param(lambda it: Pair(None, it), lambda it: it.second, id="named tuple"),
    pytest.param(lambda it: {"a": ({"b": it},)}, lambda it: it["a"][0]["b"], id="nested"),
    pytest.param(lambda it: collections.UserDict(a=it), lambda it: it["a"], id="mapping"),
    pytest.param(lambda it: Fields(a=it), lambda it: it.a, id="object"),
]


@pytest.mark.parametrize(("put", "take"), CONTAINERS)
def test_a_tensor_is_found_and_replaced(put, take):
    tensor = torch.ones(2, 3)
    assert list(outline(put(tensor)).values()) == [(1, 2, 3)]
    assert Call(put(tensor), False).inputs != Call(put(tensor.T), False).inputs
    made = StandIn(put(tensor), on_phantom=False).make([])
    assert type(made) is type(put(tensor))
    assert take(made) is not tensor and take(made).equal(tensor)


def test_a_batch_that_can_be_called_still_has_a_shape():
    assert list(outline(Graph(nodes=torch.ones(7, 3))).values()) == [(1, 7, 3)]


def test_the_samples_of_a_field_are_counted_together():
    batch = [torch.ones(2, 5), torch.ones(4, 1)], torch.ones(2)
    assert list(outline(batch).values()) == [(2, 4, 5), (1, 2)]


def test_a_kept_batch_is_safe_from_changes_in_place():
    batch = {"labels": [torch.ones(2)]}
    kept = detached(batch)
    batch["labels"].pop().zero_()
    assert kept["labels"][0].tolist() == [1, 1]


def test_an_output_that_holds_itself_has_no_stand_in():
    output = []
    output.append(output)
    with pytest.raises(Unsupported):
        StandIn(output, on_phantom=False)
