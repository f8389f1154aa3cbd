"""A GGUF file, with the keys that llama.cpp's converter writes, gives the answer of its config."""

import struct

import gguf
import numpy as np
import pytest
from models import ARCHITECTURES, listed, refusal, saved

HEADS, KV_HEADS = "attention.head_count", "attention.head_count_kv"
KEY, VALUE = "attention.key_length", "attention.value_length"
WINDOW, PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
SHARED = "attention.shared_kv_layers"
CONFIG = {
    "num_hidden_layers": 12,
    "hidden_size": 1024,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "max_position_embeddings": 40000,
}
KEYS = {"block_count": 12, "embedding_length": 1024, HEADS: 16, KV_HEADS: 4}
KEYS["context_length"] = 40000


def sized(size):
    return {KEY: size, VALUE: size}


def ssm(heads, groups, rows, inner):
    names = ("time_step_rank", "group_count", "state_size", "inner_size", "conv_kernel")
    values = (heads, groups, rows, inner, 4)
    return {f"ssm.{name}": value for name, value in zip(names, values, strict=True)}


SIXTH_GLOBAL = 2 * [True, True, True, True, True, False]
MIMO = [False, *SIXTH_GLOBAL[1:]]
LATENT = {"attention.kv_lora_rank": 512, "rope.dimension_count": 64}
PAIRS = [
    ("llama", {}, "llama", {}),
    ("qwen3", {}, "qwen3", sized(128)),
    ("glm4_moe", {}, "glm4moe", {"block_count": 13, "nextn_predict_layers": 1}),
    ("phi3", {}, "phi3", {WINDOW: 0}),
    ("gemma2", {}, "gemma2", {**sized(256), WINDOW: 4096, "attn_logit_softcapping": 50.0}),
    ("gemma3_text", {"sliding_window": 512}, "gemma3", {**sized(256), WINDOW: 512}),
    (
        "gemma4_text",
        {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "num_kv_shared_layers": 3},
        "gemma4",
        {
            **sized(512),
            f"{KEY}_swa": 256,
            f"{VALUE}_swa": 256,
            WINDOW: 512,
            SHARED: 3,
            PATTERN: SIXTH_GLOBAL,
            KV_HEADS: [4 if local else 2 for local in SIXTH_GLOBAL],
        },
    ),
    ("gpt_oss", {}, "gpt-oss", {**sized(64), WINDOW: 128}),
    ("cohere2", {}, "cohere2", {WINDOW: 4096}),
    ("olmo2", {}, "olmo2", {}),
    ("olmo3", {}, "olmo2", {WINDOW: 4096, PATTERN: 3 * [True, True, True, False]}),
    ("llama4_text", {}, "llama4", sized(128)),
    ("llama4_text", {"attention_chunk_size": None}, "llama4", {**sized(128), WINDOW: 0}),
    ("deepseek_v3", {}, "deepseek2", {**LATENT, KEY: 192, VALUE: 128}),
    (
        "deepseek_v3",
        {},
        "deepseek2",
        {**LATENT, KV_HEADS: 1, KEY: 576, VALUE: 512, f"{KEY}_mla": 192, f"{VALUE}_mla": 128},
    ),
    (
        "mimo_v2_flash",
        {"sliding_window": 128, "sliding_window_size": 128},
        "mimo2",
        {
            KEY: 192,
            VALUE: 128,
            WINDOW: 128,
            PATTERN: [int(local) for local in MIMO],
            KV_HEADS: [8 if local else 4 for local in MIMO],
        },
    ),
    (
        "qwen3_5_moe_text",
        {},
        "qwen35moe",
        {**sized(256), **ssm(32, 16, 128, 4096), "full_attention_interval": 4},
    ),
    (
        "nemotron_h",
        {"hybrid_override_pattern": 4 * "M*E"},
        "nemotron_h_moe",
        {
            **sized(128),
            **ssm(128, 8, 128, 8192),
            KV_HEADS: 4 * [0, 4, 0],
            "feed_forward_length": 4 * [0, 0, 64],
        },
    ),
    (
        "granitemoehybrid",
        {"layer_types": 6 * ["mamba", "attention"]},
        "granitehybrid",
        {**ssm(128, 1, 256, 2048), KV_HEADS: 6 * [0, 4]},
    ),
    ("falcon_h1", {}, "falcon-h1", ssm(128, 1, 256, 1024)),
    (
        "lfm2",
        {"full_attn_idxs": [2, 5, 8, 11]},
        "lfm2",
        {"shortconv.l_cache": 3, KV_HEADS: 4 * [0, 0, 4]},
    ),
    ("bert", {}, "bert", {"attention.causal": False}),
    ("modernbert", {}, "modern-bert", {WINDOW: 128, PATTERN: 3}),
    ("t5", {}, "t5", sized(64)),
]


