"""The Hugging Face trainer is made to validate, also in releases that the tests do not install."""

from types import SimpleNamespace as Fields

import pytest
from autotune_probe.adapters import transformers


@pytest.mark.parametrize("name", ["eval_strategy", "evaluation_strategy"])
def test_a_short_trial_validates_under_either_name_of_the_setting(name):
    patches = {}
    adapter = Fields(
        steering=lambda: Fields(progress=Fields(steps_left_out=0), rehearses=False),
        surroundings=Fields(on_phantom=False),
        wrap=lambda _module, path, around: patches.update({path: around}),
    )
    transformers.adapt(adapter)
    control = patches["DefaultFlowCallback.on_epoch_end"](
        lambda *_: Fields(should_evaluate=False, should_training_stop=False),
        None,
        Fields(eval_steps=500, **{name: "steps"}),
        Fields(global_step=3, max_steps=1000),
    )
    assert control.should_evaluate


def test_asking_again_for_the_inputs_gradients_leaves_one_hook():
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(n_layer=1, n_embd=8, n_head=1))
    for _ in range(3):
        transformers._once(GPT2Model.enable_input_require_grads, model)
    assert len(model.get_input_embeddings()._forward_hooks) == 1
