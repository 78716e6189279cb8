"""Fine-tunes the model in a folder, after loading it in each usual way."""

import gc
import sys

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

folder = sys.argv[1]


def resident_mib(model):
    assert model.lm_head.weight is model.model.embed_tokens.weight
    return torch.cuda.memory_allocated() >> 20


def order_in_memory():
    """Transformers loads in several threads. If they raced, no trial would repeat another."""
    gc.collect()
    torch.cuda.empty_cache()
    model = AutoModelForCausalLM.from_pretrained(folder, device_map=0, dtype=torch.float32)
    addresses = {name: weight.data_ptr() for name, weight in model.named_parameters()}
    return tuple(sorted(addresses, key=addresses.get))


assert len({order_in_memory() for _ in range(8)}) == 1
gc.collect()
in_4_bits = BitsAndBytesConfig(load_in_4bit=True)
quantised = resident_mib(
    AutoModelForCausalLM.from_pretrained(folder, quantization_config=in_4_bits, device_map=0)
)
gc.collect()
model = AutoModelForCausalLM.from_pretrained(folder).float()
# This calls a module on the host, but with no data, so the weights need no values.
layer = model.model.layers[0].self_attn.q_proj
torch.nn.utils.parametrizations.weight_norm(layer)
torch.nn.utils.parametrize.remove_parametrizations(layer, "weight")
model.resize_token_embeddings(1032)
model.cuda()
assert quantised < resident_mib(model) / 4
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    tokens = torch.randint(1000, (1, 16), device="cuda")
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
model.save_pretrained("tuned")
