"""Importing this module lets Hugging Face transformers take attn_implementation="attnkit".

`eager` is the one implementation that every model is written for. So models get its masks, which
they may edit as they please, and attention does what it does: the mask alone says what is seen.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask, sdpa_mask
from transformers.utils.import_utils import is_tracing

import attnkit
from attnkit._autograd import _TYPES, _fetch, _refuse_forward_mode, _send
from attnkit._device_cache import DeviceCache, rows_on_device
from attnkit._model_checks import NAME, install_model_checks
from attnkit.errors import UnsupportedError
from attnkit.torch import _broadcast_attention

__all__ = ["DeviceCache", "attention_forward"]

# What some models pass for a kernel of their own. To ignore it would change the result.
_REFUSED_ARGUMENTS = ("head_mask", "indices", "block_indices", "cache")
# These read any mask as boolean, and so turn an additive one inside out, under `eager` too.
_BOOLEAN_MASK_MODELS = ("nemotron_asr_streaming_encoder",)


def _make_mask(*args: Any, **kwargs: Any) -> Any:
    if getattr(kwargs.get("config"), "model_type", None) in _BOOLEAN_MASK_MODELS:
        return sdpa_mask(*args, **kwargs | {"allow_is_causal_skip": False})
    return eager_mask(*args, **kwargs)


def _add_bias(mask: torch.Tensor | None, bias: torch.Tensor) -> torch.Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


def _is_only_causal(mask: torch.Tensor, q_len: int, kv_len: int) -> bool:
    """Whether `causal` says the same, which spares sending the mask and half of the work."""
    if is_tracing(mask) or not mask.is_floating_point() or mask.requires_grad:
        return False
    if mask.shape[-2:] != (q_len, kv_len) or q_len > kv_len:
        return False
    causal = mask.new_full((q_len, kv_len), torch.finfo(mask.dtype).min).triu_(kv_len - q_len + 1)
    return bool(torch.equal(mask, causal.expand_as(mask)))


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    dropout: float,
    **options: Any,
) -> torch.Tensor:
    """Reads a DeviceCache in place, unless the call needs PyTorch's operator or its refusals."""
    k, v = rows_on_device(key), rows_on_device(value)
    others = {"mask": mask, "sinks": options["sinks"]}
    given = {name: tensor for name, tensor in others.items() if tensor is not None}
    if (
        k is None
        or v is None
        or dropout
        or not query.dtype == key.dtype == value.dtype
        or torch.is_autocast_enabled(query.device.type)
        or (mask is not None and mask.dtype not in _TYPES)
        or (torch.is_grad_enabled() and any(one.requires_grad for one in (query, *given.values())))
    ):
        return _broadcast_attention(
            query, key, value, mask, enable_gqa=True, dropout_p=dropout, **options
        )
    _refuse_forward_mode()
    for name, tensor in given.items():
        options[name] = _send(k.device, tensor.float() if name == "sinks" else tensor)
    out = attnkit.attention(_send(k.device, query), k, v, **options)
    return _fetch(out, query.dtype, query.device)


def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    position_bias: torch.Tensor | None = None,
    softcap: float | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (B, H, S, D) and gives (B, S, H, D), without the attention weights."""
    for name in _REFUSED_ARGUMENTS:
        if kwargs.get(name) is not None:
            raise UnsupportedError(f"{type(module).__name__} passes {name}, which attnkit lacks")
    if kwargs.get("output_attentions"):
        raise UnsupportedError(
            'output_attentions is set, but attnkit keeps no attention weights; "eager" does'
        )
    sinks = kwargs.get("s_aux", kwargs.get("sinks"))
    if sinks is not None and sinks.dim() != 1:
        raise UnsupportedError(
            f"{type(module).__name__} passes sinks of {tuple(sinks.shape)}; "
            "attnkit takes one for each head"
        )

    mask = attention_mask
    if mask is not None and mask.shape[-1] > key.shape[2]:
        mask = mask[..., : key.shape[2]]
    if position_bias is not None:
        mask = _add_bias(mask, position_bias)
    causal = mask is not None and _is_only_causal(mask, query.shape[2], key.shape[2])
    out = _attend(
        query,
        key,
        value,
        None if causal else mask,
        dropout if module.training else 0.0,
        causal=causal,
        scale=scaling,
        softcap=softcap,
        sinks=sinks,
    )
    return out.transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, attention_forward)
AttentionMaskInterface.register(NAME, _make_mask)
install_model_checks()
