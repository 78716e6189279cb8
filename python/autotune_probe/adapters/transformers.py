"""Brings the Hugging Face trainer to all that it schedules, and `generate` to its full length.

It also loads a model's weights in one order.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..patching import Around
from . import Adapter


def adapt(adapter: Adapter) -> None:
    counted = 0

    def end_epoch(original: Around, flow: Any, args: Any, state: Any, *more: Any, **kw: Any) -> Any:
        nonlocal counted
        control = original(flow, args, state, *more, **kw)
        progress, rehearses = adapter.steering().progress, adapter.steering().rehearses
        left_out, counted = progress.steps_left_out - counted, progress.steps_left_out
        before, state.global_step = (
            state.global_step,
            min(state.global_step + left_out, state.max_steps),
        )

        def is_due(strategy: Any, interval: Any) -> bool:
            passed = (
                strategy == "steps"
                and interval
                and state.global_step // interval > before // interval
            )
            return bool(passed or (strategy == "steps" and not rehearses))

        evaluation = getattr(args, "eval_strategy", None) or getattr(
            args, "evaluation_strategy", "no"
        )
        interval = getattr(state, "eval_steps", args.eval_steps)
        control.should_evaluate |= is_due(evaluation, interval)
        if rehearses:
            # The first comes as early as in a short trial, in case the rehearsal is cut short.
            will_come = evaluation == "steps" and 0 < (interval or 0) <= state.max_steps
            control.should_evaluate |= will_come and not progress.phases.validated
            control.should_save |= is_due(
                args.save_strategy, getattr(state, "save_steps", args.save_steps)
            )
        control.should_training_stop |= state.global_step >= state.max_steps
        return control

    def generate(original: Around, model: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        hooks = adapter.steering().hooks

        def call() -> Any:
            with hooks.decoding.generating(model):
                return original(model, *args, **kwargs)

        # As `generate` does itself, but in time for the call to be taken for inference.
        with torch.no_grad():
            return hooks.model_call(model, (args, kwargs), call)

    def cache(original: Around, *args: Any, **kwargs: Any) -> Any:
        if sys.modules["torch"].compiler.is_compiling():
            return original(*args, **kwargs)
        steering = adapter.steering()
        if generation := steering.hooks.decoding.now:
            original = functools.partial(generation.update_cache, original)
        return steering.progress.anatomy.cache_call(lambda: original(*args, **kwargs))

    def check_length(original: Around, criteria: Any, tokens: Any, *args: Any, **kw: Any) -> Any:
        if generation := adapter.steering().hooks.decoding.now:
            generation.tokens_left = criteria.max_length - tokens.shape[-1]
        return original(criteria, tokens, *args, **kw)

    callbacks, generation = "transformers.trainer_callback", "transformers.generation"
    adapter.wrap(callbacks, "DefaultFlowCallback.on_epoch_end", end_epoch)
    # No model improves in a trial, and one that does runs all its epochs.
    adapter.wrap(callbacks, "EarlyStoppingCallback.check_metric_value", lambda *_: None)
    adapter.wrap("transformers.modeling_utils", "PreTrainedModel.enable_input_require_grads", _once)
    # It walks the whole model after each batch, only for a figure in the log.
    adapter.wrap("transformers.trainer", "Trainer.floating_point_ops", lambda *_: 0)
    adapter.wrap(f"{generation}.utils", "GenerationMixin.generate", generate)
    for criteria in ("EosTokenCriteria", "StopStringCriteria", "MaxTimeCriteria"):
        adapter.wrap(f"{generation}.stopping_criteria", f"{criteria}.__call__", _never_done)
    if adapter.surroundings.on_phantom:
        adapter.wrap("transformers.cache_utils", "Cache.update", cache)
        adapter.wrap(f"{generation}.stopping_criteria", "MaxLengthCriteria.__call__", check_length)
        adapter.replace("transformers.core_model_loading", "ThreadPoolExecutor", _in_order)


def _in_order(pool: Any) -> Any:
    """Threads that race would leave another cache in each run. These are as far ahead as can be."""

    def submit(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        future = pool.submit(self, *args, **kwargs)
        future.exception()  # Waits, and raises nothing.
        return future

    return type(pool.__name__, (pool,), {"submit": submit})


def _once(original: Around, model: Any) -> Any:
    """Each call adds the same hook again, so none of TRL's steps would be like another."""
    for hook in vars(model).get("_require_grads_hooks", ()):
        hook.remove()
    return original(model)


def _never_done(_original: Around, _criteria: Any, tokens: Any, *_args: Any, **_kw: Any) -> Any:
    return tokens.new_zeros(len(tokens), dtype=bool)
