"""The steps of TRL's SFT trainer on packed batches, on one card or under FSDP."""

import functools
import os

import torch
from published import STEPS, in_4_bits, pretrained, run, shape, tokens, with_lora
from torch import distributed
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import lambda_auto_wrap_policy
from torch.utils.checkpoint import checkpoint


def loss_of_transformers_4(logits, labels, vocab_size, **_):
    """These runs' release copied the logits to shift them. Later ones shift the labels."""
    if shape.family != "gpt_bigcode":  # It had a loss of its own, in the model's type.
        logits = logits.float()
    shifted = logits[:, :-1].contiguous().view(-1, vocab_size)
    return torch.nn.functional.cross_entropy(shifted, labels[:, 1:].reshape(-1))


def keep_as_cache(_module, _inputs, output):
    if not torch.is_grad_enabled():  # It is on while backward computes a layer again.
        cache.append(output)


def is_a_unit(module):
    """Each layer, and each adapter, which has another type than the layer around it."""
    is_adapter = run.method != "full" and type(module) is torch.nn.Linear
    is_layer = type(module).__name__ in layer_names
    return is_layer or (is_adapter and module.weight.requires_grad)


def checkpoint_from_outside(unit):
    """These runs' release checkpointed FSDP's wrapper, and later ones the layer inside it.

    FSDP then keeps each frozen layer's input, and its gradient, until backward has ended.
    """
    unit.module.gradient_checkpointing, forward = False, unit.forward
    unit.forward = lambda *args, **kwargs: checkpoint(
        functools.partial(forward, **kwargs), *args, use_reentrant=True
    )


is_quantised, is_sharded = run.method == "qlora", run.ranks != "1"
torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
options = {"dtype": torch.bfloat16, "attn_implementation": "sdpa"}
if shape.family == "mixtral":
    options["experts_implementation"] = "eager"
if is_quantised:
    options["quantization_config"] = in_4_bits(torch.bfloat16, bnb_4bit_quant_storage="bfloat16")
model = pretrained(**options)
model.loss_function, layer_names = loss_of_transformers_4, model._no_split_modules
model.gradient_checkpointing_enable({"use_reentrant": True})
cache = []
if shape.family == "gpt_bigcode":
    # That release also returned this model's keys and values, as views of their projection.
    for layer in model.transformer.h:
        layer.attn.c_attn.register_forward_hook(keep_as_cache)
if run.method != "full":
    model.enable_input_require_grads()
    model = with_lora(model)
if is_sharded:
    distributed.init_process_group("nccl")
    model = FullyShardedDataParallel(
        model,
        auto_wrap_policy=functools.partial(lambda_auto_wrap_policy, lambda_fn=is_a_unit),
        device_id=torch.cuda.current_device(),
        sync_module_states=True,
        use_orig_params=True,
    )
    for unit in FullyShardedDataParallel.fsdp_modules(model):
        if type(unit.module).__name__ in layer_names:
            checkpoint_from_outside(unit)
elif not is_quantised:
    model.cuda()
model.train()
parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.AdamW(parameters)
clip = functools.partial(torch.nn.utils.clip_grad_norm_, parameters)

for _ in range(STEPS):
    batch = tokens()
    with torch.autocast("cuda", torch.bfloat16, enabled=is_quantised):
        loss = model(input_ids=batch, labels=batch).loss
    cache.clear()
    loss.backward()
    getattr(model, "clip_grad_norm_", clip)(1.0)
    optimizer.step()
    model.zero_grad()
