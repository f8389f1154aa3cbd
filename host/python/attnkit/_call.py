"""What every operation does around the library: inputs in, one run, results out."""

from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from attnkit import _abi
from attnkit._device import Device, default_device
from attnkit._dtypes import BF16, F32, Array, ElementType, encode, type_of
from attnkit._struct import Struct
from attnkit._tensor import Tensor, lease, upload_input
from attnkit.errors import InvalidError

# Results are of the same kind as an operation's first argument.
Data = TypeVar("Data", Array, Tensor)
Input = ArrayLike | Tensor


def round_length(length: int, least: int = 1) -> int:
    """Rounds up to a power of two, so that one plan serves many calls."""
    return min(1 << (max(length, least) - 1).bit_length(), _abi.AK_MAX_LENGTH)


def require_rank(name: str, tensor: Tensor, axes: str) -> None:
    """`axes` is such as "B, H, S, D"."""
    if len(tensor.shape) != axes.count(",") + 1:
        raise InvalidError(f"{name} has shape {tensor.shape}; it must be ({axes})")


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise InvalidError(f"{name} has shape {tensor.shape}; it must be {shape}")


def describe(**tensors: Tensor | None) -> dict[str, Any]:
    """The tensors as fields of an argument struct."""
    return {name: tensor._describe(name) for name, tensor in tensors.items() if tensor is not None}


def _narrow_mask(mask: Array) -> Array:
    """A finite float64 must stay finite, since only -inf hides a key."""
    limits = np.finfo(np.float32)
    return np.where(np.isinf(mask), mask, mask.clip(limits.min, limits.max)).astype(np.float32)


class Call(Generic[Data]):
    """One call. It runs on `device`, else where its tensors are, else on the default device."""

    def __init__(
        self, device: Device | None, variant: str | None, first: Data, *others: object
    ) -> None:
        if device is not None and not isinstance(device, Device):
            raise TypeError(f"device is {device!r}; it must be an attnkit.Device")
        for value in (first, *others):
            if device is None and isinstance(value, Tensor):
                device = value.device
        self.device: Device = device or default_device()
        self._variant = variant
        self._first: Data = first

    def take(self, name: str, value: Input, kind: ElementType | None = None) -> Tensor:
        """Puts an input on the device. Host values are converted to `kind`, if there is one."""
        if isinstance(value, Tensor):
            if value.device is not self.device:
                raise InvalidError(f"{name} is on another Device than the call: {value.device}")
            return value
        array = np.asarray(value)
        kind = kind or type_of(name, array)
        return upload_input(self.device, encode(name, array, kind), kind)

    def take_optional(
        self, name: str, value: Input | None, kind: ElementType | None = None
    ) -> Tensor | None:
        return None if value is None else self.take(name, value, kind)

    def take_mask(self, mask: Input | None) -> Tensor | None:
        if mask is None or isinstance(mask, Tensor):
            return self.take_optional("mask", mask)
        array = np.asarray(mask)
        if array.dtype.kind in "iu":
            raise TypeError(
                f"mask is {array.dtype.name}, which could be meant either way: make it bool "
                "(true attends), or a float that is added to the scores"
            )
        if array.dtype.name == "float64":
            return self.take("mask", _narrow_mask(array), F32)
        return self.take("mask", array)

    def output(
        self, shape: tuple[int, ...], kind: ElementType, given: Tensor | None = None
    ) -> Tensor:
        if given is None:
            return lease(self.device, shape, kind)
        require_shape("out", self.resident("out", given), shape)
        return given

    def resident(self, name: str, value: Tensor) -> Tensor:
        """Checks a tensor that the call writes to."""
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} is written on the device, so it must be an attnkit.Tensor")
        return self.take(name, value)

    def run(self, operation: str, desc: Struct, args: Struct) -> None:
        self.device._run(operation, desc, args, self._variant)

    def give(self, result: Tensor) -> Data:
        if isinstance(self._first, Tensor):
            return result
        dtype = getattr(self._first, "dtype", None)
        if result._type is BF16 and isinstance(dtype, np.dtype) and dtype.name == "bfloat16":
            return result._download().view(dtype)
        return result.numpy()

    def give_optional(self, result: Tensor | None) -> Data | None:
        return None if result is None else self.give(result)
