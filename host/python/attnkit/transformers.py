"""Importing this module lets Hugging Face transformers take attn_implementation="attnkit"."""

import functools
import sys
import warnings
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from attnkit.errors import UnsupportedError
from attnkit.torch import _broadcast_attention

__all__ = ["attention_forward"]

# What some models pass for a kernel of their own. To ignore it would change the result.
_REFUSED_ARGUMENTS = ("head_mask", "indices", "block_indices", "cache")


def _add_bias(mask: torch.Tensor | None, bias: torch.Tensor) -> torch.Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


@torch.compiler.disable
def attention_forward(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: torch.Tensor | None = None,
    softcap: float | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (B, H, S, D) and gives (B, S, H, D), without the attention weights."""
    for name in _REFUSED_ARGUMENTS:
        if kwargs.get(name) is not None:
            raise UnsupportedError(f"{type(module).__name__} passes {name}, which attnkit lacks")
    if kwargs.get("output_attentions"):
        warnings.warn('attnkit keeps no attention weights; "eager" does', stacklevel=2)

    # A mask holds everything: padding, causality and the sliding window. It is left out only for
    # full attention, a lone query, or a causal prefill that starts at the first key.
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    causal = bool(is_causal) and attention_mask is None and query.shape[2] > 1
    mask = attention_mask
    if mask is not None and mask.shape[-1] > key.shape[2]:
        mask = mask[..., : key.shape[2]]
    out = _broadcast_attention(
        query,
        key,
        value,
        mask if position_bias is None else _add_bias(mask, position_bias),
        enable_gqa=True,
        dropout_p=dropout,
        causal=causal,
        offset=0,
        scale=scaling,
        softcap=softcap,
        sinks=kwargs.get("s_aux", kwargs.get("sinks")),
    )
    return out.transpose(1, 2).contiguous(), None


@functools.cache
def _has_own_attention(config_module: str) -> bool:
    """Whether the models beside a configuration attend by themselves, whatever is registered."""
    name = config_module.replace(".configuration_", ".modeling_")
    members = vars(sys.modules[name]) if name != config_module and name in sys.modules else {}
    return "ALL_ATTENTION_FUNCTIONS" not in members and any(
        key.endswith("Attention") and getattr(member, "__module__", None) == name
        for key, member in members.items()
    )


def _make_mask(*args: Any, **kwargs: Any) -> torch.Tensor | None:
    # Such a model would add our boolean mask to its scores, and be wrong without a word.
    config = kwargs.get("config")
    if _has_own_attention(type(config).__module__):
        raise UnsupportedError(
            f"the models of {type(config).__name__} do not use transformers' AttentionInterface, "
            "so attnkit cannot stand in for their attention"
        )
    mask: torch.Tensor | None = sdpa_mask(*args, **kwargs)
    return mask


AttentionInterface.register("attnkit", attention_forward)
# Without a mask function of the same name, models would pass no mask at all.
AttentionMaskInterface.register("attnkit", _make_mask)
