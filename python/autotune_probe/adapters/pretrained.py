"""With `--no-weights`, Transformers loads a blank checkpoint that is made from the model's config.

The checkpoint is never a file, so no cache can come to hold it. Everything else in
`from_pretrained` runs as usual: placing, converting and quantising take the memory that they would.
"""

from __future__ import annotations

from typing import Any

from .. import events
from ..patching import Around, arguments
from . import Adapter

_MODULE = "transformers.modeling_utils"
#: Stands for the checkpoint's files until the model exists, and can say what they would hold.
_NO_FILE = "\0no-weights.safetensors"


def adapt(adapter: Adapter) -> None:
    if adapter.orders.has_no_weights:
        adapter.replace(_MODULE, "PreTrainedModel", _check_release)
        adapter.wrap(_MODULE, "_get_resolved_checkpoint_files", _find_files)
        adapter.wrap(_MODULE, "load_state_dict", _read_file)
        adapter.wrap(_MODULE, "get_hf_quantizer", _quantise_while_loading)
        adapter.replace(_MODULE, "PreTrainedModel._load_pretrained_model", _loading_blanks)


def _check_release(model_class: Any) -> Any:
    import transformers

    release = transformers.__version__
    if int(release.split(".")[0]) < 5:
        events.fail(f"--no-weights needs Transformers 5, and this is {release}")
    return model_class


def _find_files(original: Around, *args: Any, **kwargs: Any) -> Any:
    given = arguments(original, args, kwargs)
    name = given["pretrained_model_name_or_path"]
    if given.get("gguf_file"):
        events.fail("--no-weights cannot load a GGUF file, which holds the model's config too")
    if name is None:
        return original(*args, **kwargs)
    events.warn("no_weights", model=str(name))
    return [_NO_FILE], None


def _read_file(original: Around, checkpoint_file: Any, *args: Any, **kwargs: Any) -> Any:
    """Asked only for the type, if the config names none. The largest usual one is the safe side."""
    import torch

    if checkpoint_file != _NO_FILE:
        return original(checkpoint_file, *args, **kwargs)
    return {"weight": torch.empty(0, dtype=torch.float32, device="meta")}


def _quantise_while_loading(original: Around, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint that bitsandbytes has quantised holds state that its config does not give."""
    found = original(*args, **kwargs)
    quantizer = found[0]
    if quantizer and quantizer.quantization_config.quant_method == "bitsandbytes":
        quantizer.pre_quantized = False
    return found


def _loading_blanks(original: Around) -> Any:
    def load(model: Any, state_dict: Any, files: Any, settings: Any, *args: Any, **kw: Any) -> Any:
        if files and files[0] == _NO_FILE:
            state_dict, files = _blank_checkpoint(model, settings.hf_quantizer), None
        return original(model, state_dict, files, settings, *args, **kw)

    return staticmethod(load)


def _blank_checkpoint(model: Any, quantizer: Any) -> dict[str, Any]:
    import torch

    from ..tensors import pages
    from ..values.blanks import Content
    from ..values.weights.tracker import is_large, tracker

    def blank(like: Any) -> Any:
        is_still_to_quantise = quantizer and not quantizer.pre_quantized and like.dim() > 1
        dtype = model.config.dtype if is_still_to_quantise else like.dtype
        # ZeRO-3 has already split its parameters.
        tensor = torch.empty(getattr(like, "ds_shape", like.shape), dtype=dtype, device="cpu")
        pages.zero(tensor.untyped_storage())
        # Like a mapped file, it takes RAM only once the model holds it on the host.
        if is_large(tensor):
            tracker.mark(tensor, Content.LOST, takes_ram=False)
        return tensor

    tied = getattr(model, "all_tied_weights_keys", {})
    tensors = model.state_dict(keep_vars=True)
    return {name: blank(like) for name, like in tensors.items() if name not in tied}
