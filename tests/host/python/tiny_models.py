"""A tiny random model, and inputs for it, for any architecture of the installed transformers."""

import copy
import functools
import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from formulas import HEAD_SIZE
from transformers.models.auto import modeling_auto

# Few head sizes and counts, since each new one is more programs to compile.
WIDTH, HEADS, LAYERS, VOCABULARY, LENGTH, IMAGE = 2 * HEAD_SIZE, 2, 2, 128, 24, 32
MAX_ELEMENTS = 30_000_000
SIZES = {
    WIDTH: """hidden_size d_model n_embd embed_dim dim embedding_size hidden_dim emb_dim d_embed
        intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size
        moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size mlp_dim
        intermediate_size_mlp dense_intermediate_size expert_ffn_hidden_size word_embed_proj_dim
        projection_dim out_hidden_size encoder_hidden_size cross_attention_hidden_size
        true_hidden_size pooler_hidden_size decoder_hidden_size decoder_intermediate_size
        intra_bottleneck_size projection_size""",
    HEADS: """num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads
        encoder_attention_heads decoder_attention_heads decoder_num_attention_heads num_kv_heads
        encoder_num_attention_heads encoder_num_key_value_heads decoder_num_key_value_heads
        swa_num_attention_heads swa_num_key_value_heads num_global_key_value_heads o_groups
        linear_num_key_heads linear_num_value_heads linear_num_heads index_n_heads
        num_experts_per_tok moe_topk moe_k top_k_experts num_experts_per_token num_frames frames_per_clip""",
    HEAD_SIZE: """head_dim d_kv v_head_dim kv_channels global_head_dim swa_head_dim qk_head_dim
        kv_lora_rank q_lora_rank o_lora_rank index_head_dim linear_key_head_dim
        linear_value_head_dim linear_head_dim mamba_d_head""",
    2 * WIDTH: "mamba_d_ssm",
    HEAD_SIZE // 2: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state mamba_chunk_size",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads",
    1: "n_group topk_group",
    # Shorter than the input, so that they show.
    8: "sliding_window attention_chunk_size local_attention block_size",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}
