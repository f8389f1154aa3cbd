"""What the structs of _abi.py are made from."""

import ctypes
import functools
import operator
from typing import Any

from attnkit.errors import InvalidError

_RANGES: dict[Any, range] = {
    ctypes.c_int32: range(-(2**31), 2**31),
    ctypes.c_int64: range(-(2**63), 2**63),
    ctypes.c_uint32: range(2**32),
    ctypes.c_uint64: range(2**64),
}


@functools.cache
def _find_ranges(struct: type["Struct"]) -> dict[str, range | None]:
    return {field[0]: _RANGES.get(field[1]) for field in struct._fields_}


class Struct(ctypes.Structure):
    """Sets `struct_size`, leaves None at the default, and refuses what ctypes would wrap around."""

    def __init__(self, **values: Any) -> None:
        self.struct_size = ctypes.sizeof(self)
        self.update(values)

    def update(self, values: dict[str, Any]) -> None:
        ranges = _find_ranges(type(self))
        for name, value in values.items():
            if value is None:
                continue
            allowed = ranges[name]
            if allowed is not None and (type(value) is not int or not 0 <= value < 2**31):
                value = _fit_integer(name, value, allowed)
            setattr(self, name, value)


def _fit_integer(name: str, value: Any, allowed: range) -> int:
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; it must be an integer") from None
    if not allowed.start <= integer < allowed.stop:
        raise InvalidError(f"{name} is {integer}, which is out of range")
    return integer


def fields(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Each run is a type and the names of the neighbouring fields that have it."""
    return [(name, kind) for kind, names in runs for name in names.split()]
