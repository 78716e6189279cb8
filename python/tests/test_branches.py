"""Tiny programs, each with the ground on which its branch is left out."""

import sys
import textwrap

import pytest
from autotune_probe.steer.branches import Branches
from autotune_probe.steer.conditions import Moment

LOOP = """\
ran, best, sample = [], 0.0, False
start()
for step in range(1, 41):
    loss = measure()
{body}
"""


@pytest.fixture
def trace(run_script, emitted):
    """Runs 40 steps that end in `body`, which starts at line 5."""

    def trace(body, *, forces=True, at_the_end=True, left_out=0):
        steps = []

        def measure():
            steps.append(None)
            return 1.0 + len(steps)

        branches = Branches(lambda: Moment(len(steps), len(steps), 0, 0), reached=lambda: None)
        text, tracer = LOOP.format(body=textwrap.indent(body, "    ")), sys.gettrace()
        forced = (lambda: None) if forces else None
        try:
            names = run_script(text, start=lambda: branches.start(forced), measure=measure)
        finally:
            sys.settrace(tracer)
        if left_out:
            branches.cut(0, left_out)
        branches.record_the_unreached(at_the_end=at_the_end)
        skips = emitted("skip")
        grounds = [next((it["name"] for it in each["reasons"]), each["ground"]) for each in skips]
        return names["ran"], dict(zip((each["place"] for each in skips), grounds))

    return trace


@pytest.mark.parametrize(
    ("test", "ground"),
    [
        ("sample", "constant"),
        ("step == 500", "extrapolated"),
        ("step // 1000 == 3", "unknown"),
        ("ran.count(None)", "unknown"),
    ],
)
def test_a_branch_that_did_not_run_has_a_ground(trace, test, ground):
    assert trace(f"if {test}:\n    ran.append(step)") == ([], {"train.py:6": ground})


def test_a_branch_that_ran_is_no_skip(trace):
    assert trace("if step == 30:\n    ran.append(step)") == ([30], {})


def test_a_branch_that_only_reports_is_no_skip(trace):
    assert trace("if step == 500:\n    print(step)") == ([], {})


def test_the_rest_of_a_block_is_the_other_arm_of_a_guard(trace):
    assert trace("if not sample:\n    continue\nran.append(step)") == (
        [],
        {"train.py:7": "constant"},
    )


@pytest.mark.parametrize("options", [{"at_the_end": False}, {"left_out": 1000}])
def test_a_branch_that_lies_in_skipped_steps_is_not_reached(trace, options):
    _, grounds = trace("if step == 500:\n    ran.append(step)", **options)
    assert grounds == {"train.py:6": "not_reached"}


def test_the_script_is_sent_once_into_a_branch_that_waits_for_a_loss(trace):
    assert trace("if loss < 0.5:\n    ran.append(step)") == ([1], {})


def test_a_branch_that_may_not_be_forced_is_not_reached(trace):
    assert trace("if loss < 0.5:\n    ran.append(step)", forces=False) == (
        [],
        {"train.py:6": "not_reached"},
    )


def test_the_script_is_never_sent_out_of_its_loop(trace):
    ran, _ = trace("if loss < 0.5:\n    break\nran.append(step)")
    assert len(ran) == 40


def test_a_loop_that_ends_on_a_loss_has_stopped_early(trace):
    assert trace("if loss > 10:\n    break") == ([], {"train.py:6": "stopped_early"})
