"""Attention as operators of torch.library, with their shape and gradient rules.

Tracers record the operators and never look inside, where tensors are carried to the device and
back. The device holds nothing between the passes: what backward needs is saved by PyTorch, where
checkpointing, offloading and the check for changes in place all reach it.
"""

import operator
from typing import Any

import torch
from torch.autograd import forward_ad

import attnkit
from attnkit import _abi
from attnkit._device import find_device
from attnkit._dtypes import BF16, BOOL, F16, F32
from attnkit._tensor import Tensor, upload_input
from attnkit.errors import InvalidError, UnsupportedError

FLOAT_TYPES = {torch.float32: F32, torch.float16: F16, torch.bfloat16: BF16}
_TYPES = FLOAT_TYPES | {torch.bool: BOOL}

# Both operators end with these arguments, in this order: the tensors, then the settings.
SMALL_TENSORS = (
    "alibi_slopes",
    "mask_factors",
    "kv_lens",
    "page_table",
    "cu_seqlens_q",
    "cu_seqlens_k",
    "seed",
)
_TENSORS = ("sinks", "mask", *SMALL_TENSORS)
_SETTINGS = {
    "layout": "str?",
    "causal": "bool",
    "tiled_mask": "bool",
    "offset": "SymInt?",
    "window_left": "SymInt?",
    "window_right": "SymInt?",
    "scale": "float?",
    "softcap": "float?",
    "dropout": "float?",
    "kv_len": "SymInt?",
    "device": "str?",  # a Device's key
    "variant": "str?",
}
OPTIONS = dict.fromkeys(_TENSORS, "Tensor?") | _SETTINGS
_OPTIONS_SCHEMA = ", ".join(f"{kind} {name}" for name, kind in OPTIONS.items())


