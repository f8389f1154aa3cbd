"""Attention for PyTorch, with autograd. It can be traced, exported and compiled.

Tensors may be on any of PyTorch's devices. Every call copies them through host memory to attnkit's
device, and its results back.
"""

import itertools
import math
import sys
from typing import Any

import numpy as np
import torch

from attnkit import _abi
from attnkit._attention import AttentionOptions
from attnkit._autograd import FLOAT_TYPES, OPTIONS, SMALL_TENSORS, forward
from attnkit._delta_operator import delta_rule_operator
from attnkit._device import Device
from attnkit.errors import InvalidError, UnsupportedError

__all__ = ["attention", "gated_delta_rule", "packed_attention", "scaled_dot_product_attention"]

_OPTION_NAMES = tuple(AttentionOptions.__annotations__)
_INTEGERS = (int, torch.SymInt, np.integer, torch.Tensor)
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "SymInt?": _INTEGERS,
    "float?": (float, torch.SymFloat, np.floating, *_INTEGERS),
    "str?": (str,),
}


def _settle_dropout(dropout_p: float, options: dict[str, Any]) -> dict[str, Any]:
    """The seed is a tensor, so that a traced graph draws a new one at each call."""
    if not 0 <= dropout_p <= 1:
        raise InvalidError(f"dropout_p is {dropout_p}; it must be from 0 to 1")
    if dropout_p and options.get("dropout") is not None:
        raise InvalidError("dropout_p and dropout are the same option: give only one")
    if dropout_p:
        options = options | {"dropout": dropout_p}
    seed = options.get("seed")
    if seed is None and options.get("dropout"):
        seed = torch.randint(2**63 - 1, (), dtype=torch.int64, device="cpu")
    elif seed is not None and not isinstance(seed, torch.Tensor):
        bits = _abi.ak_attention_args(seed=seed).seed
        seed = torch.tensor(bits - (bits >> 63 << 64), dtype=torch.int64, device="cpu")
    return options | {"seed": seed}


def _refuse_gradient(name: str, tensor: object) -> None:
    if isinstance(tensor, torch.Tensor) and tensor.requires_grad and torch.is_grad_enabled():
        raise UnsupportedError(
            f"{name} requires a gradient, but attnkit computes none for it. "
            "Detach it, or run under torch.no_grad()."
        )


def _check_dense(**tensors: object) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a torch.Tensor")
        if tensor.is_nested or tensor.layout != torch.strided:
            raise UnsupportedError(
                f"{name} is nested or sparse. For sequences of several lengths, "
                "use attnkit.torch.packed_attention."
            )


def _autocast(tensor: torch.Tensor) -> torch.Tensor:
    place = tensor.device.type
    if tensor.dtype in FLOAT_TYPES and place != "meta" and torch.is_autocast_enabled(place):
        return tensor.to(torch.get_autocast_dtype(place))
    return tensor


def _check_types(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
    if query.dtype not in FLOAT_TYPES or not query.dtype == key.dtype == value.dtype:
        raise TypeError(
            f"query, key and value are {query.dtype}, {key.dtype} and {value.dtype}; "
            "they must all be float32, all float16 or all bfloat16"
        )


def _snapshot(name: str, option: Any) -> torch.Tensor:
    """Copies an option's values, so that backward sees what forward saw."""
    _refuse_gradient(name, option)
    if isinstance(option, list | tuple):
        option = torch.tensor(option, device="cpu")
    elif not isinstance(option, torch.Tensor):
        array = np.asarray(option)
        option = torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    dtype = torch.float32 if option.is_floating_point() else option.dtype
    copy: torch.Tensor = option.to(dtype, copy=True)
    return copy


def _order_options(options: dict[str, Any]) -> list[Any]:
    """Turns attention's options into the operator's last arguments."""
    for name in options:
        if name not in _OPTION_NAMES:
            raise TypeError(f"attention has no option {name!r}; it has {', '.join(_OPTION_NAMES)}")
    given = {name: option for name, option in options.items() if option is not None}
    for name in SMALL_TENSORS:
        if name in given:
            given[name] = _snapshot(name, given[name])
    if (window := given.get("window")) is not None:
        if not hasattr(window, "__len__") or len(window) != 2:
            raise TypeError(f"window is {window!r}; it must be (left, right), with -1 for all")
        given["window_left"], given["window_right"] = window
    if (device := given.get("device")) is not None:
        if not isinstance(device, Device):
            raise TypeError(f"device is {device!r}; it must be an attnkit.Device")
        given["device"] = device._key
    given |= {name: bool(given.get(name)) for name, kind in OPTIONS.items() if kind == "bool"}
    for name, kind in OPTIONS.items():
        if given.get(name) is not None and kind in _PYTHON_TYPES:
            _refuse_gradient(name, given[name])
            if not isinstance(given[name], _PYTHON_TYPES[kind]):
                wanted = _PYTHON_TYPES[kind][0].__name__
                raise TypeError(f"{name} is {given[name]!r}; its type must be {wanted}")
    return [given.get(name) for name in OPTIONS]


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    mask: torch.Tensor | None = None,
    sinks: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    **options: Any,
) -> torch.Tensor:
    """`attnkit.attention`, with its options and conventions. Q, K, V, mask and sinks get gradients."""
    options = _settle_dropout(dropout_p, options)
    _check_dense(query=query, key=key, value=value)
    query, key, value = map(_autocast, (query, key, value))
    _check_types(query, key, value)
    if mask is not None:
        _check_dense(mask=mask)
        if mask.dtype != torch.bool and mask.dtype not in FLOAT_TYPES:
            raise TypeError(
                f"the mask is {mask.dtype}; it must be bool, or a float of 32 or 16 bits"
            )
    if sinks is not None:
        _check_dense(sinks=sinks)
        sinks = sinks.float()
    keep_stats = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (query, key, value, mask, sinks)
    )
    rest = _order_options({**options, "mask": mask, "sinks": sinks})
    out: torch.Tensor = forward(query, key, value, keep_stats, *rest)[0]
    return out


