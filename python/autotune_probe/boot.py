"""Starts the probe in one process.

Importing the probe changes nothing and reads no setting. Nor does it import PyTorch before the
script does, so wrappers and helpers start as fast as ever.
"""

from __future__ import annotations

from typing import Any

from . import adapters, events, inputs, settings
from .contain.effects import commands, connections
from .contain.files import patches
from .contain.files.overlay import Overlay
from .patching import Around, when_imported, wrap
from .ranks import launchers, world
from .trial import Trial
from .warm.recipe import Recipe, watch_changes

_OLDEST_PYTORCH = (2, 1)

#: The trial that this process belongs to, once it has begun.
current: Trial
#: The variables that beginning has set.
variables_set: list[str] = []


def begin(trial: Trial) -> None:
    global current
    current = trial
    events.begin(trial.folder)
    if trial.learns_recipe:
        trial.recipe = Recipe(trial)
    changed: list[str] = []
    watch_changes(lambda name, _value: changed.append(name))
    inputs.watch_variables(trial.reads)
    trial.cards.confine()
    trial.overlay = Overlay(trial)
    # A nursery leaves this to its forks, each of which is another trial.
    if "AUTOTUNE_NURSERY" not in trial.variables:
        when_imported("torch", lambda _torch: attach_to_pytorch(trial))
    patches.install(trial)
    commands.install()
    connections.install(trial.folder)
    launchers.install(trial)
    adapters.install(trial)
    if trial.lists_settings:
        settings.install(trial)
    variables_set[:] = changed
    if trial.recipe:
        trial.recipe.watch_variables()


def attach_to_pytorch(trial: Trial) -> None:
    import torch

    events.emit("progress", {})
    version = torch.__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_PYTORCH:
        events.fail(f"the probe needs PyTorch 2.1 or later, and this is {version}")
    if torch.version.cuda is None:
        events.fail(
            f"PyTorch {version} is not a CUDA build, so it has no GPU memory to measure; "
            "install a CUDA build, which works here without a GPU"
        )

    # These use what another PyTorch may lack.
    from .plan import Plan
    from .ranks.tenancy import Tenancy
    from .record.progress import Progress
    from .steer import loaders, samples
    from .steer.course import ShortTrial
    from .steer.ending import Ending
    from .steer.hooks import Hooks
    from .steer.rehearsal import Rehearsal
    from .values import phantom
    from .values.weights import start as weights

    samples.seed()
    trial.progress = Progress(trial)
    course = Rehearsal if trial.rehearsal_seconds else ShortTrial
    trial.course = course(trial, Plan.read(trial.plan))
    trial.hooks = Hooks(trial, Ending(trial))
    if trial.on_phantom:
        world.provide_cards(trial.course.plan.cards)
    # The phantom wraps some modules' calls, and backward passes must reach the hooks first.
    trial.hooks.follow_calls()
    if trial.on_phantom:
        phantom.install(trial)
    else:
        _end_preparation_at_a_result(trial)
    weights.install(trial)
    if torch.distributed.is_available():
        from .ranks import buckets, groups

        Tenancy(trial).install()
        buckets.install()
        if trial.on_phantom:
            groups.install()
    trial.hooks.follow_updates()
    loaders.install(trial)


def _end_preparation_at_a_result(trial: Trial) -> None:
    """A card's values are real, but a trial that found them stored would not measure that work."""
    import torch

    def to_host(original: Around, value: Any, *args: Any, **kwargs: Any) -> Any:
        if value.is_cuda:
            trial.worker.before_making_up()
        return original(value, *args, **kwargs)

    for owner in (torch.Tensor, torch.UntypedStorage):
        wrap(owner, "cpu", to_host)
