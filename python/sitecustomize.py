"""Python imports this at start-up, because its folder is first on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_one_we_hide() -> None:
    # Another build's copy of this file would run this one in turn.
    others = [it for it in sys.path if not os.path.isdir(os.path.join(it, "autotune_probe"))]
    spec = importlib.machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


# An older Python on the way, such as a wrapper's, runs without the probe.
if sys.hexversion >= 0x03090000 and "AUTOTUNE_PROBE_FOLDER" in os.environ:
    from autotune_probe.contain.files import bytecode

    # First, or every process would compile the probe itself.
    if "AUTOTUNE_BYTECODE" in os.environ:
        bytecode.install(os.environ["AUTOTUNE_BYTECODE"], os.environ["AUTOTUNE_PROBE_FOLDER"])
    from autotune_probe import inputs

    inputs.watch_imports(inputs.Log(os.environ.get("AUTOTUNE_READS", "")))
    why_cold = None
    if "AUTOTUNE_WARM" in os.environ:
        from autotune_probe.warm import stub

        why_cold = stub.hand_over(os.environ["AUTOTUNE_PROBE_FOLDER"])
    from autotune_probe import boot, events

    boot.begin(os.environ)
    if why_cold:
        events.emit("cold", why_cold)
    _run_the_one_we_hide()
