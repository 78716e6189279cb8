"""Fits PyTorch to the phantom GPU, and works around what it cannot run."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import events
from ..patching import Around, wrap
from ..speed import backward
from . import architectures, attention, card_use, saving


def install(mail: str, count_cards: Callable[[], int], has_cudnn_plans: bool) -> None:
    os.environ["AUTOTUNE_PHANTOM_MAIL"] = mail
    _stand_in_for_a_dropped_card()
    torch.cuda._lazy_call(_check_card)
    torch.cuda._lazy_call(_choose_kernels)
    card_use.install()
    # As on a real card this does not start CUDA, so a script may still fork or pick its card.
    visible = torch.cuda._parse_visible_devices
    wrap(torch.cuda, "_device_count_nvml", lambda _original: min(len(visible()), count_cards()))
    # It is missing if the script cleared LD_PRELOAD, which `_check_card` reports.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).autotune_on_own_runtime(_OWN_RUNTIME_CALLBACK)
        if has_cudnn_plans:
            ctypes.CDLL(None).autotune_use_cudnn_plans()
    _run_recurrent_layers_without_cudnn()
    wrap(torch.nn.TransformerEncoder, "__init__", _keep_padding)
    attention.install()
    # Zeros are no valid scale or probability.
    torch.distributions.Distribution.set_default_validate_args(False)
    saving.install()
    backward.install()


def _check_card() -> None:
    if not torch.cuda.get_device_name(0).startswith("Phantom"):
        events.fail("the script is not on the phantom GPU; does it clear LD_PRELOAD?")


def _choose_kernels() -> None:
    """A card runs the newest that are no newer than itself. CUB refuses any that were not built."""
    capability = torch.cuda.get_device_capability(0)
    older = (it for it in architectures.built_for() if it <= capability)
    major, minor = max(older, default=capability)
    os.environ["AUTOTUNE_PHANTOM_KERNELS"] = f"{major}{minor}"


def _note_own_runtime(path: bytes) -> None:
    """It may only be looking for a GPU, so this is no reason to stop."""
    file = os.fsdecode(path)
    cause = "has a CUDA runtime of its own, which cannot use the phantom GPU"
    print(f"autotune: {file} {cause}; if it fails, use --device cuda", file=sys.stderr)
    events.warn("own_runtime", file=os.path.basename(file))


_OWN_RUNTIME_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(_note_own_runtime)


def _keep_padding(original: Around, encoder: Any, *args: Any, **kwargs: Any) -> None:
    """For inference it would pack its batch into a nested tensor, which needs no more memory."""
    original(encoder, *args, **kwargs)
    encoder.use_nested_tensor = False


def _stand_in_for_a_dropped_card() -> None:
    own = architectures.own()
    if (stand_in := architectures.stand_in_for(own)) != own:
        architectures.take_on(stand_in)
        events.warn("old_card", version=torch.__version__)


def _run_recurrent_layers_without_cudnn() -> None:
    """cuDNN alone knows how much it would keep for backward."""

    def without_cudnn(original: Around, *args: Any, **kwargs: Any) -> Any:
        enabled = torch.backends.cudnn.enabled
        torch._C._set_cudnn_enabled(False)
        try:
            return original(*args, **kwargs)
        finally:
            torch._C._set_cudnn_enabled(enabled)

    def forward(original: Around, *args: Any, **kwargs: Any) -> Any:
        if torch.backends.cudnn.enabled:
            events.warn("rnn_fallback")
        return without_cudnn(original, *args, **kwargs)

    wrap(torch.nn.RNNBase, "flatten_parameters", without_cudnn)
    wrap(torch.nn.RNNBase, "_call_impl", forward)
