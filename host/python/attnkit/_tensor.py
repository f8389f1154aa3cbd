"""Tensors in device memory, and the copies to and from them."""

import ctypes
import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from attnkit import _abi
from attnkit._device import Device, default_device
from attnkit._dtypes import BF16, Array, ElementType, encode, parse_type, type_of, widen_bf16
from attnkit._library import call
from attnkit._memory import Buffer
from attnkit.errors import InvalidError

_Index = int | slice | EllipsisType
_KEPT_SHAPES = 256


@functools.lru_cache(_KEPT_SHAPES)
def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


@functools.lru_cache(_KEPT_SHAPES)
def _describe_layout(code: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> bytes:
    return bytes(_abi.ak_tensor(dtype=code, rank=len(shape), sizes=shape, strides=strides))


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A view of device memory, from `to_device`, `empty`, `zeros` or an operation.

    Slicing, `transpose` and `reshape` give views of the same memory, which lasts as long as any.
    """

    device: Device
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    _type: ElementType
    _buffer: Buffer
    _offset_bytes: int = 0

    @property
    def dtype(self) -> str:
        """One of f32, f16, bf16, i32 and bool, or a quantised type such as q8_0."""
        return self._type.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<attnkit.Tensor {self.dtype} {self.shape} on {self.device.info.id}>"

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> "Tensor":
        parts = list(index) if isinstance(index, tuple) else [index]
        gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        del parts[gap : gap + 1]
        if len(parts) > self.ndim:
            raise IndexError(f"{len(parts)} indices are too many for the shape {self.shape}")
        parts[gap:gap] = [slice(None)] * (self.ndim - len(parts))
        if self._type.is_quantised and parts[-1] != slice(None):
            raise IndexError(f"the last axis of a {self.dtype} tensor cannot be cut")

        shape, strides, offset = [], [], 0
        for part, size, stride in zip(parts, self.shape, self.strides, strict=True):
            if isinstance(part, slice):
                kept = range(size)[part]
                if kept.step < 0:
                    raise IndexError(f"the step is {kept.step}; on a device it must be positive")
                shape.append(len(kept))
                strides.append(stride * kept.step if len(kept) > 1 else stride)
                offset += stride * kept.start if kept else 0
            else:
                offset += stride * _position(part, size)
        offset_bytes = self._offset_bytes + self._type.count_bytes(offset)
        return replace(self, shape=tuple(shape), strides=tuple(strides), _offset_bytes=offset_bytes)

    def transpose(self, *axes: int) -> "Tensor":
        """Puts the axes in the given order. Operations need the last one to stay last."""
        if sorted(axes) != list(range(self.ndim)):
            raise InvalidError(f"the axes {axes} are no order of the shape {self.shape}")
        if self._type.is_quantised and axes[-1] != self.ndim - 1:
            raise InvalidError(f"the last axis of a {self.dtype} tensor cannot be moved")
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, strides=tuple(self.strides[axis] for axis in axes))

    def reshape(self, *shape: int) -> "Tensor":
        """Gives a dense tensor other sizes, of which one may be -1."""
        self._require_dense("reshape")
        sizes = np.broadcast_to(False, self.shape).reshape(*shape).shape
        _check_blocks(sizes, self._type)
        return replace(self, shape=sizes, strides=_dense_strides(sizes))

    def numpy(self) -> Array:
        """Copies to the host. bf16 comes as float32, and a quantised type as its blocks' bytes."""
        stored = self._download()
        return widen_bf16(stored) if self._type is BF16 else stored

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidError("a tensor on a device cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def write(self, values: ArrayLike) -> None:
        """Overwrites a dense tensor with values of its shape, rounded to its type."""
        self._require_dense("write")
        stored = encode("values", np.asarray(values), self._type)
        if stored.shape != self._stored_shape():
            raise InvalidError(f"values has shape {stored.shape}, not {self._stored_shape()}")
        self._copy("ak_buffer_write", np.ascontiguousarray(stored))

    def _require_dense(self, action: str) -> None:
        axes = zip(self.shape, self.strides, _dense_strides(self.shape), strict=True)
        if all(self.shape) and any(size > 1 and stride != dense for size, stride, dense in axes):
            raise InvalidError(
                f"{action} needs a dense tensor; this view of {self.shape} has strides "
                f"{self.strides}"
            )

    def _stored_shape(self) -> tuple[int, ...]:
        if self._type.is_quantised:
            return (*self.shape[:-1], self._type.count_bytes(self.shape[-1]))
        return self.shape

    def _copy(self, function: str, host: Array) -> None:
        if host.size:
            call(function, self._buffer.address, self._offset_bytes, host.ctypes.data, host.nbytes)

    def _download(self) -> Array:
        """The elements as they are stored. A view with gaps is read whole, and then packed."""
        shape, stored_as = self._stored_shape(), np.dtype(self._type.stored_as)
        if not all(shape):
            return np.empty(shape, stored_as)
        strides = [self._type.count_bytes(stride) for stride in self.strides]
        if self._type.is_quantised:
            strides[-1] = 1
        reach = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        span = np.empty(reach + stored_as.itemsize, np.uint8)
        self._copy("ak_buffer_read", span)
        view: Array = np.ndarray(shape, stored_as, span, strides=strides)
        return view if view.flags.c_contiguous else view.copy()

    def _describe(self, name: str) -> Any:
        """A pointer to an ak_tensor, which keeps the memory alive."""
        if len(self.shape) > _abi.AK_MAX_RANK:
            raise InvalidError(f"{name} has rank {self.ndim}; the most is {_abi.AK_MAX_RANK}")
        return self._pointer

    @functools.cached_property
    def _pointer(self) -> Any:
        layout = _describe_layout(self._type.code, self.shape, self.strides)
        described = _abi.ak_tensor.from_buffer_copy(layout)
        described.buffer, described.offset_bytes = self._buffer.address, self._offset_bytes
        described.owner = self._buffer
        return ctypes.pointer(described)


def _position(index: Any, size: int) -> int:
    if isinstance(index, bool) or not isinstance(index, int | np.integer):
        raise IndexError(f"a tensor on a device takes integers, slices and ..., not {index!r}")
    if not -size <= index < size:
        raise IndexError(f"index {index} is outside an axis of {size}")
    return int(index) % size


def _check_blocks(shape: tuple[int, ...], kind: ElementType) -> None:
    if kind.is_quantised and (not shape or shape[-1] % kind.block_size):
        raise InvalidError(
            f"the shape is {shape}; with {kind.name} its last size must be a multiple of "
            f"{kind.block_size}"
        )


def lease(device: Device, shape: tuple[int, ...], kind: ElementType) -> Tensor:
    """A dense tensor for a call's input or result, in memory that later calls reuse."""
    buffer = device._memory.lease(kind.count_bytes(math.prod(shape)))
    return Tensor(device, shape, _dense_strides(shape), kind, buffer)


def _upload(device: Device, stored: Array, kind: ElementType) -> Tensor:
    tensor = lease(device, stored.shape, kind)
    tensor._copy("ak_buffer_write", np.ascontiguousarray(stored))
    return tensor


def upload_input(device: Device, stored: Array, kind: ElementType) -> Tensor:
    """Values that one call will only read, and so may keep their layout, or even their place.

    In a copy, outer axes stay in their order in memory, which spares a transposed array a copy on the host,
    and a broadcast axis is sent once.
    """
    if loan := device._memory.borrow(stored):
        steps = tuple(stride // stored.itemsize for stride in stored.strides)
        return Tensor(device, stored.shape, steps, kind, loan)
    if stored.ndim < 2 or not stored.size or stored.flags.c_contiguous:
        return _upload(device, stored, kind)
    outer = range(stored.ndim - 1)
    once = stored[tuple(slice(None if stored.strides[axis] else 1) for axis in outer)]
    order = [*sorted(outer, key=lambda axis: -abs(once.strides[axis])), stored.ndim - 1]
    tensor = _upload(device, once.transpose(order), kind).transpose(*np.argsort(order))
    strides = [tensor.strides[axis] if stored.strides[axis] else 0 for axis in outer]
    return replace(tensor, shape=stored.shape, strides=(*strides, 1))


def to_device(
    values: ArrayLike, dtype: DTypeLike | None = None, *, device: Device | None = None
) -> Tensor:
    """Copies values to a device, rounded to `dtype`. A quantised type takes its blocks' bytes."""
    array = np.asarray(values)
    kind = type_of("the array", array) if dtype is None else parse_type(dtype)
    stored = encode("the array", array, kind)
    shape = stored.shape
    if kind.is_quantised:
        shape = (*shape[:-1], shape[-1] // kind.block_bytes * kind.block_size)
    tensor = empty(shape, kind.name, device=device)
    tensor._copy("ak_buffer_write", np.ascontiguousarray(stored))
    return tensor


def empty(
    shape: Sequence[int], dtype: DTypeLike = "f32", *, device: Device | None = None
) -> Tensor:
    """A dense tensor whose contents are undefined."""
    sizes, kind = tuple(map(operator.index, shape)), parse_type(dtype)
    if any(size < 0 for size in sizes):
        raise InvalidError(f"the shape is {sizes}; no size may be negative")
    _check_blocks(sizes, kind)
    device = device or default_device()
    buffer = device._memory.allocate(kind.count_bytes(math.prod(sizes)))
    return Tensor(device, sizes, _dense_strides(sizes), kind, buffer)


def zeros(
    shape: Sequence[int], dtype: DTypeLike = "f32", *, device: Device | None = None
) -> Tensor:
    """A dense tensor of zeros."""
    tensor = empty(shape, dtype, device=device)
    tensor._copy("ak_buffer_write", np.zeros(tensor._stored_shape(), tensor._type.stored_as))
    return tensor
