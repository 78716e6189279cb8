"""Tiny scripts under the probe's own steering, with a made-up card: what each trial leaves out."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace as Fields
from unittest.mock import Mock

import pytest
import torch
from autotune_probe import host
from autotune_probe.orders import Orders, Plan
from autotune_probe.ranks import world
from autotune_probe.record.progress import Progress
from autotune_probe.steer import loaders
from autotune_probe.steer.allowance import Allowance
from autotune_probe.steer.course import Course
from autotune_probe.values import dispatch
from torch.utils.data import BatchSampler, DataLoader

#: One for each reason. The tests of `src/script/completeness.rs` read the same lines.
SAMPLES = Path(__file__).parents[2] / "tests/data/skips.jsonl"
FIELDS = {
    reason["name"]: (skip["what"], sorted(reason))
    for skip in map(json.loads, SAMPLES.read_text().splitlines())
    for reason in skip["reasons"]
}
EPOCHS = """\
count = 0
for epoch in range(3):
    for rows in loader:
        step(rows)
        count += 1
"""


class Stopped(Exception):
    pass


class Meter:
    peak_rise = 0

    def live(self):
        return [1000]

    def level(self):
        return 1000

    peak = lap = level

    def note_start_up(self):
        pass


class Rig:
    """Tells the course of each call and step, as the hooks do."""

    def __init__(self, seconds, clock, isolation, withheld, whole):
        plan = Plan([], {}, None, withheld, [], False, False, 0)
        given = {
            "budget_bytes": 1 << 30,
            "plan": plan,
            "host_limit_bytes": 0,
            "whole_loaders": whole,
        }
        orders = Orders(**dict.fromkeys(Orders._fields) | given)
        self.progress = Progress(Meter(), Mock(), on_phantom=True)
        allowance = Allowance(seconds, clock, operations=int)
        surroundings = Fields(on_phantom=True, isolation=isolation)
        self.course = Course(orders, surroundings, self.progress, allowance, self.stop)
        self.model = torch.nn.Linear(1, 1)
        loaders.install(orders, self.progress, self.course)
        self.progress.optimizer_made(self)

    def stop(self):
        raise Stopped

    def call(self, rows):
        def run():
            self.progress.forward(self.model, ((rows,), {}))
            dispatch.tally.bytes += rows.numel()
            return self.model.weight * 1

        self.course.called()
        self.course.coaster.call(self.model, ((rows,), {}), run)

    def step(self, rows):
        progress, course = self.progress, self.course
        self.call(rows)
        course.coaster.backward(
            lambda: progress.backward(coasts=False),
            lambda: progress.backward(coasts=True),
            is_inside_a_call=False,
        )
        progress.optimizer_stepped(self)
        course.coaster.stepped()
        course.stepped()
        if course.has_seen_enough():
            self.stop()


@pytest.fixture
def trial(run_script, emitted, monkeypatch):
    for owner, names in [
        (DataLoader, ["__init__", "__iter__"]),
        (BatchSampler, ["__iter__", "__len__"]),
        (torch, ["save"]),
    ]:
        for name in names:
            monkeypatch.setattr(owner, name, getattr(owner, name))
    # The first steps of a rehearsal all run, and a thousand would be slow.
    monkeypatch.setattr("autotune_probe.steer.loops._FIRST_STEPS", 10)

    def trial(text, seconds=300, clock=300, isolation="namespace", withheld=(), whole="", **names):
        rig, tracer, at_the_end = (
            Rig(seconds, clock, isolation, withheld, whole),
            sys.gettrace(),
            False,
        )
        names = {"loader": lambda: DataLoader(torch.ones(200, 1))} | names
        names = {name: make() for name, make in names.items() if name in text}
        calls = {"begin": rig.course.optimizer_made, "step": rig.step, "call": rig.call}
        try:
            names = run_script(f"begin()\n{text}", torch=torch, **calls, **names)
            at_the_end = True
        except Stopped:
            pass
        finally:
            sys.settrace(tracer)
        rig.course.conclude(at_the_end=at_the_end)
        return Fields(names=names, steps=rig.progress.steps, skips=emitted("skip"))

    return trial


def reasons(skips):
    """Their names. Each must have the fields that Rust reads."""
    found = [(skip, reason) for skip in skips for reason in skip["reasons"]]
    for skip, reason in found:
        assert (skip["what"], sorted(reason)) == FIELDS[reason["name"]]
        assert skip["ground"] == "unknown"
    return {reason["name"] for _, reason in found}


def total(ran, what):
    return sum(skip["count"] for skip in ran.skips if skip["what"] == what)


def test_epochs_are_cut_and_their_counters_end_as_in_the_real_run(trial):
    ran = trial(EPOCHS)
    assert ran.steps < 30 and ran.steps + total(ran, "epoch") == ran.names["count"] == 600
    assert {skip["ground"] for skip in ran.skips} == {"repeated"}


@pytest.mark.parametrize("loop", ["for _ in range(5000):", "while count < 5000:"])
def test_a_loop_over_steps_is_skipped_in_the_same_way(trial, loop):
    ran = trial(f"count = 0\n{loop}\n    step(torch.ones(1))\n    count += 1")
    assert ran.steps < 1000 and ran.steps + total(ran, "steps") == ran.names["count"] == 5000
    assert not reasons(ran.skips)


def test_a_trial_without_an_allowance_stops_once_it_is_steady(trial):
    ran = trial(EPOCHS.replace("range(3)", "range(300)"), seconds=0)
    assert ran.steps < 10
    assert (ran.skips[-1]["what"], ran.skips[-1]["ground"]) == ("rest", "unknown")


def test_an_endless_loop_ends_with_a_ground(trial):
    ran = trial("while True:\n    step(torch.ones(1))")
    assert {skip["what"]: skip["ground"] for skip in ran.skips}["rest"] == "repeated"


def test_a_withheld_shortcut_is_not_taken(trial):
    assert trial(EPOCHS, withheld=["short_epochs"]).steps == 600


@pytest.mark.parametrize(("whole", "is_whole"), [("all", True), ("validation", False)])
def test_a_loader_that_the_user_wants_whole_gives_its_own_batches(trial, whole, is_whole):
    text = "seen = []\nfor rows in loader:\n    step(rows)\n    seen += rows.tolist()"
    ran = trial(text, whole=whole, loader=lambda: DataLoader(range(100)))
    assert (ran.names["seen"] == [*range(100)]) == is_whole


def test_out_of_work(trial):
    ran = trial(EPOCHS.replace("range(3)", "range(300)"), seconds=0.05)
    assert reasons(ran.skips) == {"out_of_work"}


def test_out_of_time(trial):
    assert reasons(trial(EPOCHS, clock=0).skips) == {"out_of_time"}


def test_out_of_ram(trial, monkeypatch):
    figures = {"VmRSS": iter(range(0, 1 << 50, 1 << 30))}
    monkeypatch.setattr(host, "figure", lambda _, name: next(figures.get(name, iter([1 << 30]))))
    assert reasons(trial(EPOCHS).skips) == {"out_of_ram"}


def test_files_unprotected(trial):
    ran = trial(EPOCHS + "raise AssertionError", isolation="none")
    assert reasons(ran.skips) == {"files_unprotected"}


def test_not_reached(trial):
    text = EPOCHS + "        if count == 99_000:\n            call(rows)"
    ran = trial(text, seconds=0.2, loader=lambda: DataLoader(torch.ones(100_000, 1)))
    assert reasons(ran.skips) == {"not_reached"}


def test_stopped_early(trial):
    text = EPOCHS + "    loss = rows.sum().item()\n    if loss > 0:\n        break"
    assert reasons(trial(text).skips) == {"stopped_early"}


def test_loader_not_read(trial):
    ran = trial(EPOCHS + "held_out", held_out=lambda: DataLoader([0]))
    assert reasons(ran.skips) == {"loader_not_read"}


def test_worst_batch(trial):
    rows = [torch.ones(1 + at % 3) for at in range(5000)]
    ran = trial(EPOCHS, seconds=1, loader=lambda: DataLoader(rows, None))
    assert reasons(ran.skips) == {"worst_batch"}


def test_unknown_length(trial):
    class Endless(torch.utils.data.IterableDataset):
        def __iter__(self):
            while True:
                yield torch.ones(1)

    ran = trial(EPOCHS, seconds=1, loader=lambda: DataLoader(Endless()))
    assert reasons(ran.skips) == {"unknown_length"}


def test_growing_inputs(trial):
    text = EPOCHS.replace("step(rows)", "step(torch.ones(1 + count))")
    assert reasons(trial(text, seconds=0.2).skips) == {"growing_inputs"}


def test_index_in_use(trial):
    text = "for at, rows in enumerate(loader):\n    step(rows * at)"
    assert reasons(trial(text, seconds=0.15).skips) == {"index_in_use"}


def test_step_not_measured(trial, emitted):
    text = """
for count in (1, 1, 1, 1, 1, 1, 1, 1, 3, 1):
    [call(torch.ones(1)) for _ in range(count - 1)]
    step(torch.ones(1))
"""
    assert reasons(trial(text).skips) == {"step_not_measured"}
    assert emitted("obstacle") == [{"name": "new_steps", "steps": [8], "pass_lengths": {}}]


def test_small_dataset(trial):
    ran = trial(EPOCHS, withheld=["filling"], loader=lambda: DataLoader(torch.ones(3, 1), 8))
    assert reasons(ran.skips) == {"small_dataset"}


def test_ranks_differ(trial, monkeypatch):
    monkeypatch.setenv(world.SIZE, "4")
    rows = [torch.ones(1 + at % 3) for at in range(50)]
    assert reasons(trial(EPOCHS, loader=lambda: DataLoader(rows, None)).skips) == {"ranks_differ"}
