"""GGUF files with the shapes of real models and random q4_0 weights, which serve for timing."""

import math
from dataclasses import dataclass

import gguf
import numpy as np

Sizes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    width: int
    hidden: int
    vocabulary: int
    heads: int
    kv_heads: int
    head_size: int


SHAPES = {
    "llama-8b": Shape("llama", 32, 4096, 14336, 128256, 32, 8, 128),
    # Qwen3.5-35B-A3B, with one dense feed-forward layer the size of its active experts.
    "qwen3.5": Shape("qwen35", 40, 2048, 4608, 248320, 16, 2, 256),
}

# Qwen3.5 has attention in every fourth layer, and the delta rule in the others.
ATTENTION_INTERVAL = 4
DELTA_KEY_HEADS, DELTA_HEADS, DELTA_SIZE, DELTA_TAPS = 16, 32, 128, 4


def layer_sizes(shape: Shape, layer: int) -> Sizes:
    width, is_hybrid = shape.width, shape.architecture == "qwen35"
    sizes: Sizes = {
        "attn_norm.weight": (width,),
        "post_attention_norm.weight" if is_hybrid else "ffn_norm.weight": (width,),
        "ffn_gate.weight": (shape.hidden, width),
        "ffn_up.weight": (shape.hidden, width),
        "ffn_down.weight": (width, shape.hidden),
    }
    if is_hybrid and (layer + 1) % ATTENTION_INTERVAL:
        values = DELTA_HEADS * DELTA_SIZE
        mixed = 2 * DELTA_KEY_HEADS * DELTA_SIZE + values
        return sizes | {
            "attn_qkv.weight": (mixed, width),
            "attn_gate.weight": (values, width),
            "ssm_conv1d.weight": (mixed, DELTA_TAPS),
            "ssm_dt.bias": (DELTA_HEADS,),
            "ssm_a": (DELTA_HEADS,),
            "ssm_beta.weight": (DELTA_HEADS, width),
            "ssm_alpha.weight": (DELTA_HEADS, width),
            "ssm_norm.weight": (DELTA_SIZE,),
            "ssm_out.weight": (width, values),
        }
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    if is_hybrid:
        sizes |= {f"attn_{name}_norm.weight": (shape.head_size,) for name in "qk"}
    return sizes | {
        "attn_q.weight": (2 * queries if is_hybrid else queries, width),  # with a gate
        "attn_k.weight": (keys, width),
        "attn_v.weight": (keys, width),
        "attn_output.weight": (width, queries),
    }


def describe(writer: gguf.GGUFWriter, shape: Shape, layers: int) -> None:
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_block_count(layers)
    writer.add_context_length(1 << 18)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_size)
    writer.add_value_length(shape.head_size)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.architecture == "qwen35":
        writer.add_rope_dimension_count(64)
        writer.add_rope_dimension_sections([11, 11, 10, 0])
        writer.add_ssm_conv_kernel(DELTA_TAPS)
        writer.add_ssm_inner_size(DELTA_HEADS * DELTA_SIZE)
        writer.add_ssm_state_size(DELTA_SIZE)
        writer.add_ssm_time_step_rank(DELTA_HEADS)
        writer.add_ssm_group_count(DELTA_KEY_HEADS)


def write_model(path: str, shape: Shape, layers: int) -> None:
    table = (shape.vocabulary, shape.width)
    sizes: Sizes = {
        "token_embd.weight": table,
        "output.weight": table,
        "output_norm.weight": (shape.width,),
    }
    for layer in range(layers):
        sizes |= {f"blk.{layer}.{name}": size for name, size in layer_sizes(shape, layer).items()}

    # Every matrix is the start of one pool of blocks. Its scale keeps a product's variance near 1.
    q4_0 = gguf.GGMLQuantizationType.Q4_0
    values = np.random.default_rng(0).normal(0, shape.width**-0.5, (1009, shape.width))
    blocks = gguf.quantize(values.astype(np.float32), q4_0).ravel()
    largest = max(sizes.values(), key=math.prod)
    pool = np.resize(blocks, math.prod(gguf.quant_shape_to_byte_shape(largest, q4_0)))

    writer = gguf.GGUFWriter(path, shape.architecture)
    describe(writer, shape, layers)
    for name, size in sizes.items():
        if len(size) == 1 or size[-1] == DELTA_TAPS:
            writer.add_tensor(name, np.full(size, -1 if name.endswith("ssm_a") else 1, np.float32))
        else:
            stored = gguf.quant_shape_to_byte_shape(size, q4_0)
            writer.add_tensor(name, pool[: math.prod(stored)].reshape(stored), raw_dtype=q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
