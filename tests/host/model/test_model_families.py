"""Holds the table of families against the classes of transformers, and the models that they make."""

import copy
import os

import pytest
import torch
import transformers
from models import FAMILIES, ROWS, listed, refusal, saved

# Sizes that differ from every default, so that a size which follows from others is told from one
# that the class fixes.
OTHER_SIZES = {"num_hidden_layers": 13, "num_attention_heads": 64, "hidden_size": 2048}
SPECIAL = {
    "nemotron_h": {"hybrid_override_pattern": "ME*-M", "num_attention_heads": 64},
    "gemma3n_text": {"num_hidden_layers": 20, "num_attention_heads": 64},
    "gemma4_text": {**OTHER_SIZES, "attention_k_eq_v": True, "num_global_key_value_heads": 2},
    "mamba2": {"num_hidden_layers": 3, "num_heads": 64, "hidden_size": 2048},
    "lfm2": {**OTHER_SIZES, "full_attn_idxs": [2, 5]},
    "granitemoehybrid": {"num_hidden_layers": 3, "layer_types": ["mamba", "attention", "mamba"]},
    "glm4_moe_lite": {"num_hidden_layers": 13, "kv_lora_rank": 256},
    "deepseek_v3": {"num_hidden_layers": 13, "kv_lora_rank": 256},
    "longformer": {**OTHER_SIZES, "attention_window": 128},
    "whisper": {"encoder_layers": 3, "decoder_layers": 2, "decoder_attention_heads": 3},
    "bart": {"encoder_layers": 3, "decoder_layers": 2, "decoder_attention_heads": 8},
    "t5": {"num_layers": 3, "num_decoder_layers": 2, "num_heads": 6},
    "falcon": {**OTHER_SIZES, "new_decoder_architecture": True, "num_kv_heads": 8},
}
WINDOWED = {"use_sliding_window": True, "sliding_window": 96, "max_window_layers": 5}
SAMPLE = "gemma4_text qwen3_5_moe_text nemotron_h llama4_text deepseek_v3 mimo_v2_flash whisper"


def class_of(family):
    return transformers.CONFIG_MAPPING[family]


def changes_for(family):
    names = class_of(family).attribute_map
    sizes = {names.get(key, key): value for key, value in OTHER_SIZES.items()}
    fields = class_of(family).__dataclass_fields__
    if "max_window_layers" in fields and family != "qwen2_moe" or family == "qwen3_moe":
        sizes |= WINDOWED
    return SPECIAL.get(family, sizes)


def attention_of(config, windowed):
    heads = config.num_attention_heads
    if getattr(config, "kv_lora_rank", None):
        rank = config.kv_lora_rank
        return ("latent", heads, 1, rank + config.qk_rope_head_dim, rank)
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    kv_heads *= 2 if windowed and config.model_type == "mimo_v2_flash" else 1
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return ("attention", heads, kv_heads, size, getattr(config, "v_head_dim", size))


def window_of(config, kind):
    if config.model_type == "longformer":
        return config.attention_window + 1
    if kind == "chunked_attention":
        return config.attention_chunk_size
    if kind != "sliding_attention":
        return None
    around = config.model_type == "modernbert"
    return 2 * config.sliding_window + 1 if around else config.sliding_window