def packed_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    cu_seqlens_q: torch.Tensor,
    cu_seqlens_k: torch.Tensor | None = None,
    **options: Any,
) -> torch.Tensor:
    """`attention` within each of several sequences that lie end to end, as (T, H, D).

    Sequence b is the tokens from cu_seqlens[b] to before cu_seqlens[b + 1]. With `causal`, its last
    query is aligned with its last key, as in FlashAttention.
    """
    starts: dict[str, Any] = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    return attention(query, key, value, layout="thd", **starts, **options)


def _settle_heads(counts: tuple[int, int, int], enable_gqa: bool) -> tuple[int, int]:
    """Gives the head counts of the output, and of K and V together."""
    q_heads, k_heads, v_heads = counts
    if enable_gqa and k_heads and v_heads:
        if q_heads % k_heads == 0 and q_heads % v_heads == 0:
            return q_heads, k_heads if k_heads == v_heads else math.lcm(k_heads, v_heads)
        rule = "those of key and value must divide the query's"
    elif all(a == b or a == 1 or b == 1 for a, b in itertools.combinations(counts, 2)):
        return (0, 0) if min(counts) == 0 else (max(counts), max(k_heads, v_heads))
    else:
        rule = "they must be equal or 1; for grouped heads pass enable_gqa=True"
    raise InvalidError(
        f"query, key and value have {q_heads}, {k_heads} and {v_heads} heads; {rule}"
    )


