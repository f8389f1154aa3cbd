"""SmolLM2-135M-Instruct as a GGUF file, and a text in its tokens."""

import json
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The lighthouse stood at the end of a narrow road, and every evening the keeper climbed its "
    "stairs to light the lamp. Ships that passed in the night could see the lamp from far away, and "
    "they knew that the rocks were near. One winter the keeper fell ill, so his daughter climbed "
    "the stairs to light the lamp instead. The ships that passed in the night saw the lamp from far "
    "away, and none of them knew that the keeper was ill. When spring came, the keeper was well "
    "again, and he and his daughter climbed the stairs together."
)


def tokens(path: Path) -> list[int]:
    vocabulary = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    return vocabulary.tokenize(TEXT.encode(), add_bos=False)


def read_json(name: str) -> Any:
    return json.loads(Path(hf_hub_download(NAME, name)).read_bytes())


def add_tokenizer(writer: gguf.GGUFWriter) -> None:
    model = read_json("tokenizer.json")["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(model["vocab"], key=model["vocab"].get))
    writer.add_token_merges(model["merges"])


def convert(path: Path) -> None:
    config = read_json("config.json")
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    head_size = config["hidden_size"] // heads
    writer = gguf.GGUFWriter(path, "llama")
    add_tokenizer(writer)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    weights = Path(hf_hub_download(NAME, "model.safetensors")).read_bytes()
    for name, stored in safetensors.deserialize(weights):
        bits = np.frombuffer(stored["data"], np.uint16).astype(np.uint32) << 16  # from bf16
        values = bits.view(np.float32).reshape(stored["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates a head's halves against each other, and llama.cpp its neighbours.
            halves = values.reshape(-1, 2, head_size // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(
            names.get_name(name, try_suffixes=[".weight"]),
            values.astype(np.float16 if values.ndim == 2 else np.float32),
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