def _send(device: attnkit.Device, tensor: torch.Tensor) -> Tensor:
    # A copy from a GPU would write out every broadcast element.
    once = tensor.detach()[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    host = once.cpu().resolve_neg().expand(tensor.shape)
    stored = host.view(torch.int16) if tensor.dtype == torch.bfloat16 else host
    return upload_input(device, stored.numpy(), _TYPES[tensor.dtype])


def _fetch(tensor: Tensor, dtype: torch.dtype, place: torch.device) -> torch.Tensor:
    """Reads a dense result straight into a tensor of PyTorch's own."""
    host = torch.empty(tensor.shape, dtype=dtype, device="cpu")
    tensor._copy("ak_buffer_read", host.view(-1).view(torch.uint8).numpy())
    return host.to(place)


def _refuse_forward_mode() -> None:
    # PyTorch hides tangents from an operator, and would take those of its results to be 0.
    if forward_ad._current_level >= 0:
        raise UnsupportedError("attnkit computes no forward-mode derivatives")


def _read_options(values: tuple[Any, ...]) -> dict[str, Any]:
    """From an operator's last arguments to the options of `attnkit.attention`."""
    _refuse_forward_mode()
    options = dict(zip(OPTIONS, values, strict=True))
    device = options["device"] = find_device(options["device"])
    window = options.pop("window_left"), options.pop("window_right")
    options["window"] = None if window == (None, None) else window
    for name in _TENSORS:
        if (tensor := options[name]) is not None:
            is_small = name in SMALL_TENSORS  # and so checked on the host
            options[name] = tensor.numpy(force=True) if is_small else _send(device, tensor)
    if options["seed"] is not None:
        options["seed"] = operator.index(options["seed"]) % 2**64
    return options


def _forward(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, keep_stats: bool, *rest: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    options = _read_options(rest)
    q, k, v = (_send(options["device"], tensor) for tensor in (query, key, value))
    if not keep_stats:
        out = _fetch(attnkit.attention(q, k, v, **options), query.dtype, query.device)
        return out, query.new_empty(0, dtype=torch.float32)
    result = attnkit.attention_forward(q, k, v, **options)
    stats = _fetch(result.stats, torch.float32, query.device)
    return _fetch(result.out, query.dtype, query.device), stats


def _forward_shapes(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, keep_stats: bool, *rest: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    _refuse_forward_mode()
    # One tensor on the meta device is enough to bring a real call here.
    tensors = [one for one in (key, value, *rest) if isinstance(one, torch.Tensor)]
    if query.device.type != "meta" and any(one.device.type == "meta" for one in tensors):
        raise InvalidError("a tensor is on the meta device, and so has no values; the query is not")
    rows = list(query.shape[:-1])
    if len(rows) == 2:
        rows.reverse()
    elif dict(zip(OPTIONS, rest, strict=True))["layout"] == "bshd":
        rows[1:] = rows[:0:-1]
    stats_shape = (*rows, _abi.AK_STATS_SIZE) if keep_stats else (0,)
    out = query.new_empty((*query.shape[:-1], value.shape[-1]))
    return out, query.new_empty(stats_shape, dtype=torch.float32)


def _backward(
    dout: torch.Tensor,
    out: torch.Tensor,
    stats: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    needed: list[bool],
    *rest: Any,
) -> list[torch.Tensor]:
    """Gives those of the gradients for Q, K, V, the sinks and the mask that are needed."""
    options = _read_options(rest)
    device = options["device"]
    # A graph that was traced for inference has kept none, and runs forward again.
    if stats.numel():
        options |= {"out": _send(device, out), "stats": _send(device, stats)}
    sent_dout, q, k, v = (_send(device, tensor) for tensor in (dout, query, key, value))
    found = attnkit.attention_backward(sent_dout, q, k, v, mask_gradient=needed[4], **options)
    gradients = (found.dq, found.dk, found.dv, found.dsinks, found.dmask)
    sources = (query, key, value, *rest[:2])
    types = (query.dtype, key.dtype, value.dtype, torch.float32, torch.float32)
    return [
        _fetch(gradient, dtype, source.device).to(source.dtype)
        for gradient, dtype, source, is_needed in zip(
            gradients, types, sources, needed, strict=True
        )
        if gradient and is_needed
    ]


def _backward_shapes(*arguments: Any) -> list[torch.Tensor]:
    query, key, value, needed, sinks, mask = arguments[3:9]
    pairs = zip((query, key, value, sinks, mask), needed, strict=True)
    return [source.new_empty(source.shape) for source, is_needed in pairs if is_needed]


forward = torch.library.custom_op(
    "attnkit::attention",
    _forward,
    mutates_args=(),
    schema=f"(Tensor query, Tensor key, Tensor value, bool keep_stats, {_OPTIONS_SCHEMA})"
    " -> (Tensor, Tensor)",
)
backward = torch.library.custom_op(
    "attnkit::attention_backward",
    _backward,
    mutates_args=(),
    schema="(Tensor dout, Tensor out, Tensor stats, Tensor query, Tensor key, Tensor value, "
    f"bool[] needed, {_OPTIONS_SCHEMA}) -> Tensor[]",
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    query, key, value, _, *rest = inputs
    ctx.save_for_backward(*output, query, key, value, *rest[: len(_TENSORS)])
    ctx.mark_non_differentiable(output[1])
    ctx.settings = dict(zip(_SETTINGS, rest[len(_TENSORS) :], strict=True))
    # Its key alone would not keep it open.
    ctx.device = ctx.settings["device"] and find_device(ctx.settings["device"])


def _differentiate(ctx: Any, dout: torch.Tensor, _dstats: object) -> tuple[Any, ...]:
    *for_qkv, _, for_sinks, for_mask = ctx.needs_input_grad[:6]
    if any(ctx.needs_input_grad[6:]):
        raise UnsupportedError("attnkit computes no gradient for a mask's factors or for slopes")
    needed, saved = [*for_qkv, for_sinks, for_mask], ctx.saved_tensors
    found = iter(backward(dout, *saved[:5], needed, *saved[5:], *ctx.settings.values()))
    dq, dk, dv, dsinks, dmask = (next(found) if is_needed else None for is_needed in needed)
    return dq, dk, dv, None, dsinks, dmask, *[None] * (len(OPTIONS) - 2)


def _refuse_second_derivatives(*_: object) -> None:
    raise UnsupportedError("attnkit computes no second derivatives")


forward.register_fake(_forward_shapes)
forward.register_autograd(_differentiate, setup_context=_save)
backward.register_fake(_backward_shapes)
backward.register_autograd(_refuse_second_derivatives)
