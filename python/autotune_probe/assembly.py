"""Makes the parts of the probe that need PyTorch, and gives each what it needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from . import worker
from .orders import Orders
from .patching import Around, wrap
from .ranks import data_parallel, world
from .ranks.tenancy import Tenancy
from .record.anatomy import Recorder
from .record.meter import Meter
from .record.progress import Progress
from .record.trace import Trace
from .steer import datasets, lengths, loaders
from .steer.allowance import Allowance
from .steer.course import Course
from .steer.ending import Ending
from .steer.hooks import Hooks, Steering
from .steer.shortcuts import BOUNDING
from .surroundings import Surroundings
from .survey.follow import Survey
from .values import blank_batches, dispatch, phantom
from .values.bounds import bounds
from .values.tenants import Tenant
from .values.weights import checkpoints, needs
from .values.weights.tracker import tracker


def assemble(
    orders: Orders,
    surroundings: Surroundings,
    model_runs: Callable[[], None],
    before_the_end: Callable[[], None],
) -> Steering:
    on_phantom, plan = surroundings.on_phantom, orders.plan
    datasets.seed()
    meter = Meter(orders, on_phantom)
    trace = Trace()
    # Steps on a card are timed, and trials that only steer a search are kept quick.
    if on_phantom:
        trace.install()
    recorder = Recorder(meter, trace, describes=not orders.goes_past_oom)
    progress = Progress(meter, recorder, on_phantom)
    seconds = orders.rehearsal_seconds, orders.clock_seconds
    allowance = Allowance(
        *seconds, lambda: dispatch.tally.operations, only_steers=orders.only_steers
    )
    course: Course = Course(orders, surroundings, progress, allowance, lambda: ending.stop_early())
    ending = Ending(surroundings, progress, course, before_the_end)
    hooks = Hooks(progress, course, ending, model_runs)
    # The phantom wraps some modules' calls, and backward passes must reach the hooks first.
    hooks.follow_calls()
    if on_phantom:
        world.provide_cards(plan.cards)
        phantom.install(surroundings.subfolder("mail"), world.card_count, orders.has_cudnn_plans)
        data_parallel.install()
        dispatch.install(progress.parameters)
        if not course.shortcuts.allow(BOUNDING):
            bounds.withhold()
    else:
        for owner in (torch.Tensor, torch.UntypedStorage):
            wrap(owner, "cpu", _end_preparation)
    are_real = (plan.has_real_weights or orders.keeps_host_weights) and not orders.has_no_weights
    if on_phantom and not are_real:
        tracker.install(set(plan.real_weight_sizes))
        checkpoints.map_when_loading()
    # On a card, `--no-weights` makes zeros too.
    if tracker.skips or orders.has_no_weights:
        needs.install(needs.Terms(surroundings, orders.has_no_weights, lambda: progress.backwards))
        checkpoints.guard_saving()
    tenant = Tenant(surroundings.subfolder("tenants"), orders.context_bytes) if on_phantom else None
    if torch.distributed.is_available():
        from .ranks import buckets, groups

        # On a real card the contexts are measured.
        tenancy = Tenancy(orders.context_bytes * on_phantom)
        tenancy.install(tenant.opens_a_context if tenant else None)
        buckets.install()
        if on_phantom:
            groups.install()
    hooks.follow_updates()
    loaders.install(orders, progress, course)
    if orders.length_limit:
        lengths.install(orders.length_limit, orders.fills_lengths)
    if orders.surveys:
        Survey().install(hooks, progress)
    if allowance.rehearses:
        course.draws.install()
        course.draws.install_kernels()
    # A limit on host RAM is judged by what the workers and batches really take.
    if on_phantom and not (orders.host_limit_bytes or orders.whole_loaders):
        loaders.start_few_workers(allowance.rehearses)
    if on_phantom and not (plan.has_real_batches or orders.host_limit_bytes):
        blank_batches.install()
    return Steering(progress, course.coaster, hooks, allowance.rehearses)


def _end_preparation(original: Around, value: Any, *args: Any, **kwargs: Any) -> Any:
    """A card's values are real, but a trial that found them stored would not measure that work."""
    if value.is_cuda:
        worker.before_making_up()
    return original(value, *args, **kwargs)
