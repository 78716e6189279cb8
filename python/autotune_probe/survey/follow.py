"""Watches a script's first steps, and tells its survey whenever that has changed."""

from __future__ import annotations

import ast
import copy
import importlib.util
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook
from torch.utils.data import DataLoader

from .. import events, frames
from ..containers import leaves
from ..patching import Around, arguments, when_imported, wrap
from ..speed.samples import batch_size
from ..tensors.unpatched import is_compiling
from . import graph, loop
from .blocks import Names
from .sites import Fields, Site, caller, described, site_of, value_of

#: The backward passes that are read after a model is first called from some line.
_BACKWARDS_READ = 4
_OPTIONAL_LIBRARIES = ("bitsandbytes", "liger_kernel")
#: The constructors that take a library's settings, with the method that ends each.
_TRAINERS = (
    ("transformers", "transformers.training_args", "TrainingArguments", "__post_init__"),
    ("lightning", "lightning.pytorch.trainer.trainer", "Trainer", "__init__"),
    ("lightning", "pytorch_lightning.trainer.trainer", "Trainer", "__init__"),
    ("accelerate", "accelerate.accelerator", "Accelerator", "__init__"),
)
_SETTINGS = (
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"),
    *("accumulate_grad_batches", "gradient_checkpointing", "use_liger_kernel"),
)
_SHARDING_STRATEGIES = ("FSDP", "DeepSpeed", "ModelParallel")


def _bytes(held: object) -> int:
    tensors = (it for _, it in leaves(held, torch.is_tensor) if torch.is_tensor(it))
    shards = (getattr(it, "_local_tensor", it) for it in tensors)
    return sum(it.numel() * it.element_size() for it in shards if it.is_cuda)