def write(path, architecture="llama", keys=KEYS, tensors=0, **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32}
    for key, value in keys.items():
        adders.get(type(value), writer.add_array)(f"{architecture}.{key}", value)
    writer.add_token_list([f"token {index}" for index in range(2000)])
    writer.add_chat_template(1000 * "long ")
    for index in range(tensors):
        blocks = np.zeros((8, 34), np.uint8)
        writer.add_tensor(f"blk.{index}.w", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(("family", "fields", "architecture", "keys"), PAIRS)
def test_a_gguf_gives_the_answer_of_its_config(family, fields, architecture, keys, tmp_path):
    wanted = listed(saved(tmp_path, {"model_type": family, **CONFIG, **fields}))
    given = listed(write(tmp_path / "m.gguf", architecture, KEYS | keys))
    assert given["layers"] == wanted["layers"]
    assert given["cache_sizes"] == wanted["cache_sizes"]


def test_every_architecture_is_one_of_llama_cpps():
    assert set(ARCHITECTURES) <= set(gguf.MODEL_ARCH_NAMES.values())


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_the_header_alone_gives_the_weights_and_the_vocabulary(order, tmp_path):
    path = write(tmp_path / "unnamed", tensors=3, endianess=order)
    about = listed(path)["model"]
    assert (about["weight_bytes"], about["vocab_size"], about["cut_short"]) == (816, 2000, False)
    path.write_bytes(path.read_bytes()[:-500])
    about = listed(path)["model"]
    assert (about["weight_bytes"], about["cut_short"]) == (816, True)


def test_any_part_of_a_split_file_gives_the_whole(tmp_path):
    write(tmp_path / "m.gguf", tensors=5, split_max_tensors=2)
    parts = sorted(tmp_path.glob("m-*.gguf"))
    assert [listed(part)["model"]["weight_bytes"] for part in parts] == 3 * [5 * 272]
    renamed = parts[1].rename(tmp_path / "other.gguf")
    assert parts[1].name in refusal(parts[0])
    assert "one of 3 parts" in refusal(renamed)


def test_a_bad_file_is_refused_with_the_cause(tmp_path):
    path = tmp_path / "m.gguf"
    good = write(path).read_bytes()
    one_key = b"GGUF" + struct.pack("<IQQ", 3, 0, 1)
    for contents, cause in [
        (b"", "cut short"),
        (good[:3000], "cut short"),
        (b"version https://git-lfs", "Git LFS"),
        (b"GGUF\x01" + good[5:], "version 1"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 4097), "4096 keys"),
        (one_key + struct.pack("<Q", 2**64 - 1), "cut short"),
        (one_key + struct.pack("<QIIQ", 0, 9, 9, 2**60), "type 9"),
    ]:
        path.write_bytes(contents)
        assert cause in refusal(path)
    with path.open("wb") as file:
        file.write(one_key + struct.pack("<Q", 256 << 20))
        file.truncate(257 << 20)
    assert "larger than 256 MiB" in refusal(path)
    assert '"rwkv7"' in refusal(write(path, "rwkv7"))
    assert "each layer" in refusal(write(path, keys=KEYS | {KV_HEADS: [4, 4]}))