def _repeat_heads(tensor: torch.Tensor, heads: int) -> torch.Tensor:
    if tensor.shape[-3] == heads or tensor.shape[-3] == 1:
        return tensor.expand(*tensor.shape[:-3], heads, -1, -1)
    return tensor.repeat_interleave(heads // tensor.shape[-3], dim=-3)


def _merge_batch(tensor: torch.Tensor, batch: tuple[int, ...]) -> torch.Tensor:
    """Broadcasts the axes before the last three to `batch`, and makes them one."""
    inner = tensor.shape[-3:]
    return tensor.expand(*batch, *inner).reshape(math.prod(batch), *inner)


def _broadcast_batch(*tensors: torch.Tensor) -> tuple[int, ...]:
    batches = [tuple(tensor.shape[:-3]) for tensor in tensors]
    try:
        return tuple(torch.broadcast_shapes(*batches))
    except RuntimeError:
        raise InvalidError(
            "query, key and value have the batch sizes {}, {} and {}, "
            "which do not broadcast".format(*batches)
        ) from None


def _read_causal_bias(mask: object) -> dict[str, Any] | None:
    """The options for one of torch.nn.attention.bias's masks, which hold no elements."""
    module = sys.modules.get("torch.nn.attention.bias")
    if module is None or not isinstance(mask, module.CausalBias):
        return None
    is_upper_left = mask.variant == module.CausalVariant.UPPER_LEFT
    return {"causal": True, "offset": 0 if is_upper_left else None}


def _broadcast_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    enable_gqa: bool,
    **options: Any,
) -> torch.Tensor:
    """`attention` on any ranks, broadcast as PyTorch does. Autograd sums over what is expanded."""
    _check_dense(query=query, key=key, value=value, **({} if mask is None else {"attn_mask": mask}))
    ranks = (query.dim(), key.dim(), value.dim())
    if min(ranks) < 2:
        raise InvalidError(
            "query, key and value have ranks {}, {} and {}; each needs 2".format(*ranks)
        )

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        wide = tensor[(None,) * (max(*ranks, 3) - tensor.dim())]
        # Without grouping, a lone outer axis is a batch, whose size no plan depends on.
        return wide.unsqueeze(1) if max(ranks) < 4 and not enable_gqa else wide

    q, k, v = map(widen, (query, key, value))
    heads, kv_heads = _settle_heads((q.shape[-3], k.shape[-3], v.shape[-3]), enable_gqa)
    batch = _broadcast_batch(q, k, v)
    outer = (*batch, heads) if max(ranks) > 3 else (math.prod(batch) * heads,)[: max(ranks) - 2]
    if mask is not None:
        scores = (*outer, q.shape[-2], k.shape[-2])
        sizes = zip(reversed(mask.shape), reversed(scores), strict=False)
        if mask.dim() > len(scores) or any(size != full and size != 1 for size, full in sizes):
            raise InvalidError(f"attn_mask is {tuple(mask.shape)}; it must broadcast to {scores}")
        mask = widen(mask)
        is_shared = all(size == 1 for size in mask.shape[:-3])  # so its gradient is summed early
        mask = _merge_batch(mask, (1,) * len(batch) if is_shared else batch)
    q, k, v = (
        _merge_batch(_repeat_heads(tensor, count), batch)
        for tensor, count in ((q, heads), (k, kv_heads), (v, kv_heads))
    )
    out = attention(q, k, v, mask=mask, **options)
    return out.reshape(*outer, *out.shape[-2:])


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Stands in for torch.nn.functional.scaled_dot_product_attention, on the default device.

    `is_causal` aligns the first query with the first key, and combines with `attn_mask`. A row that
    sees no key is 0. float64 is refused.
    """
    causality = _read_causal_bias(attn_mask)
    if causality is None:
        causality = {"causal": bool(is_causal), "offset": 0}
    elif is_causal:
        raise InvalidError("attn_mask is a CausalBias, so is_causal must not be set")
    else:
        attn_mask = None
    return _broadcast_attention(
        query, key, value, attn_mask, enable_gqa, dropout_p=dropout_p, scale=scale, **causality
    )


# What transformers hands to every layer, and hints on speed. None of it changes the result.
_IDLE_IN_DELTA_RULE = (
    *("use_cache", "output_attentions", "output_hidden_states", "output_router_logits"),
    *("position_ids", "cu_seq_lens_k", "max_length_q", "max_length_k", "num_items_in_batch"),
    *("is_causal", "chunk_size", "cu_seqlens_cpu"),
)


def gated_delta_rule(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor | None = None,
    *,
    scale: float | None = None,
    initial_state: torch.Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: torch.Tensor | None = None,
    **others: object,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """`attnkit.delta_rule` as flash-linear-attention and transformers call it, without gradients.

    Tensors are (B, T, H, ...), and with `cu_seqlens` B is 1. It gives the output and the state.
    """
    for name, other in others.items():
        # Transformers says where sequences start in both ways, and `cu_seqlens` is enough.
        is_idle = name in _IDLE_IN_DELTA_RULE or (name == "seq_idx" and cu_seqlens is not None)
        if not is_idle and other is not None and other is not False:
            raise UnsupportedError(f"gated_delta_rule does not take the argument {name}")
    tensors = dict(q=q, k=k, v=v, g=g, beta=beta, initial_state=initial_state)
    for name, tensor in tensors.items():
        if tensor is not None or name not in ("beta", "initial_state"):
            _check_dense(**{name: tensor})
            _refuse_gradient(name, tensor)
    q, k, v = map(_autocast, (q, k, v))
    _check_types(q, k, v)
    if q.dim() != 4 or v.dim() != 4 or (cu_seqlens is not None and len(q) != 1):
        raise InvalidError(
            f"q and v are {tuple(q.shape)} and {tuple(v.shape)}; "
            "they must be (B, T, H, D), and with cu_seqlens B must be 1"
        )
    wide = [None if tensor is None else tensor.float() for tensor in (g, beta, initial_state)]
    out, state = delta_rule_operator(
        q, k, v, *wide, cu_seqlens, scale, bool(use_qk_l2norm_in_kernel)
    )
    return out, state if output_final_state else None
