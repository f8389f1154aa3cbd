"""Batched matrix products."""

from numpy.typing import DTypeLike

from attnkit import _abi
from attnkit._call import Call, Data, Input, describe
from attnkit._device import Device
from attnkit._dtypes import parse_type
from attnkit._tensor import Tensor
from attnkit.errors import InvalidError


def _as_stored(name: str, matrix: Tensor) -> tuple[Tensor, bool]:
    """Undoes a view's transposition, which the kernel applies instead, and says if it had one."""
    if matrix.ndim < 2:
        raise InvalidError(f"{name} has shape {matrix.shape}; it needs two axes at least")
    if matrix.shape[-1] < 2 or matrix.strides[-1] == 1:
        return matrix, False
    last = matrix.ndim - 1
    return matrix.transpose(*range(last - 1), last, last - 1), True


def matmul(
    a: Data,
    b: Input,
    *,
    scale: float = 1.0,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    device: Device | None = None,
    variant: str | None = None,
) -> Data:
    """scale * a @ b, summed in f32, for a (..., M, K) and b (..., K, N) with equal outer sizes.

    The result has `dtype`, by default that of `out` or `a`. A transposed Tensor costs no copy.
    """
    call = Call(device, variant, a, b, out)
    left: Tensor = call.take("a", a)
    right: Tensor = call.take("b", b)
    stored_left, is_left_transposed = _as_stored("a", left)
    stored_right, is_right_transposed = _as_stored("b", right)
    kind = left._type if dtype is None else parse_type(dtype)
    result = call.output((*left.shape[:-1], right.shape[-1]), kind, out)
    desc = _abi.ak_matmul_desc(
        flags=_abi.AK_MATMUL_SCALE_SET
        | is_left_transposed * _abi.AK_MATMUL_A_TRANSPOSED
        | is_right_transposed * _abi.AK_MATMUL_B_TRANSPOSED,
        dtype=left._type.code,
        b_dtype=right._type.code,
        out_dtype=(result._type if dtype is None else kind).code,
        scale=scale,
    )
    args = _abi.ak_matmul_args(**describe(a=stored_left, b=stored_right, out=result))
    call.run("matmul", desc, args)
    return call.give(result)
