"""Made-up readings of memory, and what is carried from them."""

import collections
import math
import random
from types import SimpleNamespace as Fields

import pytest
from autotune_probe.steer.growth import Growth, Keeping, Margin, Memory, Stores

MIB = 1 << 20


class Machine:
    resident = 0

    def growth(self, stores=None):
        return Growth(Memory(lambda size: size, lambda: self.resident, lambda: None), stores)

    def run(self, growth, card, batches=200, host=lambda _: 0):
        """One round, in which each is a function of the batch's number, in MiB."""
        self.resident = int(host(0) * MIB)
        growth.begin()
        for batch in range(1, batches + 1):
            self.resident = int(host(batch) * MIB)
            growth.note(batch, int(card(batch) * MIB), kinds=1)
        return growth


@pytest.fixture
def machine():
    return Machine()


def leak(batch):
    return 100 + batch


@pytest.mark.parametrize(
    ("level", "batches", "rate"),
    [
        pytest.param(lambda _: 100, 200, 0, id="flat"),
        pytest.param(leak, 200, 1, id="leak"),
        pytest.param(leak, 3, 1, id="leak in a few batches"),
        pytest.param(leak, 1, 0, id="one reading"),
        pytest.param(lambda at: at / 2048, 40, 1 / 2048, id="a kept scalar"),
        pytest.param(lambda at: at + 50 * (at > 1), 5, 1, id="leak after a first jump"),
        pytest.param(lambda at: 50 * (at > 1), 5, 0, id="first jump"),
        pytest.param(lambda at: 50 * (at > 100), 200, 0, id="late jump"),
        pytest.param(lambda at: min(at, 100), 200, 0, id="store that has filled"),
        pytest.param(lambda at: max(at, 170), 200, 1, id="leak that starts late"),
        pytest.param(lambda at: max(at, 100), 200, 1, id="leak that starts half way"),
        pytest.param(lambda at: at // 7 * 7, 2000, 1, id="leak every few steps"),
        pytest.param(lambda at: at // 50 * 50, 2000, 1, id="rare leak"),
        pytest.param(lambda at: at % 4 * 10, 200, 0, id="accumulation"),
        pytest.param(lambda at: 500 - at, 200, 0, id="falling"),
        pytest.param(lambda at: at + random.Random(at).random() * 5, 600, 1, id="noisy leak"),
    ],
)
def test_the_rate_on_the_card(machine, level, batches, rate):
    growth = machine.run(machine.growth(), level, batches)
    assert growth.on_card() / MIB == pytest.approx(rate, rel=0.03)


def test_a_short_round_goes_by_the_one_before(machine):
    growth = machine.run(machine.growth(), leak)
    growth.end(is_whole=False)
    assert machine.run(growth, lambda _: 300, batches=2).on_card() == MIB
    assert machine.run(growth, lambda _: 300, batches=20).on_card() == 0


def test_ballast_is_what_the_batches_would_have_kept_in_a_few_pieces(machine):
    ballast = machine.run(machine.growth(), leak).ballast_for(6400, counted=200)
    assert ballast == (6400 * MIB, [100 * MIB] * 64)


def test_its_own_ballast_is_not_taken_for_growth(machine):
    growth = machine.run(machine.growth(), leak)
    held = growth.carry(3200, 200)
    for batch in range(201, 400):
        growth.note(batch, leak(batch) * MIB + held, kinds=1)
    assert growth.on_card() == MIB


@pytest.mark.parametrize(("real_mib", "is_kept"), [(300, True), (100, False)])
def test_ballast_outlasts_an_epoch_only_if_the_scripts_own_store_does(real_mib, is_kept):
    pieces = []

    class Piece:
        def __init__(self, _size):
            pieces.append(None)

        def __del__(self):
            pieces.pop()

    growth = Machine().run(Growth(Memory(Piece, int, int)), leak)
    held = growth.carry(3200, 200)
    growth.end(is_whole=False)
    growth.begin()
    growth.note(1, real_mib * MIB + held, kinds=1)
    assert bool(pieces) == is_kept


def test_a_round_like_one_that_ran_whole_needs_no_ballast(machine):
    growth = machine.run(machine.growth(), leak)
    growth.end(is_whole=True)
    assert machine.run(growth, leak, 20).ballast_for(180, 220) == (0, [])
    assert not growth.is_open(180, host_limit=0)
    assert machine.run(growth, lambda at: leak(at) + 200, 20).is_open(180, host_limit=0)


def test_growth_that_adds_up_to_little_is_not_counted_through(machine):
    growth = machine.run(machine.growth(), lambda at: at / 2048)
    assert not growth.is_open(1000, host_limit=0)
    assert growth.is_open(100_000, host_limit=0)


def test_a_rise_is_unclear_until_there_are_readings_enough(machine):
    assert machine.run(machine.growth(), leak, 5).is_unclear(has_risen=True)
    assert not machine.run(machine.growth(), leak, 5).is_unclear(has_risen=False)
    assert not machine.run(machine.growth(), leak, 20).is_unclear(has_risen=True)


def test_the_hosts_growth_leaves_out_what_the_phantom_keeps_for_the_card(machine):
    growth = machine.run(machine.growth(), leak, host=lambda at: 3 * at)
    growth.carry(1000, 200)
    assert growth.host_bytes == 2000 * MIB


def test_the_hosts_growth_is_counted_through_where_it_may_pass_a_limit(machine):
    growth = machine.run(machine.growth(), lambda _: 0, host=leak)
    assert growth.is_open(1000, host_limit=1000 * MIB)
    assert not growth.is_open(1000, host_limit=2000 * MIB)
    assert not growth.is_open(1000, host_limit=0)
    assert growth.is_open(math.inf, host_limit=0)


def test_ram_that_the_script_frees_after_an_epoch_does_not_add_up(machine):
    growth = machine.run(machine.growth(), lambda _: 0, host=leak)
    growth.carry(1000, 200)
    growth.end(is_whole=False)
    assert machine.run(growth, lambda _: 0, 1, host=leak).host_bytes == 0


@pytest.mark.parametrize(
    ("item", "on_card", "on_host"),
    [
        ({"features": Fields(shape=(4,), is_cuda=True, nbytes=5)}, 300, 1000),
        ((b"frame", 1.0), 1000, 300),
        (0.25, 1000, 1000),
    ],
)
def test_a_queue_bounds_only_the_memory_that_it_holds(item, on_card, on_host):
    queue = collections.deque([item] * 20_000, maxlen=20_300)
    added = [Stores(on_card=it).take_room(5, 1000, len(queue)) for it in (True, False)]
    assert added == [5 * on_card, 5 * on_host]


def test_a_queue_does_not_bound_a_leak_beside_it():
    queue = collections.deque([b"frame"] * 20_000, maxlen=20_300)
    assert Stores(on_card=False).take_room(105, 1000, len(queue)) == 5 * 300 + 100 * 1000


def test_a_queues_room_is_used_up():
    queue, stores = collections.deque([b"1"] * 20_000, maxlen=20_300), Stores(on_card=False)
    assert [stores.take_room(1, 200, len(queue)) for _ in range(3)] == [200, 100, 0]


def test_places_that_the_script_goes_on_to_fill_are_not_counted_twice():
    queue, stores = collections.deque([b"1"] * 20_000, maxlen=20_300), Stores(on_card=False)
    assert stores.take_room(1, 200, len(queue)) == 200
    queue.extend([b"1"] * 150)
    assert [stores.give_back(at_least) for at_least in (99, 1, 1)] == [0, 50, 0]


@pytest.mark.parametrize("budget_mib", [500, 80_000])
def test_a_few_rises_are_judged_without_the_budget(emitted, budget_mib):
    margin = Margin(budget_mib * MIB, peak=lambda: 500 * MIB)
    assert [margin.is_passed_by(rise) for rise in (0, 4096, 2 * MIB)] == [False, False, True]
    assert emitted("no_replay") == []


@pytest.mark.parametrize(("peak_mib", "is_passed"), [(500, False), (990, True), (1200, False)])
def test_steady_growth_is_followed_more_closely_near_the_budget(emitted, peak_mib, is_passed):
    margin = Margin(1000 * MIB, peak=lambda: peak_mib * MIB)
    assert [margin.is_passed_by(2 * MIB) for _ in range(20)][-1] == is_passed
    assert emitted("no_replay") == ["steered_by_budget"]


def kept_in_a_thousand_more_runs(rises):
    keeping, level = Keeping(), 1 << 30
    for run, rise_bytes in enumerate(rises, 1):
        keeping.note(50 * run, level, level + rise_bytes)
        level += rise_bytes
    return keeping.take_until(50 * (len(rises) + 1000))


def test_a_rare_branchs_small_leak_is_carried_once_it_has_repeated_to_the_byte():
    assert kept_in_a_thousand_more_runs([5000, 5000]) == 5_000_000
    assert kept_in_a_thousand_more_runs([5000, 4000, 3000]) == 0
    assert kept_in_a_thousand_more_runs([5000, 5000, 0]) == 0
