"""Carries PyTorch's tensors to the device and back, and gives attention its backward pass."""

from collections.abc import Mapping
from typing import Any

import torch

import attnkit
from attnkit._dtypes import BF16, BOOL, F16, F32
from attnkit._tensor import Tensor, upload_input

FLOAT_TYPES = {torch.float32: F32, torch.float16: F16, torch.bfloat16: BF16}
_TYPES = FLOAT_TYPES | {torch.bool: BOOL}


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


def _send_inputs(
    options: Mapping[str, Any], mask: torch.Tensor | None, sinks: torch.Tensor | None
) -> dict[str, Any]:
    given = {"mask": mask, "sinks": sinks}
    sent = {name: _send(options["device"], one) for name, one in given.items() if one is not None}
    return {**options, **sent}


class Attention(torch.autograd.Function):
    """The device holds nothing between the passes: what backward needs is saved by PyTorch, where
    checkpointing, offloading and the check for changes in place all reach it."""

    @staticmethod
    def forward(
        ctx: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        sinks: torch.Tensor | None,
        mask: torch.Tensor | None,
        options: Mapping[str, Any],
        will_differentiate: bool,
    ) -> torch.Tensor:
        q, k, v = (_send(options["device"], tensor) for tensor in (query, key, value))
        sent = _send_inputs(options, mask, sinks)
        if not will_differentiate:
            return _fetch(attnkit.attention(q, k, v, **sent), query.dtype, query.device)
        result = attnkit.attention_forward(q, k, v, **sent)
        out = _fetch(result.out, query.dtype, query.device)
        stats = _fetch(result.stats, torch.float32, torch.device("cpu"))
        ctx.save_for_backward(query, key, value, out, stats, mask, sinks)
        ctx.options = options
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        *saved, mask, sinks = ctx.saved_tensors
        device = ctx.options["device"]
        q, k, v, out, stats = (_send(device, tensor) for tensor in saved)
        sent = _send_inputs(ctx.options, mask, sinks)
        found = attnkit.attention_backward(
            _send(device, dout), q, k, v, out=out, stats=stats, **sent
        )
        pairs = zip((found.dq, found.dk, found.dv, found.dsinks), (*saved[:3], sinks), strict=True)
        gradients = [
            _fetch(gradient, source.dtype, source.device) if gradient and is_needed else None
            for (gradient, source), is_needed in zip(pairs, ctx.needs_input_grad, strict=False)
        ]
        return *gradients, None, None, None
