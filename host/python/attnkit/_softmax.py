"""Softmax and log-softmax, forward and backward."""

import math

import numpy as np

from attnkit import _abi
from attnkit._call import Call, Data, Input, describe, round_length
from attnkit._device import Device
from attnkit._tensor import Tensor
from attnkit.errors import InvalidError


def _make_desc(x: Tensor, mask: Tensor | None, is_log: bool, scale: float) -> _abi.ak_softmax_desc:
    return _abi.ak_softmax_desc(
        flags=_abi.AK_SOFTMAX_SCALE_SET | (_abi.AK_SOFTMAX_LOG if is_log else 0),
        dtype=x._type.code,
        mask_dtype=mask and mask._type.code,
        max_width=round_length(x.shape[-1] if x.ndim else 1),
        scale=scale,
    )


def _fold(value: Input, shape: tuple[int, ...]) -> Input:
    """Merges the outer axes of a value that broadcasts to `shape`, to reach the library's rank."""
    if len(shape) <= _abi.AK_MAX_RANK:
        return value
    outer, own = shape[:-3], np.shape(value)
    own = (1,) * (len(shape) - len(own)) + own
    if len(own) > len(shape) or any(own[at] not in (1, size) for at, size in enumerate(shape)):
        raise InvalidError(f"mask has shape {np.shape(value)}; it must broadcast to {shape}")
    count = math.prod(own[:-3])
    if isinstance(value, Tensor):
        return value.reshape(count, *own[-3:])
    if count != 1:
        value, count = np.broadcast_to(value, outer + own[-3:]), math.prod(outer)
    return np.reshape(value, (count, *own[-3:]))


def softmax(
    x: Data,
    *,
    mask: Input | None = None,
    scale: float = 1.0,
    log: bool = False,
    out: Tensor | None = None,
    device: Device | None = None,
    variant: str | None = None,
) -> Data:
    """softmax(scale * x + mask) over the last axis, or with `log` its logarithm.

    The mask is as in `attention`. A row of -inf gives zeros. `out` may be `x`.
    """
    call = Call(device, variant, x, mask, out)
    shape = np.shape(x)
    rows = call.take("x", _fold(x, shape))
    taken_mask = call.take_mask(None if mask is None else _fold(mask, shape))
    result = call.output(shape, rows._type, out)
    folded = call.take("out", _fold(result, shape))
    args = _abi.ak_softmax_args(**describe(x=rows, out=folded, mask=taken_mask))
    call.run("softmax", _make_desc(rows, taken_mask, log, scale), args)
    return call.give(result)


def log_softmax(
    x: Data,
    *,
    mask: Input | None = None,
    scale: float = 1.0,
    out: Tensor | None = None,
    device: Device | None = None,
    variant: str | None = None,
) -> Data:
    """`softmax` with `log`. A row of -inf stays so."""
    return softmax(x, mask=mask, scale=scale, log=True, out=out, device=device, variant=variant)


def softmax_backward(
    dout: Data,
    out: Input,
    *,
    scale: float = 1.0,
    log: bool = False,
    device: Device | None = None,
    variant: str | None = None,
) -> Data:
    """The gradient for `x`, from what `softmax` gave with the same `scale` and `log`."""
    call = Call(device, variant, dout, out)
    shape = np.shape(out)
    if np.shape(dout) != shape:
        raise InvalidError(f"dout has shape {np.shape(dout)}, but out has {shape}")
    rows = call.take("out", _fold(out, shape))
    dx = call.output(shape, rows._type)
    tensors = describe(
        out=rows, dout=call.take("dout", _fold(dout, shape)), dx=call.take("dx", _fold(dx, shape))
    )
    desc = _make_desc(rows, None, log, scale)
    call.run("softmax_backward", desc, _abi.ak_softmax_backward_args(**tensors))
    return call.give(dx)