class ModelCall:
    """The calls of models from one place, in one mode."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.direct, self.in_evaluation = site_of(caller(), callee=model), not model.training
        self.callers = {frame.f_code: site_of(frame) for frame in frames.script_frames()}
        #: Of the autograd nodes that the latest made.
        self.numbers = range(0)
        self.is_trained = False


class Survey:
    def __init__(self) -> None:
        self._fields: Fields = {"optimizers": [], "updates": [], "backwards": []}
        self._told: Fields = {}
        self._calls: dict[tuple[object, ...], ModelCall] = {}
        self._loaders: weakref.WeakKeyDictionary[Any, Fields] = weakref.WeakKeyDictionary()
        self._by_dataset: dict[int, Fields] = {}
        self._reading: Fields | None = None
        self._models: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        self._names: Names | None = None
        self._backwards_to_read = self._depth = 0

    def install(self, hooks: object, progress: object) -> None:
        wrap(hooks, "model_call", self._model_call)
        wrap(torch.autograd, "backward", self._backward)
        self._after(progress, "batch_asked_for", self._batch_asked_for)
        self._after(DataLoader, "__init__", self._loader_made)
        self._after(Optimizer, "__init__", self._optimizer_made)
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            self._after(torch.nn.utils, name, self._clipped)
        register_optimizer_step_post_hook(lambda it, *_: self._note(self._stepped, it))
        for trainer in _TRAINERS:
            self._follow_trainer(*trainer)

    def _follow_trainer(self, library: str, module: str, kind: str, method: str) -> None:
        def made(trainer: object, *_args: Any, **_kwargs: Any) -> None:
            values = {name: getattr(trainer, name, None) for name in _SETTINGS}
            settings = {name: it for name, it in values.items() if type(it) in (bool, int)}
            own = [getattr(trainer, name, None) for name in ("fsdp", "deepspeed")]
            strategy = type(getattr(trainer, "strategy", None)).__name__
            settings["shards"] = any(own) or strategy.startswith(_SHARDING_STRATEGIES)
            site = described(site_of(caller(), callee=type(trainer)))
            # The others use an `Accelerator` of their own.
            if library != "accelerate" or site:
                self._fields["trainer"] = {
                    "library": library,
                    "package": module.partition(".trainer")[0],
                    "site": site,
                    "settings": settings,
                }

        when_imported(module, lambda it: self._after(getattr(it, kind), method, made))

    def _after(self, owner: object, name: str, look: Callable[..., None]) -> None:
        def around(original: Around, /, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not is_compiling():
                self._note(look, *args, **kwargs)
            return result

        wrap(owner, name, around)

    def _note(self, look: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        try:
            look(*args, **kwargs)
        except Exception as error:  # The verdict does not need it.
            print(f"autotune: cannot survey the script: {error!r}", file=sys.stderr)
        if self._fields != self._told and self._models:
            self._told = copy.deepcopy(self._fields)
            events.emit("survey", self._fields)

    def _add(self, field: str, site: Site | None) -> None:
        if (fields := described(site)) not in self._fields[field]:
            self._fields[field].append(fields)

    def _loader_made(self, loader: Any, *_args: Any, **_kwargs: Any) -> None:
        site = site_of(caller(), callee=type(loader))
        if site and loader.batch_size:
            fields = {"site": site.fields(), "batch_size": loader.batch_size}
            self._loaders[loader] = self._by_dataset[id(loader.dataset)] = fields

    def _batch_asked_for(self, _source: object, loader: Any, *_args: Any, **_kwargs: Any) -> None:
        """Libraries make a loader anew, to give it their sampler."""
        self._reading = self._loaders.get(loader) or self._by_dataset.get(id(loader.dataset))

    def _optimizer_made(self, optimizer: Any, *_args: Any, **_kwargs: Any) -> None:
        kind, rate = type(optimizer), optimizer.param_groups[0].get("lr")
        fields = {
            "class": kind.__name__,
            "package": kind.__module__.partition(".")[0],
            "made_by": frames.caller_of_pytorch().f_globals["__name__"].partition(".")[0],
            "is_fused": bool(optimizer.defaults.get("fused")),
            "learning_rate": rate if isinstance(rate, float) else None,
            "site": described(site_of(caller(), callee=kind)),
        }
        if fields not in self._fields["optimizers"]:
            self._fields["optimizers"].append(fields)
        self._names = self._names or Names()

    def _clipped(self, *_args: Any, **_kwargs: Any) -> None:
        if "clipping" not in self._fields:
            self._fields["clipping"] = described(site_of(caller()))

    def _stepped(self, optimizer: Any) -> None:
        if self._backwards_to_read:
            self._add("updates", site := site_of(caller(), name="step"))
            if site and "block_of_update" not in self._fields:
                block = site.source.block_of(site.statements[0])
                self._fields["block_of_update"] = [*map(site.source.span, block)]
        if "state_bytes" not in self._fields:
            weights = {weight for model in self._models for weight in model.parameters()}
            weights |= {weight for group in optimizer.param_groups for weight in group["params"]}
            self._fields["optimizer_bytes"] = own = _bytes([*optimizer.state.values()])
            self._fields["state_bytes"] = own + _bytes([(it, it.grad) for it in weights])

    def _model_call(self, original: Around, model: Any, inputs: Any, *args: Any) -> Any:
        if self._depth:
            return original(model, inputs, *args)
        frame = caller()
        key = frame and frame.f_code, frame and frame.f_lasti, model.training
        del frame
        self._note(self._before_a_call, model, inputs, key)
        first, self._depth = graph.next_number(), 1
        try:
            return original(model, inputs, *args)
        finally:
            self._depth = 0
            if key in self._calls:
                self._calls[key].numbers = range(first, graph.next_number())

    def _before_a_call(self, model: torch.nn.Module, inputs: Any, key: tuple[object, ...]) -> None:
        fields = self._fields
        if not self._models:
            fields["installed"] = [it for it in _OPTIONAL_LIBRARIES if importlib.util.find_spec(it)]
            is_a_rank = torch.distributed.is_available() and torch.distributed.is_initialized()
            fields["ranks"] = torch.distributed.get_world_size() if is_a_rank else 1
            # No sooner, since TorchScript could not compile the wrapper.
            self._after(torch.nn.functional, "cross_entropy", self._cross_entropy)
        self._models.add(model)
        if not model.training and self._reading not in (None, fields.get("training_loader")):
            fields.setdefault("validation_loader", self._reading)
        is_trainable = any(weight.requires_grad for weight in model.parameters())
        if key in self._calls or not (torch.is_grad_enabled() and is_trainable):
            return
        self._calls[key], self._backwards_to_read = ModelCall(model), _BACKWARDS_READ
        self._list_untrained()
        if not fields["backwards"]:
            fields["batch_size"] = batch_size(model, inputs)
            fields["model"] = fields.get("model") or (self._names and self._names.describe(model))
        kind = torch.nn.modules.batchnorm._BatchNorm
        if any(isinstance(it, kind) and it.training for it in model.modules()):
            fields["has_batch_norm"] = True
        if any(vars(it).get("batch_first") is False for it in model.modules()):
            fields["has_time_first"] = True

    def _list_untrained(self) -> None:
        trained = [it.direct.call for it in self._calls.values() if it.direct and it.is_trained]
        self._fields["untrained_calls"] = [
            {
                "site": it.direct.fields(),
                "also_trains": it.direct.call in trained,
                "is_alone": getattr(it.direct.statements[0], "value", None) is it.direct.call
                and isinstance(it.direct.statements[0], (ast.Assign, ast.Expr, ast.Return)),
            }
            for it in self._calls.values()
            if it.direct
            and not it.is_trained
            and (it.in_evaluation or it.direct.call not in trained)
        ]

    def _cross_entropy(self, *args: Any, **kwargs: Any) -> None:
        if self._fields["backwards"] or not torch.is_grad_enabled():
            return
        given = arguments(torch.nn.functional.cross_entropy, args, kwargs)
        logits, frame = given["input"], caller()
        size = logits.numel() * 4
        if logits.dim() < 2 or size <= self._fields.get("cross_entropy", {}).get("bytes", 0):
            return
        site = site_of(frame, callee=torch.nn.functional.cross_entropy) or site_of(frame)
        callee = value_of(site.call.func, frame) if site and frame else None
        is_module = type(callee) is torch.nn.CrossEntropyLoss
        is_direct = is_module or callee is torch.nn.functional.cross_entropy
        is_mean = given["reduction"] == "mean" and given["weight"] is None
        is_plain = is_direct and is_mean and not given["target"].is_floating_point()
        self._fields["cross_entropy"] = {
            "site": described(site) if is_plain else None,
            "is_module": is_module,
            "bytes": size,
            "classes": logits.shape[1],
            "ignore_index": given["ignore_index"],
            "label_smoothing": float(given["label_smoothing"]),
        }

    def _backward(self, original: Around, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if self._backwards_to_read and not self._depth:
            self._backwards_to_read -= 1
            self._note(self._read_backward, tensors)
        self._depth += 1
        try:
            return original(tensors, *args, **kwargs)
        finally:
            self._depth -= 1

    def _read_backward(self, tensors: Any) -> None:
        fields, frame = self._fields, caller()
        roots = [
            it.grad_fn for it in (tensors if isinstance(tensors, (list, tuple)) else [tensors])
        ]
        numbers = {node._sequence_nr() for node in graph.nodes(roots)}
        reached = [it for it in self._calls.values() if not numbers.isdisjoint(it.numbers)]
        for call in reached:
            call.is_trained = True
        self._list_untrained()
        is_first, site = not fields["backwards"], site_of(frame, name="backward")
        self._add("backwards", site)
        if not (is_first and reached):
            return
        fields["training_loader"] = self._reading
        if fields.get("validation_loader") is self._reading:
            fields.pop("validation_loader", None)
        fields["mixes_samples"] = graph.mixes_samples(roots, max(it.numbers.stop for it in reached))
        fields["terms"] = [term for root in filter(None, roots) for term in graph.terms(root)]
        code: CodeType | None = frame.f_code if frame else None
        forward = reached[0].callers.get(code) if code else None
        if frame and site and forward:
            fields["step"] = loop.describe(forward, site, frame)
