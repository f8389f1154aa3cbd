"""The library's element types, and how NumPy holds each."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from attnkit import _abi
from attnkit.errors import InvalidError

Array = NDArray[Any]


class ElementType(NamedTuple):
    name: str
    code: int
    stored_as: type[np.generic]
    block_bytes: int
    block_size: int = 1

    @property
    def is_quantised(self) -> bool:
        return self.block_size > 1

    def count_bytes(self, count: int) -> int:
        return count // self.block_size * self.block_bytes


F32 = ElementType("f32", _abi.AK_F32, np.float32, 4)
F16 = ElementType("f16", _abi.AK_F16, np.float16, 2)
BF16 = ElementType("bf16", _abi.AK_BF16, np.int16, 2)
I32 = ElementType("i32", _abi.AK_I32, np.int32, 4)
BOOL = ElementType("bool", _abi.AK_BOOL, np.bool_, 1)
_QUANTISED = (
    ElementType("q8_0", _abi.AK_Q8_0, np.uint8, 34, 32),
    ElementType("q4_0", _abi.AK_Q4_0, np.uint8, 18, 32),
    ElementType("q4_1", _abi.AK_Q4_1, np.uint8, 20, 32),
    ElementType("q5_0", _abi.AK_Q5_0, np.uint8, 22, 32),
    ElementType("q5_1", _abi.AK_Q5_1, np.uint8, 24, 32),
    ElementType("iq4_nl", _abi.AK_IQ4_NL, np.uint8, 18, 32),
    ElementType("f8_e4m3", _abi.AK_F8_E4M3, np.uint8, 8, 8),
)

_BY_NAME = {kind.name: kind for kind in (F32, F16, BF16, I32, BOOL, *_QUANTISED)}
# bfloat16 is not NumPy's own; ml_dtypes and JAX add it.
_BY_NUMPY_NAME = {"float32": F32, "float16": F16, "bfloat16": BF16, "int32": I32, "bool": BOOL}


def parse_type(dtype: DTypeLike) -> ElementType:
    """Takes the library's name or NumPy's. "f16" is the library's, not NumPy's 16-byte float."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if kind := _BY_NAME.get(name) or _BY_NUMPY_NAME.get(name):
        return kind
    raise TypeError(f"dtype is {name}; it must be one of {', '.join(_BY_NAME)}")


def type_of(name: str, array: Array) -> ElementType:
    if kind := _BY_NUMPY_NAME.get(array.dtype.name):
        return kind
    if array.dtype.kind in "iu":
        return I32
    raise TypeError(
        f"{name} is {array.dtype.name}; attnkit computes on float32, float16 and bfloat16, "
        "so convert it, as with .astype(numpy.float32)"
    )


def _round_to_bf16(values: ArrayLike) -> Array:
    floats = np.asarray(values, np.float32)
    bits = floats.view(np.uint32).astype(np.uint64)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(floats), 0x7FC0, nearest_even).astype(np.uint16).view(np.int16)


def widen_bf16(bits: Array) -> Array:
    wide = bits.view(np.uint16).astype(np.uint32)
    wide <<= 16
    return wide.view(np.float32)


def _narrow_integers(name: str, array: Array) -> Array:
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} is {array.dtype.name}; it must hold integers")
    narrow = array.astype(np.int32, copy=False)
    if (changed := array[narrow != array]).size:
        raise InvalidError(f"{name} holds {changed[0]}, which does not fit in 32 bits")
    return narrow


def encode(name: str, array: Array, kind: ElementType) -> Array:
    """Gives the values as the device stores them, without a copy if they already are so."""
    if kind.is_quantised:
        if array.dtype != np.uint8 or not array.ndim or array.shape[-1] % kind.block_bytes:
            raise InvalidError(
                f"{name} is {array.dtype.name} {array.shape}; {kind.name} takes rows of whole "
                f"blocks, {kind.block_bytes} uint8 each. kv_append quantises floats."
            )
        return array
    if kind is I32:
        return _narrow_integers(name, array)
    is_bf16 = array.dtype.name == "bfloat16"
    if not is_bf16 and array.dtype.kind not in "biuf":
        raise TypeError(f"{name} is {array.dtype.name}; it must hold real numbers")
    if kind is BF16:
        return array.view(np.int16) if is_bf16 else _round_to_bf16(array)
    return array.astype(kind.stored_as, copy=False)