# What some configurations leave open, and their models need.
NEEDED = {"pad_token_id": 0, "vocab_size": VOCABULARY, "n_shared_experts": 1} | {
    name: SIZE_OF[name]
    for name in ("num_key_value_heads", "num_experts_per_tok", "n_routed_experts")
}
GLM_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 6, 4]}
BY_MODEL_TYPE: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 100}},
    "dbrx": {"attn_config": {"kv_n_heads": HEADS, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "glm4v_text": {"rope_parameters": GLM_ROPE},
    "glm4v_moe_text": {"rope_parameters": GLM_ROPE | {"partial_rotary_factor": 1.0}},
    "glm_image_text": {"rope_parameters": GLM_ROPE},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "layoutlmv3": {"coordinate_size": 8, "shape_size": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mimi": {"upsample_groups": WIDTH, "num_filters": 4, "codebook_size": 16},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "recurrent_gemma": {"num_hidden_layers": 3, "lru_width": WIDTH},
}
# What they work out again for another depth.
DERIVED = ("per_layer_config", "out_features", "out_indices", "stage_names")
DEPTHS = """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers depth
    num_decoder_layers num_encoder_layers decoder_num_hidden_layers""".split()


def list_architectures() -> dict[str, str]:
    """Each model type's class: the bare model, or else the first that an auto class names."""
    tables = [modeling_auto.MODEL_MAPPING_NAMES]
    tables += [one for name, one in vars(modeling_auto).items() if name.endswith("MAPPING_NAMES")]
    found: dict[str, str] = {}
    for table in tables:
        for model_type, names in table.items():
            name = names if isinstance(names, str) else names[0]
            if not name.endswith("Config"):
                found.setdefault(model_type, name)
    return found


def _cut_layers(fields: dict[str, Any]) -> None:
    """Keeps one layer of each kind, where lists give the layers' kinds."""
    for name in DEPTHS:
        depth = fields.get(name)
        if not isinstance(depth, int) or depth <= LAYERS:
            continue
        lists = [key for key, one in fields.items() if isinstance(one, list) and len(one) == depth]
        kinds = [str([fields[key][at] for key in lists]) for at in range(depth)]
        kept = sorted({0, depth - 1, *map(kinds.index, kinds)})
        kept = kept[:4] + kept[4:][-1:]
        fields |= {name: len(kept)} | {key: [fields[key][at] for at in kept] for key in lists}


def _choose_sizes(fields: dict[str, Any], keep_head_size: bool) -> dict[str, int]:
    if not keep_head_size:
        is_latent = fields.get("head_dim") == fields.get("qk_rope_head_dim", 0)
        return SIZE_OF | ({"head_dim": HEAD_SIZE // 2} if is_latent else {})
    width, heads = (
        next((fields[name] for name in SIZES[size].split() if type(fields.get(name)) is int), 0)
        for size in (WIDTH, HEADS)
    )
    if not (width and heads):
        return {}
    return {
        name: HEADS * (width // heads) if size == WIDTH else size
        for name, size in SIZE_OF.items()
        if size not in (HEAD_SIZE, HEAD_SIZE // 2)
    }


def _shrink_field(name: str, value: Any, fields: dict[str, Any], sizes: dict[str, int]) -> Any:
    if value is None:
        return sizes.get(name) if name == "head_dim" else NEEDED.get(name)
    if name == "image_size" and isinstance(value, list):
        return [min(one, 8 * IMAGE) for one in value]
    if type(value) is not int or value <= 0:
        return value
    if "vocab_size" in name:
        return min(value, VOCABULARY)
    if name.endswith(("token_id", "token_index")) and value >= VOCABULARY:
        return VOCABULARY - 1 - value % 29
    if name == "image_size" and type(fields.get("patch_size")) is int:
        return min(value, max(IMAGE, 4 * fields["patch_size"]))
    return sizes.get(name, value)


def _shrink(fields: dict[str, Any], keep_head_size: bool, keep_depth: bool) -> dict[str, Any]:
    sizes = _choose_sizes(fields, keep_head_size)
    small = {
        name: _shrink(value, keep_head_size, keep_depth)
        if isinstance(value, dict)
        else _shrink_field(str(name), value, fields, sizes)
        for name, value in fields.items()
        if name not in DERIVED or keep_depth
    }
    if not keep_depth:
        _cut_layers(small)
    return small | BY_MODEL_TYPE.get(fields.get("model_type", ""), {})


def propose_configs(config_class: Any) -> Iterator[Any]:
    """Recipes for ever larger configurations, since not every model takes the smallest."""

    def make(keep_depth: bool, keep_head_size: bool) -> Any:
        return config_class.from_dict(_shrink(config_class().to_dict(), keep_head_size, keep_depth))

    for kept in itertools.product([False, True], repeat=2):
        yield functools.partial(make, *kept)
    yield config_class


def build(model_class: Any, config: Any, implementation: str) -> Any:
    with torch.device("meta"):
        plan = model_class._from_config(copy.deepcopy(config), attn_implementation=implementation)
    if sum(one.numel() for one in (*plan.parameters(), *plan.buffers())) > MAX_ELEMENTS:
        raise MemoryError("it does not shrink")
    torch.manual_seed(0)
    model = model_class._from_config(
        copy.deepcopy(config), attn_implementation=implementation, dtype=torch.float32
    )
    # The usual weights are so small, or 0, that a wrong attention would hardly show.
    for name, weight in model.named_parameters():
        if weight.is_floating_point() and weight.numel():
            if weight.dim() > 1:
                inputs = weight.shape[-1] if weight.dim() == 3 else weight[0].numel()
                weight.data.normal_(0, 0.7 * max(inputs, WIDTH) ** -0.5)
            else:
                weight.data += 0.1 * (weight.abs().max().item() or 1) * torch.randn_like(weight)
            # Some leave the scores' scale to this norm. Unscaled, they would magnify each rounding.
            if name.endswith("q_norm.weight"):
                weight.data /= 4
    return model.eval()


def _find(config: Any, names: str, default: Any) -> Any:
    parts = [getattr(config, name, None) for name in ("vision_config", "encoder_config")]
    values = (getattr(part, name, None) for part in (*parts, config) for name in names.split())
    return next((value for value in values if value), default)


def propose_inputs(model: Any) -> Iterator[dict[str, torch.Tensor]]:
    """Batches of two, the richest first. A model takes some, or none."""
    torch.manual_seed(1)
    config, taken = model.config, inspect.signature(model.forward).parameters
    size = _find(config, "image_size", 2 * IMAGE)
    image = (_find(config, "num_channels", 3), *(size if isinstance(size, list) else [size] * 2))
    frames = _find(config, "num_frames frames_per_clip", 2)
    bins = _find(config, "num_mel_bins feature_projection_input_dim input_feat_per_channel", 80)
    tokens = torch.randint(3, 64, (2, LENGTH))
    text = {"input_ids": tokens}
    media = [
        {"pixel_values": torch.randn(2, *image)},
        {"pixel_values": torch.randn(2, frames, *image)},
        {"pixel_values_videos": torch.randn(2, frames, *image)},
        {"input_values": torch.randn(2, 4000)},
        {"input_values": torch.randn(2, 1, 4000)},
        {"input_features": torch.randn(2, 96, bins)},
        {"input_features": torch.randn(2, bins, 2 * _find(config, "max_source_positions", 48))},
        {"past_values": torch.randn(2, _find(config, "context_length", 64), 1)},
    ]
    media = [one for one in media if one.keys() <= taken.keys()]
    batches = [*(text | one for one in media), text] if "input_ids" in taken else []
    extra = {"decoder_input_ids": tokens[:, 4:]} if "decoder_input_ids" in taken else {}
    for batch in (*batches, *media):
        yield batch | extra
    if "grid_thw" in taken:
        side = _find(config, "patch_size", 14)
        for times in (_find(config, "temporal_patch_size", 1), 1):
            for patch in ((3 * times * side * side,), (3, side, side)):
                grids = torch.tensor([[1, 4, 4], [1, 4, 8]])
                yield {next(iter(taken)): torch.randn(48, *patch), "grid_thw": grids}
    if {"inputs_embeds", "attention_mask"} <= taken.keys():
        yield {"inputs_embeds": torch.randn(2, LENGTH, _find(config, "hidden_size", WIDTH))}


def vary_padding(model: Any, batch: dict[str, torch.Tensor]) -> dict[str, dict[str, torch.Tensor]]:
    batches = {"unpadded": batch}
    first = next(iter(batch.values()))
    if "attention_mask" in inspect.signature(model.forward).parameters and first.dim() < 4:
        length = first.shape[1]
        left = (torch.arange(length) >= torch.tensor([[0], [length // 4]])).long()
        for name, mask in (("ones", left**0), ("left", left), ("right", left.flip(1))):
            batches[name] = batch | {"attention_mask": mask}
    return batches


def _list_tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, Mapping):
        value = [one for name, one in value.items() if not str(name).endswith("attentions")]
    if isinstance(value, list | tuple):
        return [tensor for one in value for tensor in _list_tensors(one)]
    return [value] if isinstance(value, torch.Tensor) and value.is_floating_point() else []


@torch.no_grad()
def run(model: Any, batch: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    torch.manual_seed(2)
    return _list_tensors(model(**copy.deepcopy(batch)))


def find_reference(class_name: str) -> tuple[Any, dict[str, Any]]:
    """An eager model, and the batches that it takes with its outputs for each.

    Raises LookupError when transformers itself fails on everything that is tried.
    """
    failures = []
    try:
        model_class = getattr(transformers, class_name)
        recipes = list(propose_configs(model_class.config_class))
    except (ImportError, AttributeError) as error:
        raise LookupError(str(error)) from error
    for recipe in recipes:
        try:
            model = build(model_class, recipe(), "eager")
            batches = list(propose_inputs(model))
        except Exception as error:
            failures.append(repr(error))
            continue
        for batch in batches:
            cases = {}
            for name, varied in vary_padding(model, batch).items():
                try:
                    cases[name] = varied, run(model, varied)
                except Exception as error:
                    failures.append(repr(error))
            if cases:
                return model, cases
        if not batches:
            raise LookupError("it takes no text, image, sound or series")
    raise LookupError(failures[0][:200])
