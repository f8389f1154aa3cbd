"""transformers' KV cache on the device: the results of its own, without the copies."""

import copy
import pickle

import pytest
import torch
import transformers
from test_package_transformers import PADDING, SMALL, TOKENS, make_pair

import attnkit
from attnkit import _device_cache
from attnkit.transformers import DeviceCache

LLAMA = transformers.LlamaConfig(**SMALL)
KEYS = torch.randn(2, 2, 9, 32, generator=torch.Generator().manual_seed(0))


def generate(model, cache=None, **options):
    return model.generate(
        TOKENS,
        attention_mask=PADDING,
        cache=cache,
        max_new_tokens=14,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )


@pytest.mark.parametrize(
    ("config", "options"),
    [
        pytest.param(LLAMA, {}, id="greedy"),
        pytest.param(LLAMA, {"num_beams": 2}, id="beams"),
        pytest.param(
            transformers.GptOssConfig(
                **SMALL, sliding_window=8, num_local_experts=2, num_experts_per_tok=1
            ),
            {},
            id="sinks and windows",
        ),
    ],
)
def test_generation_is_eagers(config, options, monkeypatch):
    monkeypatch.setattr(_device_cache, "_LEAST_ROOM", 1)  # so that it grows at 32 tokens
    ours, eager = make_pair(config, "eager")
    found, expected = generate(ours, DeviceCache(config), **options), generate(eager, **options)
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.logits, expected.logits, atol=2e-4, rtol=0)


@torch.no_grad()
def test_a_step_copies_as_much_at_any_depth(monkeypatch):
    def count(tensor, function, host):
        copied[-1] += host.nbytes
        transfer(tensor, function, host)

    model, cache = make_pair(LLAMA, "eager")[0], DeviceCache(LLAMA)
    copied, transfer = [], attnkit.Tensor._copy
    monkeypatch.setattr(attnkit.Tensor, "_copy", count)
    for tokens in (TOKENS, TOKENS[:, :1], TOKENS, TOKENS[:, :1]):
        copied.append(0)
        model(tokens, cache=cache)
    layers, batch, heads = 2, 2, 4 + 2 + 2 + 4  # Q, K, V and the output
    assert copied[1] == copied[3] == layers * batch * heads * 32 * 4


def filled():
    cache = DeviceCache()
    cache.update(KEYS[:, :, :4], -KEYS[:, :, :4], 0)
    return cache


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))],
)
def test_copies_go_their_own_ways(duplicate):
    first = filled().layers[0]
    second = duplicate(first)
    first.update(KEYS[:, :, 4:], KEYS[:, :, 4:])
    second.update(-KEYS[:, :, 4:], KEYS[:, :, 4:])
    assert torch.equal(first.keys, KEYS)
    assert torch.equal(second.keys, torch.cat([KEYS[:, :, :4], -KEYS[:, :, 4:]], 2))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_change_in_place_and_a_crop_last(mode):
    with mode():
        cache = filled()
        cache.layers[0].keys[:, :, 1] = 7
        cache.update(KEYS[:, :, 4:], KEYS[:, :, 4:], 0)
        cache.crop(-2)
        keys, _ = cache.update(KEYS[:, :, 7:], KEYS[:, :, 7:], 0)
        assert torch.equal(keys, KEYS.index_fill(2, torch.tensor(1), 7))


def test_gradients_are_refused():
    with pytest.raises(NotImplementedError, match="no_grad"):
        make_pair(LLAMA, "eager")[0](TOKENS, cache=DeviceCache(LLAMA))


def test_keys_are_read_as_any_tensor_is():
    keys, values = DeviceCache().update(KEYS, -KEYS, 0)
    assert (keys.cpu().numpy() == KEYS.numpy()).all()
    assert values.tolist() == (-KEYS).tolist()