def expected_layers(config):
    """A row for each mixer: its layer, kind, heads, KV heads, sizes and window."""
    usual = "sliding_attention" if getattr(config, "sliding_window", None) else "full_attention"
    kinds = getattr(config, "layer_types", None) or [usual] * config.num_hidden_layers
    if config.model_type == "mamba2":
        kinds = ["linear_attention"] * config.num_hidden_layers
    rows = []
    for index, kind in enumerate(kinds):
        if kind in ("linear_attention", "conv", "hybrid"):
            rows.append((index, "recurrent"))
        if kind not in ("linear_attention", "conv", "mlp", "moe"):
            own = config.per_layer_config[index] if config.model_type == "gemma4_text" else config
            window = window_of(config, kind)
            rows.append((index, *attention_of(own, window), window))
    if config.is_encoder_decoder:
        count = getattr(config, "decoder_layers", None) or config.num_decoder_layers
        heads = getattr(config, "decoder_attention_heads", config.num_attention_heads)
        size = getattr(config, "d_kv", config.hidden_size // heads)
        for index in range(len(kinds), len(kinds) + count):
            rows += 2 * [(index, "attention", heads, heads, size, size, None)]
    return sorted(rows)


def layers_of(report):
    keys = ("kind", "heads", "kv_heads", "head_size", "value_head_size", "window")
    return sorted(
        (index, *(kind[key] for key in keys[: 1 if kind["kind"] == "recurrent" else None]))
        for kind in report["layers"]
        for index in kind["indices"]
    )


def expect_alike(report, config):
    assert layers_of(report) == expected_layers(config)
    assert report["model"]["vocab_size"] == getattr(config, "vocab_size", 0)
    assert report["model"]["hidden_size"] == config.hidden_size
    if hasattr(config, "max_position_embeddings"):
        assert report["model"]["context"] == config.max_position_embeddings
    softcap = getattr(config, "attn_logit_softcapping", None)
    assert {kind["softcap"] for kind in report["layers"]} == {softcap}
    shared = sum(k["count"] - k["caches"] for k in report["layers"] if k["causal"])
    assert shared == getattr(config, "num_kv_shared_layers", 0)


def test_the_table_is_found():
    assert len(FAMILIES) >= 40


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_read_as_its_class_reads_it(family, tmp_path):
    whole = {"hybrid_override_pattern": "ME*-"} if family == "nemotron_h" else {}
    for fields in (whole, changes_for(family)):
        config = class_of(family)(**copy.deepcopy(fields))
        sparse = listed(saved(tmp_path, {"model_type": family, **fields}))
        expect_alike(sparse, config)
        config.to_json_file(tmp_path / "config.json")
        full = listed(tmp_path)
        assert full["layers"] == sparse["layers"]
        assert full["model"]["parameters"] == pytest.approx(sparse["model"]["parameters"], rel=0.1)


@pytest.mark.parametrize("whole", [name for types, _ in ROWS for name in types.split()[1:]])
def test_a_text_model_is_found_inside_a_larger_one(whole, tmp_path):
    config = class_of(whole)()
    config.to_json_file(tmp_path / "config.json")
    expect_alike(listed(tmp_path), config.text_config)


@pytest.mark.parametrize(
    "family", FAMILIES if os.environ.get("ATTNKIT_ALL_ARCHITECTURES") else SAMPLE.split()
)
def test_the_model_that_a_class_builds_agrees(family, tmp_path):
    """In causality, sinks and the number of parameters, none of which a config states."""
    needs = {"ministral": {"head_dim": 128}, "hunyuan_v1_dense": {"head_dim": 128}}
    needs["nemotron"] = {"num_key_value_heads": 8}
    needs["deepseek_v2"] = {"num_experts_per_tok": 6}
    config = class_of(family)(**needs.get(family, {}))
    config.to_json_file(tmp_path / "config.json")
    report = listed(tmp_path)
    name = type(config).__name__.replace("Config", "Model")
    with torch.device("meta"):
        network = getattr(transformers, name)(config)
    sizes = {name: value.numel() for name, value in network.named_parameters()}
    head = config.hidden_size * getattr(config, "vocab_size", 0)
    untied = 0 if getattr(config, "tie_word_embeddings", family == "clip_text_model") else head
    assert report["model"]["parameters"] == pytest.approx(sum(sizes.values()) + untied, rel=0.1)
    attending = [kind for kind in report["layers"] if kind["kind"] != "recurrent"]
    sinks = sum(name.endswith("sinks") for name in sizes)
    assert sum(kind["count"] for kind in attending if kind["sinks"]) == sinks
    stated = {part.is_causal for part in network.modules() if hasattr(part, "is_causal")}
    if stated and family != "clip_text_model":  # which passes is_causal with each call
        assert {kind["causal"] for kind in attending} == stated


@pytest.mark.parametrize("family", ["ernie", "longformer", "clip_vision_model", "modernbert"])
def test_an_encoder_is_not_causal_and_has_no_cache(family, tmp_path):
    report = listed(saved(tmp_path, {"model_type": family}))
    assert not any(kind["causal"] for kind in report["layers"])
    assert report["cache_sizes"] == []


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "rwkv", "num_hidden_layers": 2}, '"rwkv"'),
        ({"num_hidden_layers": 2}, "no model_type"),
        ({"model_type": "gemma3", "text_config": {"model_type": "novel"}}, '"novel"'),
        ({"model_type": "qwen3", "num_hidden_layers": 1, "layer_types": ["odd"]}, '"odd"'),
        ({"model_type": "nemotron_h", "hybrid_override_pattern": "M*Q"}, '"Q"'),
        ({"model_type": "qwen2_moe", "use_sliding_window": True}, "layer_types"),
    ],
)
def test_what_is_not_known_is_refused_by_name(config, named, tmp_path):
    message = refusal(saved(tmp_path, config))
    assert named in message and "--layers, --heads" in message


def test_caches_have_the_sizes_worked_out_by_hand(tmp_path):
    def f16_bytes(family, **fields):
        report = listed(saved(tmp_path, {"model_type": family, **fields}), "--context", 10000)
        return next(row["wanted_bytes"] for row in report["cache_sizes"] if row["type"] == "f16")

    assert f16_bytes("llama", num_key_value_heads=8) == 32 * 8 * 256 * 10000 * 2
    assert f16_bytes("gpt_oss") == 18 * 8 * 128 * (10000 + 128) * 2
    assert f16_bytes("deepseek_v3") == 61 * 576 * 10000 * 2
    assert f16_bytes("llama4_text") == 8 * 256 * (12 * 10000 + 36 * 8192) * 2
    assert f16_bytes("gemma3n_text") == 2 * 512 * (4 * 10000 + 16 * 512) * 2
    assert f16_bytes("whisper") == 4 * 6 * 128 * (10000 + 1500) * 2
    state = listed(saved(tmp_path, {"model_type": "qwen3_next"}))["model"]["state_bytes"]
    assert state == 36 * (32 * 128 * 128 + 3 * (32 + 2 * 16) * 128) * 4


def test_weights_beside_a_config_are_weighed(tmp_path):
    saved(tmp_path, {"model_type": "llama"})
    assert listed(tmp_path)["model"]["weights_from"] == "estimate"
    (tmp_path / "model.safetensors").write_bytes(bytes(5000))
    assert listed(tmp_path)["model"]["weight_bytes"] == 5000
    assert "name the folder" in refusal(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text('{"metadata": {"total_size": 7000}}')
    assert listed(tmp_path)["model"]["weight_bytes"] == 7000
