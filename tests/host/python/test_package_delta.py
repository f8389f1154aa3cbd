"""The delta rule on arrays, on PyTorch's tensors, and inside a tiny Qwen3.5."""

from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from plain_delta import random_inputs, recur
from transformers.models.qwen3_5 import modeling_qwen3_5

import attnkit
from attnkit.torch import gated_delta_rule


def as_arrays(inputs):
    return [inputs[name].numpy() for name in ("q", "k", "v", "g", "beta")]


def test_rolling_back_and_going_on_in_place():
    inputs = random_inputs(torch.float32, length=90)
    out, state = recur(**inputs)
    rows = as_arrays(inputs)
    start = inputs["initial_state"].numpy()
    draft = attnkit.delta_rule(*(x[:, :80] for x in rows), state=start, layout="bshd", history=4)
    np.testing.assert_array_equal(draft.history[:2], draft.state)
    kept = attnkit.to_device(draft.history[3 * 2 :])
    heads_first = (x[:, 77:].swapaxes(1, 2) for x in rows)
    rest = attnkit.delta_rule(*heads_first, state=kept, in_place=True)
    np.testing.assert_allclose(rest.out.swapaxes(1, 2), out[:, 77:], atol=1e-5)
    np.testing.assert_allclose(kept.numpy(), state, atol=1e-5)


def test_packed_sequences():
    inputs = random_inputs(torch.float32, length=40)
    packed = {name: x.flatten(0, 1)[None] for name, x in inputs.items() if len(name) < 5}
    found = gated_delta_rule(
        *packed.values(),
        initial_state=inputs["initial_state"],
        output_final_state=True,
        cu_seqlens=torch.tensor([0, 40, 80]),
    )
    out, state = recur(**inputs)
    torch.testing.assert_close(found, (out.flatten(0, 1)[None], state))


def test_mistakes_are_named():
    inputs = random_inputs(torch.float32, length=3)
    q, k, v, g, beta = as_arrays(inputs)
    with pytest.raises(attnkit.InvalidError, match=r"not exp\(g\)"):
        attnkit.delta_rule(q, k, v, np.exp(g), beta, layout="bshd")
    with pytest.raises(attnkit.InvalidError, match=r"not exp\(g\)"):
        gated_delta_rule(*(inputs[name] for name in "qkv"), inputs["g"].exp(), inputs["beta"])
    with pytest.raises(attnkit.InvalidError, match="beta has length 2"):
        attnkit.delta_rule(q, k, v, g, beta[:, :2], layout="bshd")
    with pytest.raises(attnkit.UnsupportedError, match="argument state_v_first"):
        gated_delta_rule(**inputs, state_v_first=True)
    with pytest.raises(attnkit.UnsupportedError, match="argument seq_idx"):
        gated_delta_rule(**inputs, seq_idx=torch.zeros(2, 3))
    with pytest.raises(attnkit.UnsupportedError, match="beta requires a gradient"):
        gated_delta_rule(*(inputs[name] for name in "qkvg"), inputs["beta"].requires_grad_())


def test_it_is_traced_as_one_operator():
    inputs = random_inputs(torch.float32, length=3)
    rows = [inputs[name] for name in ("q", "k", "v", "g", "beta")]
    traced = torch.compile(gated_delta_rule, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(traced(*rows, output_final_state=True), recur(*rows))


def test_a_tiny_qwen3_5_reads_a_prompt_and_decodes():
    config = transformers.Qwen3_5TextConfig(
        vocab_size=64,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
        initializer_range=0.2,
    )
    torch.manual_seed(0)
    model = transformers.Qwen3_5ForCausalLM(config).eval()
    # Fresh gates forget everything at once, and their running sum is too large for f32.
    model.model.layers[0].linear_attn.A_log.data = torch.linspace(-5, -1, 4)
    tokens = torch.randint(64, (2, 100))

    @torch.no_grad()
    def logits():
        steps = model.generate(
            tokens, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
        )
        return steps.logits, model(tokens).logits

    ours = mock.Mock(wraps=gated_delta_rule)
    expected = logits()
    with mock.patch.multiple(
        modeling_qwen3_5, torch_chunk_gated_delta_rule=ours, torch_recurrent_gated_delta_rule=ours
    ):
        torch.testing.assert_close(logits(), expected, atol=1e-4, rtol=1e-4)
    assert [call.args[0].shape[1] for call in ours.call_args_list] == [100, 1, 1, 1, 100]
