"""DeepSpeed's steps can coast. On the phantom GPU it stays on this host, and needs no compiler."""

from __future__ import annotations

import base64
import importlib
import json
import os
import sys
from types import SimpleNamespace
from typing import Any

from ..patching import Around, when_imported
from ..ranks import launchers, world
from . import Adapter


def adapt(adapter: Adapter) -> None:
    def backward(original: Around, engine: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        """ZeRO would reduce gradients that a coasting step has not made."""
        if not adapter.steering().coaster.has_only_stand_ins():
            return original(engine, loss, *args, **kwargs)
        loss.backward()
        return loss

    def update(original: Around, engine: Any, *args: Any, **kwargs: Any) -> None:
        if not adapter.steering().coaster.skips() or engine.optimizer is engine.basic_optimizer:
            original(engine, *args, **kwargs)
            return
        # The inner optimizer's step is counted, and skipped, like any other.
        engine.optimizer.step = engine.basic_optimizer.step
        try:
            original(engine, *args, **kwargs)
        finally:
            del engine.optimizer.step

    when_imported("deepspeed", _ignore_its_counts)
    adapter.wrap("deepspeed.runtime.engine", "DeepSpeedEngine.backward", backward)
    adapter.wrap("deepspeed.runtime.engine", "DeepSpeedEngine._take_model_step", update)
    if not adapter.surroundings.on_phantom:
        return
    runner = "deepspeed.launcher.runner"
    adapter.wrap(runner, "parse_args", _on_this_host)
    adapter.replace(runner, "subprocess", lambda _module: SimpleNamespace(Popen=_launch))
    # A call that is repeated runs without values, so this check would read zeros.
    adapter.wrap("deepspeed.runtime.zero.utils", "assert_ints_same_as_other_ranks", lambda *_: None)
    adapter.wrap("deepspeed.runtime.engine", "DeepSpeedEngine.__init__", _with_flat_weights)
    adapter.wrap("deepspeed.runtime.zero.partition_parameters", "Init.__init__", _with_flat_weights)
    adapter.wrap("deepspeed.ops.op_builder.builder", "OpBuilder.load", _load)


def _ignore_its_counts(_module: Any) -> None:
    """They change in every call, and would make each step look new."""
    from ..steer import calls

    calls.ignore_counts_of("deepspeed")


def _with_flat_weights(original: Around, *args: Any, **kwargs: Any) -> None:
    from ..values import dispatch

    dispatch.tally.expect_flat_weights()
    original(*args, **kwargs)


def _on_this_host(original: Around, *args: Any, **kwargs: Any) -> Any:
    """With a host file it would log in to other machines, and start the real job there."""
    options = original(*args, **kwargs)
    options.no_ssh, options.node_rank, options.master_addr = True, 0, launchers.LOOPBACK
    return options


def _launch(command: list[str], env: dict[str, str]) -> Any:
    """Does the work of the node's own launcher, which would import DeepSpeed once more."""
    name = "deepspeed.launcher.launch"
    if name not in command:
        sys.exit("autotune: a trial needs DeepSpeed 0.14.5 or later for a job on several nodes")
    launch: Any = importlib.import_module(name)
    sys.argv = command[command.index(name) :]
    hosts = json.loads(base64.urlsafe_b64decode(launch.parse_args().world_info))
    cards = next(iter(hosts.values()))
    os.environ.update(env)
    world.provide_cards(max(cards) + 1)
    launch.subprocess = launchers.Subprocesses(len(cards))
    launch.main()
    sys.exit(0)


class _Idle:
    """These kernels update in place what Python has allocated."""

    def __getattr__(self, _name: str) -> Any:
        return lambda *_args, **_kwargs: 0


def _load(original: Around, builder: Any, *args: Any, **kwargs: Any) -> Any:
    is_optimizer = builder.name.endswith(("_adam", "_adagrad", "_lion"))
    return _Idle() if is_optimizer else original(builder, *args, **kwargs)
