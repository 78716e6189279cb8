"""A test, what its variables do, and what its branch is then waiting for."""

import ast
import itertools
from types import SimpleNamespace as Fields

import pytest
import torch
from autotune_probe.steer.conditions import Condition, Moment, Outlook, Wait

SETTINGS = {"args": Fields(every=500, rate=0.1, sample=False, at=[300, 900]), "config": {"ema": 0}}


def sampled(test, moments, variables, wanted=True, **definitions):
    parsed = {name: ast.parse(text, mode="eval").body for name, text in definitions.items()}
    condition = Condition(ast.parse(test, mode="eval").body, wanted, parsed)
    for now in moments:
        condition.sample(variables(now), SETTINGS, now)
    return condition


def in_one_epoch(test, steps=(1, 2, 3), **options):
    def variables(now):
        step, loss = now.steps, float(str(2.5))
        tensors = {"output": torch.zeros(2, 3), "labels": torch.tensor(3)}
        return {"step": step, "epoch": 0, "loss": loss, "kept": [0] * step, **tensors}

    return sampled(test, [Moment(step, step, 0, 0) for step in steps], variables, **options)


@pytest.mark.parametrize(
    ("test", "wait"),
    [
        ("args.sample", Wait.NEVER),
        ("config['ema'] > 0", Wait.NEVER),
        ("args.rate > 1.0", Wait.NEVER),
        ("getattr(args, 'resume', None)", Wait.NEVER),
        ("step < 0", Wait.NEVER),
        ("output is None", Wait.NEVER),
        ("output.ndim == 4", Wait.NEVER),
        ("torch.isnan(output)", Wait.NEVER),
        ("not args.sample", Wait.NOTHING),
        ("labels == 3", Wait.NOTHING),
        ("step % args.every == 0", Wait.STEPS),
        ("not step & 1023", Wait.STEPS),
        ("max(step, 0) == 700", Wait.STEPS),
        ("is_due(step)", Wait.STEPS),
        ("loss < 0.1", Wait.VALUES),
        ("output > 0", Wait.VALUES),
        ("output.mean() > 0", Wait.VALUES),
        ("time.time() > 5", Wait.VALUES),
        ("random.random() < args.rate", Wait.VALUES),
        ("args.should_sample()", Wait.UNKNOWN),
        ("step // 1000 == 3", Wait.UNKNOWN),
        ("config['missing']", Wait.UNKNOWN),
        ("any(each > 5 for each in kept)", Wait.UNKNOWN),
        ("args.sample and step > 100", Wait.NEVER),
        ("args.sample or step > 100", Wait.STEPS),
        ("args.sample and args.should_sample()", Wait.NEVER),
        ("step > 100 and args.should_sample()", Wait.UNKNOWN),
        ("step > 100 and loss < 0.1", Wait.STEPS),
        ("step > 100 or loss < 0.1", Wait.VALUES),
        ("not (args.sample or step < 100)", Wait.STEPS),
    ],
)
def test_what_a_branch_waits_for(test, wait):
    assert in_one_epoch(test).outlook().wait is wait


@pytest.mark.parametrize(
    ("test", "batches"),
    [
        ("step == 103", 101),
        ("2 * step >= 206", 101),
        ("100 < step < 200", 98),
        ("step in args.at", 298),
        ("len(kept) > 53", 51),
    ],
)
def test_how_far_away_a_threshold_is(test, batches):
    assert in_one_epoch(test).outlook() == Outlook(Wait.STEPS, batches)


def test_the_other_arm_waits_for_the_test_to_fail():
    assert in_one_epoch("step < 103", wanted=False).outlook() == Outlook(Wait.STEPS, 101)


def test_a_period_that_has_passed_twice_will_never_come():
    assert in_one_epoch("step % 10 == 11", steps=(1, 2, 15)).outlook().wait is Wait.STEPS
    assert in_one_epoch("step % 10 == 11", steps=(1, 2, 30)).outlook().wait is Wait.NEVER


def test_a_hidden_period_that_has_not_come_is_unknown():
    assert in_one_epoch("is_due(step)", steps=(1, 2, 30_000)).outlook().wait is Wait.UNKNOWN


def test_an_unknown_alternative_is_not_hidden_by_a_nearer_one():
    assert in_one_epoch("step > 100 or args.should_sample()").is_unknown()
    assert not in_one_epoch("step > 100 or args.sample").is_unknown()


def test_a_name_stands_for_the_comparison_that_it_was_set_to():
    condition = in_one_epoch("is_late", is_late="step == 103")
    assert condition.is_named and condition.outlook() == Outlook(Wait.STEPS, 101)


def test_a_number_that_a_call_returned_is_a_value_from_the_first_sample():
    assert in_one_epoch("loss < 1", steps=[1], loss="evaluate()").outlook().wait is Wait.VALUES
    assert in_one_epoch("loss < 1", steps=[1], loss="config.get(1)").outlook().wait is Wait.NEVER


def test_reading_a_test_calls_nothing():
    counter = itertools.count()
    names = {"counter": counter, "advance": lambda: next(counter)}
    sampled("advance() or next(counter) > 5", [Moment(1, 1, 0, 0)], lambda _: names)
    assert next(counter) == 0


def across_cut_epochs(test, step_of):
    moments = [Moment(10 * epoch, 10 * epoch, epoch, epoch) for epoch in (1, 2, 3)]
    return sampled(test, moments, lambda now: {"epoch": now.epochs, "step": step_of(now)}).outlook()


def test_a_threshold_in_epochs_comes_nearer_with_each():
    assert across_cut_epochs("epoch == 30", lambda _: 0) == Outlook(Wait.EPOCHS)


def test_a_counter_lags_unless_it_was_moved_past_the_skipped_batches():
    assert across_cut_epochs("step > 9000", lambda now: now.steps).lags
    assert not across_cut_epochs("step > 9000", lambda now: now.epochs * 1000).lags
