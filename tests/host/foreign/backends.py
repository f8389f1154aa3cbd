"""PyTorch's attention, one backend at a time, and in FlashAttention's convention."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa


def through(backend: SDPBackend) -> Callable[..., Any]:
    def call(
        q: Any,
        k: Any,
        v: Any,
        attn_mask: Any = None,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        with sdpa_kernel(backend):
            return sdpa(q, k, v, attn_mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa)

    return call


math = through(SDPBackend.MATH)
flash = through(SDPBackend.FLASH_ATTENTION)
efficient = through(SDPBackend.EFFICIENT_ATTENTION)
cudnn = through(SDPBackend.CUDNN_ATTENTION)


def heads_last(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
) -> Any:
    assert q.is_contiguous()
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
    mask = seen.to(q.device) if causal else None
    return math(q, k, v, mask, scale=softmax_scale, enable_gqa=True).transpose(1, 2)


def halves_dk(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    return math(q, (k + k.detach()) / 2, v, is_causal=is_causal)
