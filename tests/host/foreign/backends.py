"""PyTorch's attention, in other conventions and with some habits of real kernels."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

LN_2 = 0.6931471805599453


def math(q: Any, k: Any, v: Any, mask: Any = None, **options: Any) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return sdpa(q, k, v, mask, **options)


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


def scales_early(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    return math(q * (q.shape[-1] ** -0.5 / LN_2), k, v, is_causal=is_causal, scale=LN_2)


def halves_dk(q: Any, k: Any, v: Any, is_causal: bool = False) -> Any:
    return math(q, (k + k.detach()) / 2, v, is_causal=is_causal)


class ScalesOnTheWayBack(torch.autograd.Function):
    """Its backward pass recomputes the scores from a K that was scaled and rounded."""

    @staticmethod
    def forward(ctx: Any, q: Any, k: Any, v: Any, sm_scale: float) -> Any:
        assert q.shape == k.shape == v.shape
        scores = q.float() @ k.float().mT * sm_scale
        out = scores.softmax(-1) @ v.float()
        ctx.save_for_backward(q, k, v, out, scores.logsumexp(-1, keepdim=True))
        ctx.scale = sm_scale
        return out.to(q.dtype)

    @staticmethod
    def backward(ctx: Any, dout: Any) -> Any:
        q, k, v, out, lse = ctx.saved_tensors
        q, k, v, dout = (x.float() for x in (q, k * (ctx.scale / LN_2), v, dout))
        p = torch.exp2(q @ k.mT - lse / LN_2)
        ds = p * (dout @ v.mT - (dout * out).sum(-1, keepdim=True))
        return ds @ k * LN_2, ds.mT @ q * ctx.scale, p.mT @ dout, None
